//! Asks for tasks back where that would let them start sooner.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::plan::{MakeWay, Plan};

use super::kind::{Classes, Kind};
use super::level::level;
use super::seat::{Seat, WAVE};
use crate::inputs::Inputs;

/// With less than this, a worker is on its last wave and would soon idle.
const HUNGRY_BELOW: u64 = 2 * WAVE;

/// Rebalancing a kind looks at every worker. A tick takes so many looks, and leaves the other
/// kinds to later ones.
const MAX_LOOKS_PER_TICK: usize = 20_000;

/// A worker that is cordoned or draining gives back all that it has not started, and one that was
/// restarted with less gives back what it can no longer run. One that is benched, cannot fetch a
/// job, or has no share of its limits, gives back what another worker can start.
pub(super) fn recall_what_cannot_start(
    plan: &mut Plan,
    seats: &[Seat],
    inputs: &Inputs,
    classes: &Classes,
) {
    let by_log: BTreeMap<_, _> = seats.iter().map(|seat| (seat.log, seat)).collect();
    let mut has_taker = BTreeMap::new();
    for (id, log) in &mut plan.logs {
        let (is_set_aside, seat) = (inputs.is_set_aside(*id, log), by_log.get(id));
        let offer = inputs.statuses.get(id).map(|status| &status.offer);
        for assignment in log.assignments.values_mut() {
            let Some(class) = classes.get(&assignment.job) else { continue };
            let kind @ Kind { size, .. } = Kind { class, size: assignment.resources };
            let is_unfit = !size.fits_in(log.capacity)
                || offer.is_some_and(|offer| offer.misfit(&class.needs, size).is_some());
            let mut could_go_elsewhere = || {
                *has_taker.entry(kind).or_insert_with(|| seats.iter().any(|seat| seat.takes(kind)))
            };
            if is_set_aside
                || is_unfit
                || (seat.is_some_and(|it| !it.takes(kind)) && could_go_elsewhere())
            {
                assignment.recalled = assignment.open.clone();
            }
        }
    }
}

/// Recalls the tails of long queues, once some worker is about to run dry.
///
/// Recalled tasks wait for a planner, so this asks for them no sooner than it must.
pub(super) fn rebalance(plan: &mut Plan, seats: &[Seat], inputs: &Inputs) {
    let kinds: BTreeSet<_> = seats.iter().flat_map(Seat::crowded).collect();
    let most = kinds.len().min((MAX_LOOKS_PER_TICK / seats.len().max(1)).max(1));
    let turn = kinds.iter().cycle().skip(inputs.draw(kinds.len())).take(most);
    turn.for_each(|&kind| rebalance_kind(plan, seats, kind));
}

fn rebalance_kind<'a>(plan: &mut Plan, seats: &[Seat<'a>], kind: Kind<'a>) {
    let takers: Vec<_> = seats.iter().filter(|seat| seat.takes(kind)).collect();
    let starts = takers.iter().map(|seat| seat.load(kind).saturating_add(seat.load_of(kind, 1)));
    let Some(soonest) = starts.min().filter(|&load| load <= HUNGRY_BELOW) else { return };
    if takers.iter().filter_map(|seat| seat.lanes.get(&kind)).any(|lane| lane.is_giving_back) {
        return; // Help is on its way.
    }

    let queued = takers.iter().map(|seat| seat.staying(kind)).sum();
    let fair = level(&takers, kind, |seat| seat.load_besides(kind), queued);
    let has_free_slot = soonest <= WAVE;
    for (seat, fair) in takers.iter().zip(fair).filter(|(seat, fair)| seat.staying(kind) > *fair) {
        let mut excess = seat.staying(kind) - fair;
        let is_worth_it = seat.load(kind) > soonest.max(WAVE)
            && (has_free_slot || excess >= seat.slots(kind))
            && seat.crowded().any(|crowded| crowded == kind);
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
    let mut crowded: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for seat in seats {
        let leaving = seat.lanes.iter().filter(|(_, lane)| lane.is_giving_back).map(|it| *it.0);
        let waiting = seat.crowded().filter(|&it| seat.load(it) > WAVE && seat.has_share_left(it));
        for kind in leaving.chain(waiting) {
            crowded.entry((Reverse(kind.priority()), kind)).or_default().insert(seat.log);
        }
    }
    plan.logs.values_mut().for_each(|log| log.make_way = None);
    for seat in seats {
        let queues = seat.lanes.iter().filter(|(_, lane)| lane.staying > 0);
        let Some(lowest) = queues.map(|(kind, _)| kind.priority()).min() else { continue };
        let urgent = crowded.iter().map(|(&(_, kind), logs)| (kind, logs));
        let urgent =
            urgent.take_while(|(kind, _)| kind.priority() > lowest).find(|(kind, logs)| {
                logs.iter().any(|&log| log != seat.log)
                    && seat.takes(*kind)
                    && seat.has_share_left(*kind)
            });
        plan.logs.entry(seat.log).and_modify(|log| {
            log.make_way =
                urgent.map(|(kind, _)| MakeWay { priority: kind.priority(), size: kind.size });
        });
    }
}
