//! Deals every pool out, and asks for tasks back where that would let them start sooner.
//!
//! A worker's load is counted in *waves*: one wave is as many tasks as it runs at once. Dealing
//! levels the waves, so a worker twice the size gets twice the tasks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use bucket_layout::plan::{Assignment, Plan, Standing};
use bucket_layout::report::{Status, Trouble};
use bucket_layout::{AssignmentId, Digest, JobId, LogId, Ranges, Resources};

use crate::inputs::Inputs;

/// One wave, in the fixed point that loads are counted in.
const WAVE: u64 = 1 << 32;

/// With less than this, a worker is on its last wave and would soon idle.
const HUNGRY_BELOW: u64 = 2 * WAVE;

/// A worker that acts on plans, as dealing sees it.
struct Seat<'a> {
    log: LogId,
    capacity: Resources,
    status: &'a Status,
    /// What it runs and what it will, unless it is recalled.
    load: u64,
    /// The tasks that it has not started, whether recalled or not.
    waiting: BTreeMap<AssignmentId, Ranges>,
}

impl Seat<'_> {
    fn slots(&self, size: Resources) -> u64 {
        size.slots_in(self.capacity).into()
    }

    fn load_of(&self, size: Resources, tasks: u64) -> u64 {
        tasks.saturating_mul(WAVE / self.slots(size).max(1))
    }

    fn can_start(&self, job: JobId, size: Resources) -> bool {
        self.takes(Kind { size, job: Some(job) })
    }

    fn takes(&self, Kind { size, job }: Kind) -> bool {
        self.status.takes_work()
            && size.fits_in(self.capacity)
            && !job.is_some_and(|job| self.status.cannot_fetch(job))
    }
}

/// Tasks that are alike to every worker, and so are rebalanced together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    size: Resources,
    /// None stands for all the jobs that every worker can fetch.
    job: Option<JobId>,
}

pub(super) fn deal_and_rebalance(plan: &mut Plan, inputs: &Inputs) {
    let mut seats = seats(plan, inputs);
    deal(plan, &mut seats, inputs);
    recall_what_cannot_start(plan, &seats);

    let troubles = seats.iter().flat_map(|seat| &seat.status.troubles);
    let unfetchable: BTreeSet<_> = troubles
        .filter_map(|it| if let Trouble::Fetch { job, .. } = it { Some(*job) } else { None })
        .collect();
    let kind_of =
        |it: &Assignment| Kind { size: it.resources, job: unfetchable.get(&it.job).copied() };
    let assignments = plan.logs.values().flat_map(|log| log.assignments.values());
    for kind in assignments.map(kind_of).collect::<BTreeSet<_>>() {
        rebalance(plan, &seats, kind, |assignment| kind_of(assignment) == kind);
    }
}

/// Work that is dealt to such a worker would be stuck there, and a recall would go unanswered.
fn is_cut_off(status: &Status) -> bool {
    status.troubles.iter().any(|it| matches!(it, Trouble::RejectedPlan(_) | Trouble::LogDamaged(_)))
}

