//! Chooses a worker for a sandbox. `docs/placement.md` is the reference.
//!
//! A few candidates come from an index of free room and from the workers that hold the sandbox's
//! template or its tenant's caches. Each is given a cost by the soft rules, and the cheapest wins.
//! The same calls in the same order give the same answers.

mod affinity;
mod consolidate;
mod index;
mod packing;
#[cfg(test)]
mod tests;

use bucket_layout::plan::Reason;
use bucket_layout::{Digest, Resources, TenantName, Tier};

use self::affinity::{Affinity, Holders};
pub use self::consolidate::{Movable, Move};
use self::index::{Index, Shelf};
use self::packing::{Amounts, Apply, Packing};

/// From each shelf of the index. More pack no better.
const CANDIDATES_PER_SHELF: usize = 16;

/// What a sandbox wants of a worker.
#[derive(Debug, Clone, Copy)]
pub struct Ask<'a> {
    /// The room that it takes.
    pub size: Resources,
    /// What it boots.
    pub template: Option<Digest>,
    /// Whose it is.
    pub tenant: &'a TenantName,
    /// Which neighbours it avoids.
    pub tier: Option<Tier>,
}

/// Where a sandbox should go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// A position among the capacities that the placer was made from.
    pub worker: usize,
    /// The soft rules that it meets.
    pub reason: Reason,
}

/// The soft rules. An amount of room is measured in the cell's largest workers.
#[derive(Debug, Clone, Copy)]
struct Weights {
    /// The cost of the room that is left on the worker, so the tightest fit is the cheapest.
    slack: f64,
    /// The cost of the room that the sandbox makes useless, by using up another resource.
    stranding: f64,
    /// The cost of using a worker that was empty.
    opening: f64,
    /// Its further cost for the share of the workers in use that is spare. With little to spare,
    /// another will soon be needed anyway, and opening it early is better than stranding.
    opening_early: f64,
    /// The gain from a worker that holds the template warm.
    warm: f64,
    /// The gain from a worker that has the tenant's caches.
    near: f64,
    /// The cost of joining the other tier. It outweighs all the rest together.
    mixing: f64,
}

const WEIGHTS: Weights = Weights {
    slack: 1.0,
    stranding: 10.0,
    opening: 0.5,
    opening_early: 20.0,
    warm: 0.5,
    near: 0.2,
    mixing: 100.0,
};

/// The workers of a cell, and what each holds.
#[derive(Debug, Clone)]
pub struct Placer {
    weights: Weights,
    workers: Vec<Worker>,
    index: Index,
    packing: Packing,
    templates: Affinity<Digest>,
    tenants: Affinity<TenantName>,
}

#[derive(Debug, Clone, Default)]
struct Worker {
    capacity: Resources,
    /// It may exceed the capacity, and is exact so that a release undoes an occupation.
    used: Amounts,
    sandboxes: u64,
    paid_sandboxes: u64,
    free_sandboxes: u64,
}

impl Worker {
    fn shelf(&self) -> Shelf {
        match (self.sandboxes, self.paid_sandboxes, self.free_sandboxes) {
            (0, ..) => Shelf::Empty,
            (_, 0, 0) => Shelf::NoTier,
            (_, _, 0) => Shelf::Paid,
            (_, 0, _) => Shelf::Free,
            _ => Shelf::BothTiers,
        }
    }
}

impl Placer {
    /// Empty workers of these sizes.
    pub fn new(capacities: impl IntoIterator<Item = Resources>) -> Self {
        let capacities: Vec<_> = capacities.into_iter().collect();
        let empty = |&capacity| Worker { capacity, ..Worker::default() };
        Self {
            weights: WEIGHTS,
            workers: capacities.iter().map(empty).collect(),
            index: Index::new(&capacities),
            packing: Packing::new(&capacities),
            templates: Affinity::default(),
            tenants: Affinity::default(),
        }
    }

    /// The worker holds this template warm.
    pub fn note_warm(&mut self, worker: usize, template: Digest) {
        self.templates.note(&template, worker, |_| true);
    }

    /// The worker has this tenant's caches.
    pub fn note_tenant(&mut self, worker: usize, tenant: &TenantName) {
        self.tenants.note(tenant, worker, |_| true);
    }

    /// Puts `count` sandboxes on the worker, which is then warm and near for more of their kind.
    /// They need not fit, as a queue of tasks does not.
    pub fn occupy(&mut self, worker: usize, ask: Ask, count: u32) {
        if count == 0 {
            return;
        }
        self.account(worker, ask, count, u64::saturating_add);
        self.note_caches(worker, ask);
    }

    /// Takes sandboxes off the worker that they occupied. Its caches stay.
    pub fn release(&mut self, worker: usize, ask: Ask, count: u32) {
        self.account(worker, ask, count, u64::saturating_sub);
    }

