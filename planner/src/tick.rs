//! One turn of a leading planner: observe, decide, audit, publish, tidy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::capacity::Capacity;
use bucket_layout::cordon::Cordons;
use bucket_layout::head::{Head, PlanId};
use bucket_layout::keys::{self, Key};
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::plan_object::Layout;
use bucket_layout::report::Trouble;
use bucket_layout::tenant::{Tenants, TenantsRecord};
use bucket_layout::{BucketError, LogId, WorkerName};
use futures::{StreamExt, stream};
use reporter::{Log, Statuses};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::audit::{Violation, audit, audit_alone};
use crate::carry_out::carry_out;
use crate::inbox::Inbox;
use crate::inputs::{End, Inputs, Reading};
use crate::lease::{Lease, LeaseError};
use crate::narrate::{losses, narrate};
use crate::read_logs::{self, Until};
use crate::silence::{Look, Stopwatches};
use crate::write_plan::write_changes;
pub(crate) use crate::write_plan::write_plan;
use crate::{CONCURRENT_REQUESTS, Cell, Config, capacity, decide};

/// A reader may count on a snapshot every 30 s; this leaves room for a slow tick.
const CAPACITY_REFRESH: Duration = Duration::from_secs(20);

/// With no job in hand, cordons matter only to that snapshot.
const IDLE_CORDON_READS: Duration = Duration::from_secs(10);

/// Why a tick published nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TickError {
    #[error("{}", .0.cause())]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error("the current plan cannot be read ({0}); run `holdfast cell recover`")]
    PlanUnreadable(BucketError),
    #[error(
        "{0} has seen a later plan than this bucket has, so it was rolled back; run `holdfast cell recover`"
    )]
    RolledBack(WorkerName),
    #[error("a plan failed its audit ({0}); run `holdfast cell recover`, and report this as a bug")]
    Audit(#[from] Violation),
}

/// A planner during one term.
pub(crate) struct Leader<'a> {
    cell: &'a Cell,
    config: &'a Config,
    lease: &'a Mutex<Lease>,
    /// A copy of the plan that the head named when it was last looked at.
    plan: Option<(Option<PlanId>, Arc<Plan>)>,
    /// Where that plan's records are, if this planner wrote it.
    layout: Option<Arc<Layout>>,
    cordons: Option<(Cordons, Instant)>,
    statuses: Statuses,
    stopwatches: Stopwatches,
    inbox: Inbox,
    published: Instant,
    /// The last generation that it tried to publish. A publish that seemed to fail may land much
    /// later, on a head that was deleted meanwhile, and must then be older than what followed it.
    tried: u64,
    capacity: Option<(Capacity, Instant)>,
    trouble: Option<String>,
}

impl<'a> Leader<'a> {
    pub(crate) fn new(cell: &'a Cell, config: &'a Config, lease: &'a Mutex<Lease>) -> Self {
        let (statuses, stopwatches, inbox) = Default::default();
        let (plan, published, capacity, trouble) = (None, Instant::now(), None, None);
        Self {
            cell,
            config,
            lease,
            plan,
            layout: None,
            cordons: None,
            statuses,
            stopwatches,
            inbox,
            published,
            tried: 0,
            capacity,
            trouble,
        }
    }

    /// Returns whether it published.
    pub(crate) async fn tick(&mut self) -> Result<bool, TickError> {
        let head = self.current_head().await?;
        let is_first = self.plan.is_none();
        let parent = self.current_plan(&head).await?;
        let (inputs, read_requests) = self.observe(&head, &parent, is_first).await?;

        let (decided_from, inputs) = (parent.clone(), Arc::new(inputs));
        let observed = inputs.clone();
        let next = self.cell.surroundings.compute(move || {
            let next = decide::plan(&decided_from, &observed);
            audit(&decided_from, &observed, &next).map(|()| (next != *decided_from, next))
        });
        let (has_changed, next) = next.await?;

        let owes_a_fresh_copy = self.owes_a_fresh_copy(&inputs);
        self.layout.take_if(|_| owes_a_fresh_copy);
        // Requests are deleted only after a publish, which proves that they were read in this term.
        let is_news = has_changed || !read_requests.is_empty() || owes_a_fresh_copy;
        let (mut generation, mut current) = (head.revision.generation, parent.clone());
        if is_news {
            current = Arc::new(Plan { parent: head.plan.map(|plan| plan.id), ..next });
            generation = self.publish(&head, &parent, &current).await?;
            narrate(&parent, &current, &inputs);
            self.stopwatches.note_losses(losses(&parent, &current, &inputs));
        }
        let next = current;

        let ended = inputs
            .readings
            .iter()
            .filter(|(log, it)| it.end == End::Sealed && !next.logs.contains_key(log));
        let name = &self.cell.name;
        let traces =
            ended.flat_map(|(&it, _)| [keys::live_output(name, it), keys::status(name, it)]);
        delete(self.cell, read_requests.into_iter().chain(traces).collect()).await;
        let trouble = self.trouble.take();
        let coalesce = self.cell.bucket.pace().coalesce;
        if self.capacity.as_ref().is_none_or(|(_, written)| written.elapsed() >= coalesce) {
            let capacity = capacity::snapshot(name, generation, &next, &inputs);
            self.write_capacity(Capacity { trouble, ..capacity }).await;
        }
        Ok(is_news)
    }

