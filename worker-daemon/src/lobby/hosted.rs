//! One service on this worker: who sits where, and who waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::SandboxId;
use bucket_layout::service::{DeploymentRef, Limits, Spec, Traffic, Verdict};
use tokio::sync::Notify;
use tokio::time::Instant;
use worker_api::proxy::Spares;
use worker_api::serving::{BUSY, Decline, Target};

use super::{Instance, Phase};

/// Requests that wait for one service.
const MAX_QUEUE: usize = 256;

/// For a seat, when no start is about to make more.
const SEAT_PATIENCE: Duration = Duration::from_secs(2);

/// For a start to begin, as while images are fetched. Another worker may have them.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(30);

/// For the requests of an instance that is replaced or unneeded.
pub(super) const GRACE: Duration = Duration::from_secs(600);

/// An instance that has left so many requests in a row unanswered is stuck, or listens no more.
pub(super) const MAX_UNANSWERED: u32 = 8;

pub(crate) struct Hosted {
    /// The latest deployment that a gateway or the plan has named.
    pub(crate) wanted: Option<DeploymentRef>,
    pub(crate) trial: Option<Trial>,
    /// The serial of a directory that does not have it.
    pub(crate) removed_at: Option<u64>,
    /// How many instances are to take its requests.
    pub(crate) desired: u32,
    /// The most that gateways allow it here.
    share: u32,
    /// From the oldest.
    pub(crate) instances: Vec<Instance>,
    pub(super) queue: VecDeque<(Arc<Notify>, Instant)>,
    pub(crate) last_used: Instant,
    /// When it last had use for all of `desired`.
    pub(super) last_crowded: Instant,
    /// Why the next instance does not come.
    pub(crate) obstacle: Option<Obstacle>,
    pub(crate) trouble: Option<String>,
    pub(crate) traffic: Traffic,
    /// `reconcile` has something to do.
    pub(super) has_news: bool,
}

pub(crate) struct Trial {
    pub(crate) deployment: DeploymentRef,
    pub(crate) verdict: Option<Verdict>,
}

/// What requests are told while the service has no instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub(crate) decline: Decline,
    pub(crate) from: Instant,
}

pub(super) enum Turn {
    Seated(SandboxId, Arc<Spec>, Arc<Spares>),
    Declined(Decline),
    /// Until then, or until it is called.
    Wait(Instant),
}

impl Hosted {
    pub(crate) fn new() -> Self {
        Self {
            wanted: None,
            trial: None,
            removed_at: None,
            desired: 0,
            share: 1,
            instances: Vec::new(),
            queue: VecDeque::new(),
            last_used: Instant::now(),
            last_crowded: Instant::now(),
            obstacle: None,
            trouble: None,
            traffic: Traffic::default(),
            has_news: false,
        }
    }

    pub(crate) fn follow(&mut self, deployment: DeploymentRef) {
        if self.wanted < Some(deployment) {
            (self.wanted, self.obstacle, self.has_news) = (Some(deployment), None, true);
        }
    }

    pub(super) fn note_request(&mut self, Target { deployment, share, .. }: Target) {
        self.follow(deployment);
        (self.share, self.last_used) = (share.max(1), Instant::now());
        let (demand, each) = (self.demand() + 1, self.limits().unwrap_or_default().max_connections);
        let is_crowded = |count: u32| demand > count.max(count.saturating_mul(each * BUSY) / 100);
        let grows = self.desired == 0
            || (is_crowded(self.desired)
                && self.desired < self.share
                && self.takers().count() >= self.desired as usize);
        self.desired += u32::from(grows);
        self.has_news |= grows;
        if is_crowded(self.desired - 1) && self.desired <= self.share {
            self.last_crowded = Instant::now();
        }
    }

