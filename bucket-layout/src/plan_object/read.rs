//! Reads a whole plan, or one worker's part of it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Ledger, Place, find_slice, window};
use crate::head::{Head, PlanId, PlanRef};
use crate::job::Job;
use crate::plan::{Plan, Slice};
use crate::{Bucket, BucketError, CellName, Flaw, LogId, Record, keys};

/// Enough to hide a cloud's latency.
const CONCURRENT_READS: usize = 16;

impl Bucket {
    /// The whole plan that a head points to. A cell that has none yet has an empty one.
    pub async fn plan(&self, head: &Head) -> Result<Plan, BucketError> {
        self.plan_since(head, None).await
    }

    /// As [`Self::plan`], and reads only what has changed if `known` is of the same chain.
    pub async fn plan_since(
        &self,
        head: &Head,
        known: Option<(PlanId, &Plan)>,
    ) -> Result<Plan, BucketError> {
        let Some(PlanRef { id, ledger, .. }) = head.plan else { return Ok(Plan::default()) };
        let read = |place: Place| async move {
            Ok::<_, BucketError>((place.plan, self.read_placed::<Ledger>(&head.cell, place).await?))
        };
        let last = read(Place { plan: id, section: ledger }).await?;
        let mut unread = last.1.earlier.clone();
        let mut plan = Plan::default();
        if let Some((id, known)) = known
            && let Some(at) = unread.iter().position(|place| place.plan == id)
        {
            unread.drain(..=at);
            plan = known.clone();
        }
        let earlier = stream::iter(unread).map(read).buffered(CONCURRENT_READS).boxed();
        for (id, ledger) in earlier.try_collect::<Vec<_>>().await?.into_iter().chain([last]) {
            plan = ledger.apply(plan).map_err(|flaw| flaw.at(&keys::plan(&head.cell, id)))?;
        }
        Ok(plan)
    }

    /// Where a log's slice is, or proof that the plan has none for it.
    pub async fn slice_place(
        &self,
        cell: &CellName,
        plan: &PlanRef,
        log: LogId,
    ) -> Result<Option<Place>, BucketError> {
        let key = keys::plan(cell, plan.id);
        let flawed = |flaw: Flaw| flaw.at(&key);
        let entries = self.range(&key, window(plan, log).map_err(flawed)?).await?;
        find_slice(plan, log, &entries).map_err(flawed)
    }

    /// A slice with its jobs, of which those that `held` has cost no request.
    pub async fn slice(
        &self,
        cell: &CellName,
        place: Place,
        held: Option<&Slice>,
    ) -> Result<Slice, BucketError> {
        let slice: Slice<Place> = self.read_placed(cell, place).await?;
        let jobs = slice.jobs.iter().map(|(&id, sliced)| {
            let (place, held) = (sliced.job, held.and_then(|held| held.jobs.get(&id)));
            let held = held.map(|it| it.job.clone());
            async move {
                match held.filter(|job| place.section.check(&job.encode()).is_ok()) {
                    Some(job) => Ok(job),
                    None => self.read_placed::<Job>(cell, place).await.map(Arc::new),
                }
            }
        });
        let jobs = stream::iter(jobs.collect::<Vec<_>>()).buffered(CONCURRENT_READS).boxed();
        let jobs = jobs.try_collect().await?;
        Ok(slice.with_jobs(jobs))
    }

    async fn read_placed<T: Record>(&self, cell: &CellName, at: Place) -> Result<T, BucketError> {
        self.read_section(&keys::plan(cell, at.plan), at.section).await
    }
}

impl Record for Job {
    const KIND: [u8; 4] = *b"pjob";
    /// As the request that brought it.
    const MAX_BYTES: u64 = 4 << 20;
}