    /// The room that the worker has left.
    pub fn free(&self, worker: usize) -> Resources {
        self.index.free(worker)
    }

    /// The best of the workers that `allows` accepts. `None` means that none of them has room.
    pub fn choose(&self, ask: Ask, allows: impl Fn(usize) -> bool) -> Option<Choice> {
        self.choose_among(|_| true, ask, allows)
    }

    fn choose_among(
        &self,
        is_open: impl Fn(Shelf) -> bool,
        ask: Ask,
        allows: impl Fn(usize) -> bool,
    ) -> Option<Choice> {
        let mut contest = Contest {
            placer: self,
            ask,
            warm: ask.template.and_then(|template| self.templates.holders(&template)),
            near: self.tenants.holders(ask.tenant),
            best: None,
        };
        let Weights { stranding, warm, near, mixing, .. } = self.weights;
        for is_mixing in [false, true] {
            let least_cost_of_mixing = mixing - stranding - warm - near;
            if is_mixing && contest.best.is_some_and(|(cost, _)| cost < least_cost_of_mixing) {
                break;
            }
            let is_due = |&shelf: &Shelf| is_open(shelf) && shelf.mixes(ask.tier) == is_mixing;
            for shelf in Shelf::ALL.into_iter().filter(is_due) {
                let enter = |worker| contest.enter(worker);
                self.index.tightest(shelf, ask.size, CANDIDATES_PER_SHELF, &allows, enter);
            }
        }
        contest.best?;
        let is_possible = |&worker: &usize| {
            ask.size.fits_in(self.free(worker))
                && is_open(self.workers[worker].shelf())
                && allows(worker)
        };
        for holders in [contest.warm, contest.near].into_iter().flatten() {
            let leads = holders.leads().filter(is_possible).take(CANDIDATES_PER_SHELF);
            leads.for_each(|worker| contest.enter(worker));
        }
        contest.best.map(|(_, choice)| choice)
    }

    fn note_caches(&mut self, worker: usize, ask: Ask) {
        let has_room = |worker| ask.size.fits_in(self.index.free(worker));
        self.tenants.note(ask.tenant, worker, has_room);
        if let Some(template) = &ask.template {
            self.templates.note(template, worker, has_room);
        }
    }

    fn account(&mut self, at: usize, ask: Ask, count: u32, apply: Apply) {
        let (worker, count) = (&mut self.workers[at], u64::from(count));
        packing::tally(&mut worker.used, ask.size, count, apply);
        let was_empty = worker.sandboxes == 0;
        worker.sandboxes = apply(worker.sandboxes, count);
        if was_empty != (worker.sandboxes == 0) {
            self.packing.account_worker(worker.capacity, apply);
        }
        match ask.tier {
            Some(Tier::Paid) => worker.paid_sandboxes = apply(worker.paid_sandboxes, count),
            Some(Tier::Free) => worker.free_sandboxes = apply(worker.free_sandboxes, count),
            None => {}
        }
        let free = worker.capacity.minus(packing::resources(worker.used));
        self.index.set(at, worker.shelf(), free);
        self.packing.account_sandboxes(ask.size, count, apply);
    }
}

/// The candidates for one sandbox.
struct Contest<'a> {
    placer: &'a Placer,
    ask: Ask<'a>,
    warm: Option<&'a Holders>,
    near: Option<&'a Holders>,
    /// With its cost. The first wins a tie.
    best: Option<(f64, Choice)>,
}

impl Contest<'_> {
    fn enter(&mut self, worker: usize) {
        let Placer { weights, packing, workers, .. } = self.placer;
        let (shelf, before) = (workers[worker].shelf(), self.placer.free(worker));
        let after = before.minus(self.ask.size);
        let when = |applies: bool, weight: f64| if applies { weight } else { 0.0 };
        let is_mixing = shelf.mixes(self.ask.tier);
        let cost = weights.slack * packing.slack(after)
            + weights.stranding * (packing.stranded(after) - packing.stranded(before))
            + when(
                shelf == Shelf::Empty,
                weights.opening + weights.opening_early * packing.spare(),
            )
            + when(is_mixing, weights.mixing);
        let is_best = |cost| self.best.is_none_or(|(least, _)| cost < least);
        if !is_best(cost - weights.warm - weights.near) {
            return;
        }
        let reason = Reason {
            is_packed: shelf != Shelf::Empty,
            is_warm: self.warm.is_some_and(|holders| holders.contains(worker)),
            is_near_tenant: self.near.is_some_and(|holders| holders.contains(worker)),
            is_apart: self.ask.tier.is_some() && !is_mixing,
            ..Reason::default()
        };
        let cost =
            cost - when(reason.is_warm, weights.warm) - when(reason.is_near_tenant, weights.near);
        if is_best(cost) {
            self.best = Some((cost, Choice { worker, reason }));
        }
    }
}