    /// Returns the new generation.
    async fn publish(
        &mut self,
        head: &Head,
        parent: &Arc<Plan>,
        next: &Arc<Plan>,
    ) -> Result<u64, TickError> {
        self.tried = self.tried.max(head.revision.generation).saturating_add(1);
        let before = self.layout.clone().map(|layout| (parent.clone(), layout));
        let layout = write_changes(self.cell, head.revision.era, self.tried, next.clone(), before);
        let layout = layout.await?;
        let (plan, timing) =
            (layout.reference, self.config.timing(&self.cell.bucket, next.logs.len()));
        self.lease.lock().await.publish(next.parent, plan, timing).await?;
        (self.plan, self.layout) = (Some((Some(plan.id), next.clone())), Some(Arc::new(layout)));
        self.published = Instant::now();
        Ok(plan.id.generation)
    }

    pub(crate) fn has_something_to_carry_out(&self) -> bool {
        self.plan.as_ref().is_some_and(|(_, plan)| {
            plan.jobs.values().any(|job| job.is_complete() || !job.verdicts.is_empty())
                || plan.logs.values().any(|log| log.standing == Standing::Sealing)
        })
    }

    /// Says in the capacity snapshot, where `holdfast health` looks, why nothing is being published.
    pub(crate) async fn confess(&mut self, error: &TickError) {
        let last = self.capacity.as_ref().map(|(capacity, _)| capacity.clone());
        let last = last.unwrap_or_else(|| Capacity::empty(self.cell.name.clone()));
        let written_at = self.cell.surroundings.now();
        self.write_capacity(Capacity {
            written_at,
            healthy: false,
            trouble: Some(error.to_string()),
            ..last
        })
        .await;
    }

    async fn current_head(&self) -> Result<Head, LeaseError> {
        let mut lease = self.lease.lock().await;
        if lease.may_have_lapsed() {
            lease.renew().await?;
        }
        Ok(lease.head().clone())
    }

    async fn current_plan(&mut self, head: &Head) -> Result<Arc<Plan>, TickError> {
        let id = head.plan.map(|plan| plan.id);
        if let Some((_, plan)) = self.plan.as_ref().filter(|(held, _)| *held == id) {
            return Ok(plan.clone());
        }
        self.layout = None;
        match self.cell.bucket.plan(head).await {
            Ok(plan) => {
                audit_alone(&plan)?;
                Ok(self.plan.insert((id, Arc::new(plan))).1.clone())
            }
            Err(error) if error.is_flaw() => Err(TickError::PlanUnreadable(error)),
            Err(error) => Err(error.into()),
        }
    }

    async fn observe(
        &mut self,
        head: &Head,
        plan: &Plan,
        is_first: bool,
    ) -> Result<(Inputs, Vec<Key>), TickError> {
        let Cell { bucket, name, surroundings, .. } = self.cell;
        let began = Instant::now();
        let rewritten =
            self.statuses.refresh(bucket, name).await.inspect_err(|_| self.stopwatches.reset())?;
        let statuses = self.statuses.readable();
        let logs = plan.logs.keys().chain(statuses.keys()).copied().collect();
        let look = Look { began, logs, rewritten, statuses: &statuses };
        let silences = self.stopwatches.observe(look, &head.timing, surroundings);

        if let Some(ahead) =
            statuses.values().find(|it| it.revision.is_some_and(|seen| !head.follows(&seen)))
        {
            // Unless it is only a publish of this term that landed late, or a successor's.
            let mut lease = self.lease.lock().await;
            lease.confirm().await?;
            let is_explained = ahead.revision.is_some_and(|seen| lease.head().follows(&seen));
            return Err(if is_explained {
                LeaseError::Overtaken.into()
            } else {
                TickError::RolledBack(ahead.worker.clone())
            });
        }

        let (mail, carried_out) = futures::join!(
            self.inbox.read(self.cell, plan),
            carry_out(self.cell, plan, head.revision.era)
        );
        let mut mail = mail?;
        self.trouble = carried_out.trouble;
        let has_jobs = !plan.jobs.is_empty() || !mail.requests.is_empty();
        let tenants = if has_jobs { self.read_tenants().await? } else { None };
        if has_jobs && tenants.is_none() {
            mail.put_off_new_jobs(plan);
        }
        let mut inputs = Inputs {
            now: surroundings.now(),
            seed: surroundings.id(),
            era: head.revision.era,
            timing: head.timing,
            requests: mail.requests,
            tenants,
            cordons: self.read_cordons(has_jobs).await?,
            statuses,
            silences,
            recently_lost: self.stopwatches.recently_lost(),
            readings: BTreeMap::new(),
            copied_verdicts: carried_out.verdicts,
            indexed_jobs: carried_out.jobs,
        };
        inputs.readings = self.read_logs(plan, &inputs, is_first).await;
        Ok((inputs, mail.keys))
    }

