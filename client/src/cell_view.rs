//! A cell as the bucket shows it: what is desired, and what its workers last said.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::cordon::Cordons;
use bucket_layout::head::{Head, Holder, PlanId, Timing};
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::report::Status;
use bucket_layout::{BucketError, CellName, Flaw, LogId, keys};
use jiff::Timestamp;
use reporter::Statuses;

use crate::Client;

/// One look at a cell. Whether something is *live* is judged by the age of its last write, which
/// compares two clocks: good enough for advice, and never used for more.
#[derive(Debug, Clone)]
pub struct CellView {
    /// Which cell.
    pub name: CellName,
    /// When, by the viewer's clock.
    pub at: Timestamp,
    /// Its head, if it has a readable one.
    pub head: Option<Head>,
    /// Its plan; empty if there is none, or it is damaged.
    pub plan: Arc<Plan>,
    /// Its cordons; none if their record is damaged.
    pub cordons: Cordons,
    /// Why the head or the plan cannot be believed.
    pub damage: Option<BucketError>,
    /// The statuses. They were read before the plan, so whatever they leave out, the plan has.
    pub statuses: BTreeMap<LogId, Arc<Status>>,
}

impl CellView {
    /// How long ago something was written.
    pub fn age(&self, written_at: Timestamp) -> Duration {
        self.at.duration_since(written_at).try_into().unwrap_or_default()
    }

    /// The head, if a planner is renewing it.
    pub fn live_head(&self) -> Option<&Head> {
        let is_held = |head: &&Head| matches!(head.holder, Holder::Planner | Holder::Command);
        self.head
            .as_ref()
            .filter(is_held)
            .filter(|head| self.age(head.written_at) < head.timing.lease)
    }

    /// Whether a worker is writing its status, and has not been declared lost.
    pub fn is_live(&self, status: &Status) -> bool {
        let quiet_after = self
            .head
            .as_ref()
            .map_or(Timing::DEFAULT_LOST_AFTER / 2, |head| head.timing.quiet_after());
        let is_lost =
            self.plan.logs.get(&status.log).is_some_and(|log| log.standing == Standing::Sealing);
        !status.stopped && !is_lost && self.age(status.written_at) < quiet_after
    }

    /// Whether a long-lived sandbox would be planned. The worker inside `holdfast run` takes none.
    pub fn takes_sandboxes(&self) -> bool {
        self.live_head().is_some_and(|head| {
            head.holder == Holder::Planner || self.live_workers().any(|it| it.hosting.is_some())
        })
    }

    /// The statuses of the live workers.
    pub fn live_workers(&self) -> impl Iterator<Item = &Status> {
        self.statuses.values().map(AsRef::as_ref).filter(|status| self.is_live(status))
    }
}

/// Takes looks at a cell, reading only what has changed since the last.
pub struct CellWatcher {
    client: Client,
    cell: CellName,
    statuses: Statuses,
    plan: Option<(PlanId, Arc<Plan>)>,
}

impl CellWatcher {
    /// Reads nothing yet.
    pub fn new(client: &Client, cell: &CellName) -> Self {
        Self {
            client: client.clone(),
            cell: cell.clone(),
            statuses: Statuses::default(),
            plan: None,
        }
    }

    /// One that also keeps the usage in the statuses.
    pub fn with_usage(self) -> Self {
        Self { statuses: Statuses::with_usage(), ..self }
    }

    /// As of the last look.
    pub fn statuses(&self) -> &Statuses {
        &self.statuses
    }

    /// Fails only if the store does.
    pub async fn look(&mut self) -> Result<CellView, BucketError> {
        self.statuses.refresh(&self.client.bucket, &self.cell).await?;
        let (name, at, statuses) =
            (self.cell.clone(), self.client.surroundings.now(), self.statuses.readable());
        let cordons = match self.client.bucket.cordons(&self.cell).await {
            Err(error) if error.is_flaw() => Cordons::new(),
            cordons => cordons?,
        };
        let mut view = CellView {
            name,
            at,
            cordons,
            head: None,
            plan: Arc::default(),
            damage: None,
            statuses,
        };
        // A second try tells a plan that was collected between two reads from one that is damaged.
        if self.read_plan(&mut view).await.is_err() {
            match self.read_plan(&mut view).await {
                Err(error) if error.is_flaw() => view.damage = Some(error),
                other => other?,
            }
        }
        Ok(view)
    }

    async fn read_plan(&mut self, view: &mut CellView) -> Result<(), BucketError> {
        let Client { bucket, fleet, .. } = &self.client;
        view.head = bucket.head(*fleet, &self.cell).await?.map(|head| head.record);
        let mut seen = view.statuses.values().filter_map(|status| status.revision);
        let Some(head) = &view.head else {
            let has_past =
                seen.next().is_some() || !bucket.list(&keys::plans(&self.cell)).await?.is_empty();
            return if has_past { Err(Flaw::Missing.at(&keys::head(&self.cell))) } else { Ok(()) };
        };
        if seen.any(|revision| !head.follows(&revision)) {
            return Err(Flaw::Older.at(&keys::head(&self.cell)));
        }
        if let Some(reference) = head.plan {
            view.plan = match &self.plan {
                Some((id, plan)) if *id == reference.id => plan.clone(),
                known => {
                    let known = known.as_ref().map(|(id, plan)| (*id, &**plan));
                    let plan = bucket.plan_since(head, known).await?;
                    self.plan.insert((reference.id, plan.into())).1.clone()
                }
            };
        }
        Ok(())
    }
}
