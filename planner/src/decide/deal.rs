//! Deals every pool out, and asks for tasks back where that would let them start sooner.
//!
//! A worker's load is counted in *waves*: one wave is as many tasks as it runs at once. Dealing
//! levels the waves, so a worker twice the size gets twice the tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use bucket_layout::plan::{Assignment, Plan, Standing};
use bucket_layout::{AssignmentId, Digest, LogId, Ranges, Resources};

use crate::inputs::Inputs;

/// One wave, in the fixed point that loads are counted in.
const WAVE: u64 = 1 << 32;

/// With less than this, a worker is on its last wave and would soon idle.
const HUNGRY_BELOW: u64 = 2 * WAVE;

/// A worker that acts on plans, as dealing sees it.
struct Seat {
    log: LogId,
    capacity: Resources,
    takes_work: bool,
    /// What it runs and what it will, unless it is recalled.
    load: u64,
    /// The tasks that it has not started, whether recalled or not.
    waiting: BTreeMap<AssignmentId, Ranges>,
}

impl Seat {
    fn slots(&self, size: Resources) -> u64 {
        size.slots_in(self.capacity).into()
    }

    fn load_of(&self, size: Resources, tasks: u64) -> u64 {
        tasks.saturating_mul(WAVE / self.slots(size).max(1))
    }

    fn takes(&self, size: Resources) -> bool {
        self.takes_work && size.fits_in(self.capacity)
    }
}

pub(super) fn deal_and_rebalance(plan: &mut Plan, inputs: &Inputs) {
    let mut seats = seats(plan, inputs);
    deal(plan, &mut seats, inputs);
    recall_what_cannot_start(plan, &seats);
    let assignments = plan.logs.values().flat_map(|log| log.assignments.values());
    for size in assignments.map(|assignment| assignment.resources).collect::<BTreeSet<_>>() {
        rebalance(plan, &seats, size);
    }
}

fn seats(plan: &Plan, inputs: &Inputs) -> Vec<Seat> {
    let live =
        plan.logs.iter().filter(|(_, log)| log.standing == Standing::Live && log.damage.is_none());
    live.filter(|(id, _)| inputs.is_responsive(**id))
        .filter_map(|(&id, log)| {
            let status = inputs.statuses.get(&id)?;
            let (capacity, takes_work) = (log.capacity, status.takes_work());
            let mut seat =
                Seat { log: id, capacity, takes_work, load: 0, waiting: BTreeMap::new() };
            for task in &status.running {
                // A status lags the log, so it may still list a task whose result has been read.
                if log
                    .assignments
                    .get(&task.assignment)
                    .is_none_or(|it| it.open.contains(task.position))
                {
                    seat.load = seat.load.saturating_add(seat.load_of(task.resources, 1));
                }
            }
            for (&id, assignment) in &log.assignments {
                if plan.jobs.get(&assignment.job).is_some_and(|job| !job.cancelled) {
                    let waiting = status.waiting_of(id, assignment);
                    let staying = (&waiting - &assignment.recalled).len();
                    seat.load =
                        seat.load.saturating_add(seat.load_of(assignment.resources, staying));
                    seat.waiting.insert(id, waiting);
                }
            }
            Some(seat)
        })
        .collect()
}

fn deal(plan: &mut Plan, seats: &mut [Seat], inputs: &Inputs) {
    let mut jobs: Vec<_> = plan.jobs.values_mut().collect();
    jobs.sort_by_key(|planned| planned.job.submitted_at);
    let mut serial = 0u64;
    for planned in jobs {
        for group in &planned.job.tasks.groups {
            let mut undealt = &planned.pool & &group.positions.clone().into();
            let loads = seats.iter().map(|seat| seat.load).collect();
            let shares = level(seats, loads, group.resources, undealt.len());
            for (seat, share) in seats.iter_mut().zip(shares).filter(|(_, share)| *share > 0) {
                let Some(log) = plan.logs.get_mut(&seat.log) else { continue };
                let open = undealt.lowest(share);
                undealt -= &open;
                planned.pool -= &open;
                serial += 1;
                let id = Digest::of_parts([&inputs.seed.as_bytes()[..], &serial.to_le_bytes()])
                    .shorten();
                seat.load = seat.load.saturating_add(seat.load_of(group.resources, share));
                seat.waiting.insert(id, open.clone());
                let assignment = Assignment {
                    job: planned.job.id,
                    resources: group.resources,
                    histories: planned.histories.within(&open),
                    recalled: Ranges::default(),
                    open,
                };
                log.assignments.insert(id, assignment);
            }
        }
        planned.histories = planned.histories.within(&planned.pool);
    }
}

