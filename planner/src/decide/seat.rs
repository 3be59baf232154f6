//! A worker that acts on plans, as dealing sees it.
//!
//! Its load is counted in *waves*: one wave is as many tasks as it runs at once. What counts depends
//! on the kind of task that would join it, since an urgent one does not wait for the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use bucket_layout::limit::{Amounts, Limit};
use bucket_layout::plan::{Plan, PlannedLog, Standing};
use bucket_layout::report::{Status, Trouble};
use bucket_layout::{AssignmentId, LogId, Ranges, Resources};

use super::kind::{Classes, Kind};
use crate::inputs::Inputs;

/// One wave, in the fixed point that loads are counted in.
pub(super) const WAVE: u64 = 1 << 32;

pub(super) struct Seat<'a> {
    pub(super) log: LogId,
    pub(super) capacity: Resources,
    pub(super) status: &'a Status,
    /// Its shares of the cell's limits.
    pub(super) allowed: Amounts,
    /// The load of all that it runs.
    pub(super) running: u64,
    pub(super) lanes: BTreeMap<Kind<'a>, Lane>,
}

/// What one worker has of one kind.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) running: u64,
    /// The tasks that it has not started, whether recalled or not.
    pub(super) waiting: BTreeMap<AssignmentId, Ranges>,
    /// How many of those are not recalled.
    pub(super) staying: u64,
    pub(super) is_giving_back: bool,
}

impl Lane {
    pub(super) fn has_waiting(&self) -> bool {
        self.staying > 0 || self.is_giving_back
    }
}

impl<'a> Seat<'a> {
    /// Whether it could start such a task, given a share of each limit on it.
    pub(super) fn suits(&self, Kind { class, size }: Kind) -> bool {
        self.status.takes_work()
            && size.fits_in(self.capacity)
            && class.cache_bytes <= self.status.offer.cache_bytes
            && self.status.offer.secrets.lacks(&class.terms.tenant, &class.terms.secrets).is_none()
            && !class.troubled.is_some_and(|job| self.status.cannot_fetch(job))
    }

    pub(super) fn takes(&self, kind: Kind) -> bool {
        self.suits(kind) && self.slots(kind) > 0
    }

    /// How many such tasks it may run at once.
    pub(super) fn slots(&self, kind: Kind) -> u64 {
        let shares = kind.class.limits.iter().map(|limit| self.slots_in_share(limit, kind.size));
        shares.fold(kind.size.slots_in(self.capacity).into(), u64::min)
    }

    /// Whether the limits on a kind would let one more start.
    pub(super) fn has_share_left(&self, kind: Kind) -> bool {
        kind.class.limits.iter().all(|limit| {
            let lanes = self.lanes.iter().filter(|(other, _)| other.class.limits.contains(limit));
            let load = |other: Kind, tasks| waves(tasks, self.slots_in_share(limit, other.size));
            let running: u64 = lanes.map(|(&other, lane)| load(other, lane.running)).sum();
            running + load(kind, 1) <= WAVE
        })
    }

    pub(super) fn staying(&self, kind: Kind<'a>) -> u64 {
        self.lanes.get(&kind).map_or(0, |lane| lane.staying)
    }

    /// What so many tasks add to its load.
    pub(super) fn load_of(&self, kind: Kind, tasks: u64) -> u64 {
        waves(tasks, self.slots(kind))
    }

    /// When it would get to one more task of this kind.
    pub(super) fn load(&self, kind: Kind<'a>) -> u64 {
        self.load_besides(kind).saturating_add(self.load_of(kind, self.staying(kind)))
    }

    /// Its load without the waiting tasks of this kind: on the whole worker, or on its share of a
    /// limit, whichever is busier.
    pub(super) fn load_besides(&self, kind: Kind) -> u64 {
        let is_rival = |other: Kind| other != kind && other.priority() >= kind.priority();
        let (mut ahead, mut alongside) = (0u64, 0u64);
        for (&other, lane) in self.lanes.iter().filter(|(other, _)| is_rival(**other)) {
            let slots = other.size.slots_in(self.capacity).into();
            if other.holds_up(kind) {
                ahead = ahead.saturating_add(waves(lane.staying, slots));
            } else {
                let starting = lane.staying.min(self.slots(other).saturating_sub(lane.running));
                alongside = alongside.saturating_add(waves(starting, slots));
            }
        }
        let of_worker = self.running.saturating_add(alongside).min(WAVE).max(self.running);
        let of_share = |limit: &Limit| {
            let lanes = self.lanes.iter().filter(|(other, _)| other.class.limits.contains(limit));
            let load = lanes.map(|(&other, lane)| {
                let tasks = lane.running + if is_rival(other) { lane.staying } else { 0 };
                waves(tasks, self.slots_in_share(limit, other.size))
            });
            load.fold(0, u64::saturating_add)
        };
        kind.class.limits.iter().map(of_share).fold(of_worker.saturating_add(ahead), u64::max)
    }

