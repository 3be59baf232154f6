//! Asks for tasks back where that would let them start sooner.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::plan::{MakeWay, Plan};

use super::kind::{Classes, Kind};
use super::seat::{Seat, WAVE, level};

/// With less than this, a worker is on its last wave and would soon idle.
const HUNGRY_BELOW: u64 = 2 * WAVE;

/// A worker that has shrunk gives back what no longer fits. One that is benched, cannot fetch a
/// job, or has no share of its limits, gives back what another worker can start.
pub(super) fn recall_what_cannot_start(plan: &mut Plan, seats: &[Seat], classes: &Classes) {
    let by_log: BTreeMap<_, _> = seats.iter().map(|seat| (seat.log, seat)).collect();
    for (id, log) in &mut plan.logs {
        for assignment in log.assignments.values_mut() {
            let Some(class) = classes.get(&assignment.job) else { continue };
            let takes = |seat: &Seat| seat.takes(Kind { class, size: assignment.resources });
            let is_stuck = by_log.get(id).is_some_and(|seat| !takes(seat));
            if !assignment.resources.fits_in(log.capacity) || (is_stuck && seats.iter().any(takes))
            {
                assignment.recalled = assignment.open.clone();
            }
        }
    }
}

/// Recalls the tails of long queues, once some worker is about to run dry.
///
/// Recalled tasks wait for a planner, so this asks for them no sooner than it must.
pub(super) fn rebalance(plan: &mut Plan, seats: &[Seat]) {
    let kinds: BTreeSet<_> = seats.iter().flat_map(|seat| seat.lanes.keys().copied()).collect();
    kinds.into_iter().for_each(|kind| rebalance_kind(plan, seats, kind));
}

fn rebalance_kind<'a>(plan: &mut Plan, seats: &[Seat<'a>], kind: Kind<'a>) {
    let takers = || seats.iter().filter(|seat| seat.takes(kind));
    let soonest = takers().map(|seat| seat.load(kind).saturating_add(seat.load_of(kind, 1))).min();
    let Some(soonest) = soonest.filter(|&load| load <= HUNGRY_BELOW) else { return };
    if takers().filter_map(|seat| seat.lanes.get(&kind)).any(|lane| lane.is_giving_back) {
        return; // Help is on its way.
    }

    let queued = takers().map(|seat| seat.staying(kind)).sum();
    let fair = level(seats, kind, |seat| seat.load_besides(kind), queued);
    let has_free_slot = soonest <= WAVE;
    for (seat, fair) in seats.iter().zip(fair).filter(|(seat, _)| seat.takes(kind)) {
        let mut excess = seat.staying(kind).saturating_sub(fair);
        let is_worth_it =
            seat.load(kind) > soonest.max(WAVE) && (has_free_slot || excess >= seat.slots(kind));
        let Some(log) = plan.logs.get_mut(&seat.log).filter(|_| is_worth_it) else { continue };
        for (id, waiting) in seat.lanes.get(&kind).into_iter().flat_map(|lane| &lane.waiting) {
            let Some(assignment) = log.assignments.get_mut(id) else { continue };
            let tail = waiting.highest(excess);
            excess -= tail.len();
            assignment.recalled |= &tail;
        }
    }
}

/// An urgent task is dealt to one worker, but the cell's next free slot may be on any. So while one
/// waits for room, every other worker with lesser work is asked to keep its next slot free. That
/// makes it hungry, and [`rebalance`] moves the task.
pub(super) fn make_way(plan: &mut Plan, seats: &[Seat]) {
    let mut crowded: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for seat in seats {
        for (&kind, lane) in seat.lanes.iter().filter(|(_, lane)| lane.has_waiting()) {
            if lane.is_giving_back || (seat.load(kind) > WAVE && seat.has_share_left(kind)) {
                crowded.entry((Reverse(kind.priority()), kind)).or_default().push(seat.log);
            }
        }
    }
    plan.logs.values_mut().for_each(|log| log.make_way = None);
    for seat in seats {
        let queues = seat.lanes.iter().filter(|(_, lane)| lane.staying > 0);
        let Some(lowest) = queues.map(|(kind, _)| kind.priority()).min() else { continue };
        let urgent = crowded.iter().map(|(&(_, kind), logs)| (kind, logs));
        let urgent =
            urgent.take_while(|(kind, _)| kind.priority() > lowest).find(|(kind, logs)| {
                **logs != [seat.log] && seat.takes(*kind) && seat.has_share_left(*kind)
            });
        plan.logs.entry(seat.log).and_modify(|log| {
            log.make_way =
                urgent.map(|(kind, _)| MakeWay { priority: kind.priority(), size: kind.size });
        });
    }
}
