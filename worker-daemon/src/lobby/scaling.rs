//! Which of a service's instances are to go, and whether another is to come.

use bucket_layout::SandboxId;
use bucket_layout::service::Presence;
use tokio::time::Instant;

use super::hosted::{GRACE, MAX_UNANSWERED, START_PATIENCE};
use super::{Hosted, Instance, Phase};

impl Hosted {
    pub(crate) fn is_removed(&self) -> bool {
        self.removed_at.is_some() && self.removed_at >= self.wanted.map(|it| it.serial)
    }

    /// When the first request that still waits came.
    pub(crate) fn waits_since(&self) -> Option<Instant> {
        self.queue.front().map(|&(_, asked_at)| asked_at)
    }

    /// Retires what is no longer needed, and returns when to look again.
    pub(crate) fn shrink(&mut self) -> Option<Instant> {
        let (now, idle) = (Instant::now(), self.limits().map_or(START_PATIENCE, |it| it.idle));
        if self.demand() > 0 {
            self.last_used = now;
        }
        if self.last_used + idle <= now || self.is_removed() {
            self.desired = 0;
        } else if self.desired > 1 && self.last_crowded + idle <= now {
            (self.desired, self.last_crowded) = (self.desired - 1, now);
        }
        let takers = Vec::from_iter(self.takers().map(|(at, _)| at));
        let mut surplus = self.lasting().saturating_sub(self.desired);
        for at in (0..self.instances.len()).rev().filter(|at| !takers.contains(at)) {
            let instance = &self.instances[at];
            let is_surplus = surplus > 0 && self.lasts(instance);
            surplus -= u32::from(is_surplus);
            let is_outdated = self.wanted.is_none_or(|it| it.spec != instance.part);
            let is_replaced = is_outdated || (instance.is_serving() && self.is_due(instance));
            if !instance.is_trial && (is_surplus || is_replaced || self.desired == 0) {
                self.instances[at].retire(GRACE);
            }
        }
        let ages = self.instances.iter().filter_map(Instance::old_age).flatten();
        let lapses = [(self.desired > 0, self.last_used), (self.desired > 1, self.last_crowded)];
        let lapses =
            lapses.into_iter().filter_map(|(counts, since)| counts.then_some(since + idle));
        ages.chain(lapses).filter(|&at| at > now).min()
    }

    /// Whether to start an instance now, and if so whether requests depend on it. One at a time.
    pub(crate) fn lacks(&self) -> Option<Need> {
        let is_starting =
            self.instances.iter().any(|it| it.phase == Phase::Starting && !it.is_trial);
        match self.takers().count() as u32 {
            _ if is_starting || self.lasting() >= self.desired => None,
            0 => Some(Need::First),
            serving if serving >= self.desired => Some(Need::Successor),
            _ => Some(Need::More),
        }
    }

    /// With no room for both, an instance that is due goes before its successor comes.
    pub(crate) fn make_way_for_successor(&mut self) {
        let due = self.takers().find(|(_, it)| self.is_due(it)).map(|(at, _)| at);
        if let Some(at) = due.filter(|_| !self.instances.iter().any(Instance::is_retiring)) {
            self.instances[at].retire(GRACE);
        }
    }

    pub(crate) fn stuck(&self) -> Option<SandboxId> {
        self.instances.iter().find(|it| it.unanswered >= MAX_UNANSWERED).map(|it| it.vm)
    }

    pub(crate) fn presence(&self) -> Presence {
        let reserved = self.instances.iter().map(|it| it.spec.shape.size.resources()).sum();
        let trial = self.trial.as_ref();
        Presence {
            serial: self.wanted.map_or(0, |it| it.serial),
            instances: self.instances.len() as u32,
            oldest: self.instances.iter().find(|it| it.is_serving()).map(|it| it.part),
            reserved: self.instances.first().map(|it| (it.spec.terms.tenant.clone(), reserved)),
            verdict: trial.and_then(|it| Some((it.deployment.serial, it.verdict.clone()?))),
            trouble: self.trouble.clone(),
            traffic: self.traffic.clone(),
        }
    }

    /// How many need no successor yet.
    fn lasting(&self) -> u32 {
        self.instances.iter().filter(|it| self.lasts(it)).count() as u32
    }

    fn lasts(&self, it: &Instance) -> bool {
        let is_old =
            it.is_serving() && it.old_age().is_some_and(|[near, _]| near <= Instant::now());
        let is_current = self.wanted.is_some_and(|wanted| wanted.spec == it.part);
        is_current && !(it.is_trial || it.is_retiring() || it.is_nearly_spent || is_old)
    }
}

/// What an instance is wanted for, from the most urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    First,
    Successor,
    Trial,
    More,
}
