//! One turn of a leading planner: observe, decide, audit, publish, tidy.

use std::sync::Arc;

use bucket_layout::head::{Head, PlanId, Timing};
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::plan_object::Layout;
use bucket_layout::report::Trouble;
use bucket_layout::{BucketError, Vital, WorkerName, keys, nudge};
use futures::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::audit::{Violation, audit, audit_alone};
use crate::bulletin::Bulletin;
use crate::inputs::{End, Inputs};
use crate::lease::{Lease, LeaseError};
use crate::narrate::{losses, narrate};
use crate::observe::Observer;
use crate::write_plan::write_changes;
use crate::{CONCURRENT_REQUESTS, Cell, Config, capacity, decide, reports, residents};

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
    observer: Observer<'a>,
    published: Instant,
    has_services: bool,
    /// What the log was last told.
    services_failure: Option<String>,
    /// The last generation that it tried to publish. A publish that seemed to fail may land much
    /// later, on a head that was deleted meanwhile, and must then be older than what followed it.
    tried: u64,
    pub(crate) bulletin: Bulletin<'a>,
}

impl<'a> Leader<'a> {
    pub(crate) fn new(cell: &'a Cell, config: &'a Config, lease: &'a Mutex<Lease>) -> Self {
        let (plan, layout, has_services, services_failure, tried) = Default::default();
        let (observer, published) = (Observer::new(cell, config, lease), Instant::now());
        Self {
            cell,
            config,
            lease,
            plan,
            layout,
            observer,
            published,
            has_services,
            services_failure,
            tried,
            bulletin: Bulletin::new(cell),
        }
    }

    /// Returns whether it published.
    pub(crate) async fn tick(&mut self) -> Result<bool, TickError> {
        let head = self.current_head().await?;
        let is_first = self.plan.is_none();
        let parent = self.current_plan(&head).await?;
        let (inputs, read_requests) = self.observer.observe(&head, &parent, is_first).await?;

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
            let earlier = self.layout.clone();
            generation = self.publish(&head, &parent, &current).await?;
            self.nudge_workers(earlier.as_deref(), &inputs).await;
            narrate(&parent, &current, &inputs);
            let lost = losses(&parent, &current, &inputs);
            self.observer.stopwatches.note_losses(lost);
            self.cell.surroundings.tell(Vital::WorkersLost(lost));
        }
        let next = current;

        let ended = inputs
            .readings
            .iter()
            .filter(|(log, it)| it.end == End::Sealed && !next.logs.contains_key(log));
        let retirements = Vec::from_iter(ended.map(|(&log, _)| reports::retire(self.cell, log)));
        // Whatever fails here is found again at the next tick.
        stream::iter(retirements).buffer_unordered(CONCURRENT_REQUESTS).count().await;
        if reports::note_submits(self.cell, &inputs.requests).await.is_ok() {
            self.cell.discard(read_requests).await;
        }
        residents::delete_superseded(self.cell, &parent, &next).await;
        self.has_services = inputs.has_services();
        let served =
            self.observer.services.carry_out(self.cell, head.revision, &next, &inputs).await;
        // A conflict is a user's edit, which the next tick reads.
        let failure = served.err().filter(|error| !error.is_conflict()).map(|it| it.cause());
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.services_failure) {
            tracing::warn!("the services' routes or trials wait: {cause}");
        }
        self.services_failure = failure;
        let trouble = self.observer.trouble.take();
        if self.bulletin.is_due() {
            let capacity = capacity::snapshot(&self.cell.name, generation, &next, &inputs);
            self.bulletin.post(capacity, trouble).await;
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

    /// One burst a plan. In a cell with more news than that, the other workers poll soon enough.
    async fn nudge_workers(&self, earlier: Option<&Layout>, inputs: &Inputs) {
        let changed = self.layout.iter().flat_map(|layout| layout.changed_logs(earlier));
        let listeners = changed.filter_map(|log| inputs.statuses.get(&log)?.listener);
        let listeners: Vec<_> = listeners.take(nudge::BURST).collect();
        nudge::send(&keys::cell(&self.cell.name), listeners).await;
    }

    /// Services are left out, since their roster follows the statuses with no new plan.
    pub(crate) fn is_idle(&self) -> bool {
        self.published.elapsed() >= Timing::IDLE_AFTER
            && !self.has_services
            && self.plan.as_ref().is_some_and(|(_, plan)| plan.jobs.is_empty())
    }

    pub(crate) fn has_something_to_carry_out(&self) -> bool {
        self.plan.as_ref().is_some_and(|(_, plan)| {
            plan.jobs.values().any(|job| job.is_complete() || !job.verdicts.is_empty())
                || plan.logs.values().any(|log| log.standing == Standing::Sealing)
                || !plan.graves.is_empty()
        })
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

    /// A worker may have rejected the plan because its object is damaged, which a new one mends.
    fn owes_a_fresh_copy(&self, inputs: &Inputs) -> bool {
        let responsive = inputs.statuses.values().filter(|status| inputs.is_responsive(status.log));
        let mut troubles = responsive.flat_map(|status| &status.troubles);
        self.published.elapsed() >= inputs.timing.heartbeat()
            && troubles.any(|trouble| matches!(trouble, Trouble::RejectedPlan(_)))
    }
}