    fn slots_in_share(&self, limit: &Limit, size: Resources) -> u64 {
        limit.cost(size).slots_in(self.allowed.of(limit)).into()
    }
}

fn waves(tasks: u64, slots: u64) -> u64 {
    tasks.saturating_mul(WAVE / slots.max(1))
}

pub(super) fn seats<'a>(plan: &Plan, inputs: &'a Inputs, classes: &'a Classes) -> Vec<Seat<'a>> {
    let live =
        plan.logs.iter().filter(|(_, log)| log.standing == Standing::Live && log.damage.is_none());
    live.filter(|(id, _)| inputs.is_responsive(**id))
        .filter_map(|(id, log)| {
            let status = inputs.statuses.get(id).filter(|status| !is_cut_off(status))?;
            Some(seat(plan, log, status, classes))
        })
        .collect()
}

/// Work that is dealt to such a worker would be stuck there, and a recall would go unanswered.
fn is_cut_off(status: &Status) -> bool {
    status.troubles.iter().any(|it| matches!(it, Trouble::RejectedPlan(_) | Trouble::LogDamaged(_)))
}

fn seat<'a>(plan: &Plan, log: &PlannedLog, status: &'a Status, classes: &'a Classes) -> Seat<'a> {
    let (mut running, mut lanes) = (0u64, BTreeMap::<_, Lane>::new());
    for task in &status.running {
        // A status lags the log, so it may still list a task whose result has been read.
        if log.assignments.get(&task.assignment).is_none_or(|it| it.open.contains(task.position)) {
            let size = task.resources;
            running = running.saturating_add(waves(1, size.slots_in(log.capacity).into()));
            if let Some(class) = classes.get(&task.job) {
                lanes.entry(Kind { class, size }).or_default().running += 1;
            }
        }
    }
    for (&id, assignment) in &log.assignments {
        let job = plan.jobs.get(&assignment.job).filter(|it| !it.cancelled && !it.pause.is_on());
        let class = job.and(classes.get(&assignment.job));
        let Some(class) = class.filter(|_| !status.cannot_fetch(assignment.job)) else { continue };
        let lane = lanes.entry(Kind { class, size: assignment.resources }).or_default();
        let waiting = status.waiting_of(id, assignment);
        lane.staying += (&waiting - &assignment.recalled).len();
        lane.is_giving_back |= waiting.overlaps(&assignment.recalled);
        lane.waiting.insert(id, waiting);
    }
    let (capacity, allowed) = (log.capacity, log.shares.allowed.clone());
    Seat { log: status.log, capacity, status, allowed, running, lanes }
}

/// How many of `tasks` each seat should get so that, on top of its `load`, all finish together.
///
/// The seat that would start a task soonest gets the next handful. Handfuls halve as the tasks run
/// out, so a million take a few steps a seat, and the last ones are placed singly.
pub(super) fn level<'a>(
    seats: &[Seat<'a>],
    kind: Kind,
    load: impl Fn(&Seat<'a>) -> u64,
    mut tasks: u64,
) -> Vec<u64> {
    let mut shares = vec![0; seats.len()];
    let takers = || seats.iter().enumerate().filter(|(_, seat)| seat.takes(kind));
    let all_slots: u64 = takers().map(|(_, seat)| seat.slots(kind)).sum();
    let after = |at: usize, load: u64, tasks| {
        Reverse((load.saturating_add(seats[at].load_of(kind, tasks)), at))
    };
    let mut queue: BinaryHeap<_> = takers().map(|(at, seat)| after(at, load(seat), 1)).collect();
    while let Some(Reverse((load, at))) = queue.pop().filter(|_| tasks > 0) {
        let handful = (tasks.saturating_mul(seats[at].slots(kind)) / (2 * all_slots).max(1)).max(1);
        shares[at] += handful;
        tasks -= handful;
        queue.push(after(at, load, handful));
    }
    shares
}