    /// What becomes of a request, which has a `ticket` if it has waited.
    pub(super) fn turn(
        &mut self,
        ticket: Option<&Arc<Notify>>,
        asked_at: Instant,
        counts: bool,
    ) -> Turn {
        let is_next = self
            .queue
            .front()
            .is_none_or(|(first, _)| ticket.is_some_and(|it| Arc::ptr_eq(it, first)));
        let free = self.takers().filter(|(_, it)| it.busy < it.spec.limits.max_connections);
        if self.is_removed() {
            return Turn::Declined(Decline::Unable);
        } else if let Some((at, _)) = free.min_by_key(|(_, it)| it.busy).filter(|_| is_next) {
            let instance = &mut self.instances[at];
            instance.busy += 1;
            self.has_news |= counts && instance.count_request(GRACE);
            return Turn::Seated(instance.vm, instance.spec.clone(), instance.spares.clone());
        }
        let is_starting =
            self.instances.iter().any(|it| it.phase == Phase::Starting && !it.is_trial);
        let newest = self.takers().map(|(_, it)| it.born).max();
        let (decline, from) = match (newest, self.obstacle) {
            _ if ticket.is_none() && self.queue.len() >= MAX_QUEUE => {
                (Decline::Overloaded, asked_at)
            }
            (None, Some(Obstacle { decline, from })) => (decline, from),
            (None, None) if is_starting => return Turn::Wait(Instant::now() + SEAT_PATIENCE),
            (None, None) => (Decline::Unable, asked_at + START_PATIENCE),
            (Some(_), _) if is_starting => (Decline::Overloaded, asked_at + START_PATIENCE),
            (Some(born), _) => (Decline::Overloaded, asked_at.max(born) + SEAT_PATIENCE),
        };
        match Instant::now() {
            now if from <= now => Turn::Declined(decline),
            now => Turn::Wait(from.min(now + SEAT_PATIENCE)),
        }
    }

    pub(super) fn join_queue(&mut self, asked_at: Instant) -> Arc<Notify> {
        let ticket = Arc::new(Notify::new());
        self.queue.push_back((ticket.clone(), asked_at));
        ticket
    }

    pub(super) fn leave_queue(&mut self, ticket: &Arc<Notify>) {
        self.queue.retain(|(other, _)| !Arc::ptr_eq(other, ticket));
        self.last_used = Instant::now();
    }

    /// Each that leaves the queue calls the next in turn.
    pub(crate) fn call_next(&self) {
        self.queue.front().inspect(|(ticket, _)| ticket.notify_one());
    }

    pub(super) fn note_outcome(
        &mut self,
        vm: SandboxId,
        outcome: Result<(), Decline>,
        is_cold: bool,
        took: Duration,
    ) {
        match outcome {
            Ok(()) if is_cold => self.traffic.cold.note(took),
            Ok(()) => self.traffic.warm.note(took),
            Err(_) => self.traffic.failed += 1,
        }
        let Some(instance) = self.instances.iter_mut().find(|it| it.vm == vm) else { return };
        instance.unanswered = if outcome.is_ok() { 0 } else { instance.unanswered + 1 };
        self.has_news |= instance.unanswered == MAX_UNANSWERED;
    }

    pub(super) fn note_leaving(&mut self, vm: SandboxId) {
        self.last_used = Instant::now();
        if let Some(instance) = self.instances.iter_mut().find(|it| it.vm == vm) {
            (instance.busy, instance.last_used) = (instance.busy - 1, self.last_used);
            self.has_news |= instance.busy == 0 && instance.is_retiring();
        }
    }

    pub(super) fn has_server(&self) -> bool {
        self.takers().next().is_some()
    }

    /// In percent of what it has, or can grow to.
    pub(super) fn load(&self) -> Option<u32> {
        let instances =
            if self.obstacle.is_some() { self.takers().count() as u32 } else { self.share };
        (self.demand() * 100).checked_div(instances.saturating_mul(self.limits()?.max_connections))
    }

    pub(crate) fn busy(&self) -> u32 {
        self.instances.iter().map(|it| it.busy).sum()
    }

    pub(super) fn demand(&self) -> u32 {
        self.busy() + self.queue.len() as u32
    }

    pub(super) fn limits(&self) -> Option<Limits> {
        self.instances.iter().rfind(|it| !it.is_trial).map(|it| it.spec.limits)
    }

    /// The instances that get requests. One that is due to be replaced does only until then, and a
    /// successor that is early only from then on.
    pub(super) fn takers(&self) -> impl Iterator<Item = (usize, &Instance)> {
        let serving = || self.instances.iter().enumerate().filter(|(_, it)| it.is_serving());
        let fresh = serving().filter(|(_, it)| !self.is_due(it));
        fresh.chain(serving().filter(|(_, it)| self.is_due(it))).take(self.desired as usize)
    }

    pub(super) fn is_due(&self, instance: &Instance) -> bool {
        self.wanted.is_none_or(|it| it.spec != instance.part)
            || instance.old_age().is_some_and(|[_, end]| end <= Instant::now())
    }
}