    /// A damaged record is reported. It is not an empty one, so no job is admitted without it.
    async fn read_tenants(&mut self) -> Result<Option<Tenants>, BucketError> {
        match self.cell.bucket.read::<TenantsRecord>(&keys::tenants()).await {
            Err(error) if error.is_flaw() => {
                self.trouble = Some(format!("{error}; `holdfast tenant set` starts it afresh"));
                Ok(None)
            }
            record => Ok(Some(record?.map(|record| record.tenants).unwrap_or_default())),
        }
    }

    /// After the inbox, so that a cordon holds for every job that was submitted after it.
    async fn read_cordons(&mut self, has_jobs: bool) -> Result<Cordons, BucketError> {
        let known = self.cordons.as_ref();
        if has_jobs || known.is_none_or(|(_, read)| read.elapsed() >= IDLE_CORDON_READS) {
            match self.cell.bucket.cordons(&self.cell.name).await {
                Err(error) if error.is_flaw() => {
                    self.trouble = Some(format!("{error}; `holdfast cordon` starts it afresh"));
                }
                cordons => self.cordons = Some((cordons?, Instant::now())),
            }
        }
        Ok(self.cordons.as_ref().map(|(cordons, _)| cordons.clone()).unwrap_or_default())
    }

    async fn read_logs(
        &self,
        plan: &Plan,
        inputs: &Inputs,
        is_first: bool,
    ) -> BTreeMap<LogId, Reading> {
        let reads = inputs.silences.keys().map(|&id| {
            let announced = inputs.statuses.get(&id).map_or(0, |status| status.next_segment);
            let (first, until) = match plan.logs.get(&id) {
                Some(log) if log.standing == Standing::Sealing => (log.next_segment, Until::Sealed),
                Some(log) if inputs.is_responsive(id) && !is_first => {
                    (log.next_segment, Until::Announced)
                }
                Some(log) => (log.next_segment, Until::Missing),
                None => (announced, Until::Missing),
            };
            let log = Log { bucket: &self.cell.bucket, cell: &self.cell.name, id };
            async move { (id, read_logs::read(log, first, announced, until).await) }
        });
        stream::iter(reads.collect::<Vec<_>>())
            .buffer_unordered(CONCURRENT_REQUESTS)
            .collect()
            .await
    }

    /// A worker may have rejected the plan because its object is damaged, which a new one mends.
    fn owes_a_fresh_copy(&self, inputs: &Inputs) -> bool {
        let responsive = inputs.statuses.values().filter(|status| inputs.is_responsive(status.log));
        let mut troubles = responsive.flat_map(|status| &status.troubles);
        self.published.elapsed() >= inputs.timing.heartbeat()
            && troubles.any(|trouble| matches!(trouble, Trouble::RejectedPlan(_)))
    }

    async fn write_capacity(&mut self, capacity: Capacity) {
        let is_due = self.capacity.as_ref().is_none_or(|(last, written)| {
            let has_changed =
                Capacity { written_at: capacity.written_at, ..last.clone() } != capacity;
            written.elapsed()
                >= if has_changed { self.cell.bucket.pace().coalesce } else { CAPACITY_REFRESH }
        });
        if is_due && self.cell.bucket.write_capacity(&capacity).await.is_ok() {
            self.capacity = Some((capacity, Instant::now()));
        }
    }
}

/// Whatever fails here is found, and deleted, again later.
pub(crate) async fn delete(cell: &Cell, keys: Vec<Key>) {
    let deletes = keys.into_iter().map(|key| async move { drop(cell.bucket.delete(&key).await) });
    stream::iter(deletes.collect::<Vec<_>>())
        .buffer_unordered(CONCURRENT_REQUESTS)
        .collect::<()>()
        .await;
}