/// How many of `tasks` each seat should get so that, on top of `loads`, all finish together.
///
/// The seat that would start a task soonest gets the next handful. Handfuls halve as the tasks run
/// out, so a million take a few steps a seat, and the last ones are placed singly.
fn level(seats: &[Seat], mut loads: Vec<u64>, size: Resources, mut tasks: u64) -> Vec<u64> {
    let mut shares = vec![0; seats.len()];
    if tasks == 0 {
        return shares;
    }
    let takers = || seats.iter().enumerate().filter(|(_, seat)| seat.takes(size));
    let all_slots: u64 = takers().map(|(_, seat)| seat.slots(size)).sum();
    let rank =
        |at: usize, load: u64| Reverse((load.saturating_add(seats[at].load_of(size, 1)), at));
    let mut queue: BinaryHeap<_> = takers().map(|(at, _)| rank(at, loads[at])).collect();
    while let Some(Reverse((_, at))) = queue.pop().filter(|_| tasks > 0) {
        let handful = (tasks * seats[at].slots(size) / (2 * all_slots)).max(1);
        shares[at] += handful;
        tasks -= handful;
        loads[at] = loads[at].saturating_add(seats[at].load_of(size, handful));
        queue.push(rank(at, loads[at]));
    }
    shares
}

/// A worker that has shrunk gives back what no longer fits; one that is benched, what another takes.
fn recall_what_cannot_start(plan: &mut Plan, seats: &[Seat]) {
    let resting: BTreeSet<_> =
        seats.iter().filter(|seat| !seat.takes_work).map(|seat| seat.log).collect();
    for (id, log) in &mut plan.logs {
        for assignment in log.assignments.values_mut() {
            let size = assignment.resources;
            if !size.fits_in(log.capacity)
                || (resting.contains(id) && seats.iter().any(|it| it.takes(size)))
            {
                assignment.recalled = assignment.open.clone();
            }
        }
    }
}

/// Recalls the tails of long queues, once some worker is about to run dry.
///
/// Recalled tasks wait for a planner, so this asks for them no sooner than it must.
fn rebalance(plan: &mut Plan, seats: &[Seat], size: Resources) {
    let load_with_one_more = |seat: &Seat| seat.load.saturating_add(seat.load_of(size, 1));
    let soonest = seats.iter().filter(|seat| seat.takes(size)).map(load_with_one_more).min();
    let Some(soonest) = soonest.filter(|&load| load <= HUNGRY_BELOW) else { return };

    let mut queued = vec![0; seats.len()];
    for (seat, queued) in seats.iter().zip(&mut queued).filter(|(seat, _)| seat.takes(size)) {
        for (id, assignment) in plan.logs.get(&seat.log).iter().flat_map(|log| &log.assignments) {
            if let Some(waiting) = seat.waiting.get(id).filter(|_| assignment.resources == size) {
                if waiting.overlaps(&assignment.recalled) {
                    return; // Help is on its way.
                }
                *queued += waiting.len();
            }
        }
    }
    let others =
        seats.iter().zip(&queued).map(|(seat, &n)| seat.load.saturating_sub(seat.load_of(size, n)));
    let fair = level(seats, others.collect(), size, queued.iter().sum());

    let has_free_slot = soonest <= WAVE;
    for ((seat, queued), fair) in seats.iter().zip(queued).zip(fair) {
        let mut excess = queued.saturating_sub(fair);
        let is_worth_it =
            seat.load > soonest.max(WAVE) && (has_free_slot || excess >= seat.slots(size));
        let Some(log) = plan.logs.get_mut(&seat.log).filter(|_| is_worth_it) else { continue };
        for (id, assignment) in log.assignments.iter_mut().filter(|(_, it)| it.resources == size) {
            let tail =
                seat.waiting.get(id).map(|waiting| waiting.highest(excess)).unwrap_or_default();
            excess -= tail.len();
            assignment.recalled |= &tail;
        }
    }
}
