//! Gathers a tick's inputs from the bucket.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::cordon::Cordons;
use bucket_layout::head::Head;
use bucket_layout::keys::{self, Key};
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::service::Directory;
use bucket_layout::tenant::{Tenants, TenantsRecord};
use bucket_layout::{BucketError, LogId};
use futures::{StreamExt, stream};
use reporter::{Log, Statuses};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::carry_out::carry_out;
use crate::inbox::Inbox;
use crate::inputs::{Inputs, Reading, ResidentInputs};
use crate::lease::{Lease, LeaseError};
use crate::read_logs::{self, Until};
use crate::residents::Watch;
use crate::silence::{Look, Stopwatches};
use crate::tick::TickError;
use crate::{CONCURRENT_REQUESTS, Cell, Config, services};

/// With no work in hand, cordons matter only to the capacity snapshot.
const IDLE_CORDON_READS: Duration = Duration::from_secs(10);

/// What a planner has seen during one term.
pub(crate) struct Observer<'a> {
    cell: &'a Cell,
    lease: &'a Mutex<Lease>,
    statuses: Statuses,
    inbox: Inbox,
    residents: Watch,
    pub(crate) services: services::Watch,
    cordons: Option<(Cordons, Instant)>,
    pub(crate) stopwatches: Stopwatches,
    /// What the last look found wrong, and worked around.
    pub(crate) trouble: Option<String>,
}

impl<'a> Observer<'a> {
    pub(crate) fn new(cell: &'a Cell, config: &Config, lease: &'a Mutex<Lease>) -> Self {
        let residents = Watch::new(config.consolidate_every);
        let (statuses, inbox, cordons, stopwatches, trouble) = Default::default();
        Self {
            cell,
            lease,
            statuses,
            inbox,
            residents,
            services: services::Watch::new(cell),
            cordons,
            stopwatches,
            trouble,
        }
    }

    /// With the keys of the requests, to delete after the next publish.
    pub(crate) async fn observe(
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

        let (mail, pools, services, carried_out) = futures::join!(
            self.inbox.read(self.cell, plan),
            self.residents.read_pools(self.cell),
            self.services.read(self.cell),
            carry_out(self.cell, plan, head.revision.era)
        );
        let mut mail = mail?;
        self.trouble = carried_out.trouble;
        match pools {
            Err(error) if error.is_flaw() => {
                self.trouble = Some(format!("the pools stay as they are: {error}"))
            }
            pools => pools?,
        }
        let services = match services {
            Err(error) if error.is_flaw() => {
                self.trouble = Some(format!("the services stay as they are: {error}"));
                None
            }
            services => services?,
        };
        let has_work = services.as_deref().is_some_and(Directory::has_services)
            || !plan.jobs.is_empty()
            || !mail.requests.is_empty()
            || !plan.residents.is_empty()
            || self.residents.has_pools();
        let tenants = if has_work { self.read_tenants().await? } else { None };
        if has_work && tenants.is_none() {
            mail.put_off_new_jobs(plan);
        }
        let mut inputs = Inputs {
            now: surroundings.now(),
            seed: surroundings.id(),
            era: head.revision.era,
            timing: head.timing,
            requests: mail.requests,
            tenants,
            cordons: self.read_cordons(has_work).await?,
            statuses,
            silences,
            recently_lost: self.stopwatches.recently_lost(),
            readings: BTreeMap::new(),
            copied_verdicts: carried_out.verdicts,
            indexed_jobs: carried_out.jobs,
            residents: ResidentInputs::default(),
            services,
        };
        inputs.readings = self.read_logs(plan, &inputs, is_first).await;
        inputs.residents = self.residents.observe(self.cell, plan, &inputs).await?;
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
    async fn read_cordons(&mut self, has_work: bool) -> Result<Cordons, BucketError> {
        let known = self.cordons.as_ref();
        if has_work || known.is_none_or(|(_, read)| read.elapsed() >= IDLE_CORDON_READS) {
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
}