fn seats<'a>(plan: &Plan, inputs: &'a Inputs) -> Vec<Seat<'a>> {
    let live =
        plan.logs.iter().filter(|(_, log)| log.standing == Standing::Live && log.damage.is_none());
    live.filter(|(id, _)| inputs.is_responsive(**id))
        .filter_map(|(&id, log)| {
            let status = inputs.statuses.get(&id).filter(|status| !is_cut_off(status))?;
            let mut seat =
                Seat { log: id, capacity: log.capacity, status, load: 0, waiting: BTreeMap::new() };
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
                let is_wanted = plan.jobs.get(&assignment.job).is_some_and(|job| !job.cancelled);
                if is_wanted && !status.cannot_fetch(assignment.job) {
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
            if undealt.is_empty() {
                continue;
            }
            let load =
                |seat: &Seat| seat.can_start(planned.job.id, group.resources).then_some(seat.load);
            let shares =
                level(seats, seats.iter().map(load).collect(), group.resources, undealt.len());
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

/// How many of `tasks` each seat should get so that, on top of `loads`, all finish together. A seat
/// with no load given gets none.
///
/// The seat that would start a task soonest gets the next handful. Handfuls halve as the tasks run
/// out, so a million take a few steps a seat, and the last ones are placed singly.
fn level(seats: &[Seat], loads: Vec<Option<u64>>, size: Resources, mut tasks: u64) -> Vec<u64> {
    let mut shares = vec![0; seats.len()];
    let takers = || loads.iter().enumerate().filter_map(|(at, load)| Some((at, (*load)?)));
    let all_slots: u64 = takers().map(|(at, _)| seats[at].slots(size)).sum();
    let after = |at: usize, load: u64, tasks| {
        Reverse((load.saturating_add(seats[at].load_of(size, tasks)), at))
    };
    let mut queue: BinaryHeap<_> = takers().map(|(at, load)| after(at, load, 1)).collect();
    while let Some(Reverse((load, at))) = queue.pop().filter(|_| tasks > 0) {
        let handful = (tasks.saturating_mul(seats[at].slots(size)) / (2 * all_slots).max(1)).max(1);
        shares[at] += handful;
        tasks -= handful;
        queue.push(after(at, load, handful));
    }
    shares
}

/// A worker that has shrunk gives back what no longer fits. One that is benched, or cannot fetch a
/// job, gives back what another worker can start.
fn recall_what_cannot_start(plan: &mut Plan, seats: &[Seat]) {
    let by_log: BTreeMap<_, _> = seats.iter().map(|seat| (seat.log, seat)).collect();
    for (id, log) in &mut plan.logs {
        for assignment in log.assignments.values_mut() {
            let can_start = |seat: &Seat| seat.can_start(assignment.job, assignment.resources);
            let is_stuck = by_log.get(id).is_some_and(|seat| !can_start(seat));
            if !assignment.resources.fits_in(log.capacity)
                || (is_stuck && seats.iter().any(can_start))
            {
                assignment.recalled = assignment.open.clone();
            }
        }
    }
}

/// Recalls the tails of long queues, once some worker is about to run dry.
///
/// Recalled tasks wait for a planner, so this asks for them no sooner than it must.
fn rebalance(
    plan: &mut Plan,
    seats: &[Seat],
    kind: Kind,
    is_of_kind: impl Fn(&Assignment) -> bool,
) {
    let size = kind.size;
    let load_with_one_more = |seat: &Seat| seat.load.saturating_add(seat.load_of(size, 1));
    let soonest = seats.iter().filter(|seat| seat.takes(kind)).map(load_with_one_more).min();
    let Some(soonest) = soonest.filter(|&load| load <= HUNGRY_BELOW) else { return };

    let mut queued = vec![0; seats.len()];
    for (seat, queued) in seats.iter().zip(&mut queued).filter(|(seat, _)| seat.takes(kind)) {
        for (id, assignment) in plan.logs.get(&seat.log).iter().flat_map(|log| &log.assignments) {
            if let Some(waiting) = seat.waiting.get(id).filter(|_| is_of_kind(assignment)) {
                if waiting.overlaps(&assignment.recalled) {
                    return; // Help is on its way.
                }
                *queued += waiting.len();
            }
        }
    }
    let other_load = |(seat, &queued): (&Seat, &u64)| {
        seat.takes(kind).then(|| seat.load.saturating_sub(seat.load_of(size, queued)))
    };
    let others = seats.iter().zip(&queued).map(other_load);
    let fair = level(seats, others.collect(), size, queued.iter().sum());

    let has_free_slot = soonest <= WAVE;
    for ((seat, queued), fair) in seats.iter().zip(queued).zip(fair) {
        let mut excess = queued.saturating_sub(fair);
        let is_worth_it =
            seat.load > soonest.max(WAVE) && (has_free_slot || excess >= seat.slots(size));
        let Some(log) = plan.logs.get_mut(&seat.log).filter(|_| is_worth_it) else { continue };
        for (id, assignment) in log.assignments.iter_mut().filter(|(_, it)| is_of_kind(it)) {
            let tail =
                seat.waiting.get(id).map(|waiting| waiting.highest(excess)).unwrap_or_default();
            excess -= tail.len();
            assignment.recalled |= &tail;
        }
    }
}
