//! Steps from each instant to the next: departures, then arrivals, then any moves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::cell::Cell;
use crate::numbers::MILLION;
use crate::{Placement, Seconds, Setup, Summary, Trace};

/// Consolidation looks at every worker, so it runs each five minutes and not at each event.
const ROUND_MICROS: u64 = 300 * MILLION;

/// Replays the whole trace, and tells `record` of every placement and move, in order.
pub fn replay<E>(
    trace: &Trace,
    setup: &Setup,
    mut record: impl FnMut(Placement) -> Result<(), E>,
) -> Result<Summary, E> {
    let (mut cell, mut summary) = (Cell::new(trace, setup), Summary::default());
    let mut arrivals = trace.vms.iter().enumerate().peekable();
    let mut departures: BinaryHeap<Reverse<(Seconds, usize)>> = BinaryHeap::new();
    let (mut before, mut next_round) = (Seconds::default(), None);
    loop {
        let next_arrival = arrivals.peek().map(|(_, vm)| vm.arrives);
        let next_departure = departures.peek().map(|Reverse((at, _))| *at);
        let Some(next_event) = next_arrival.into_iter().chain(next_departure).min() else {
            return Ok(summary);
        };
        let now = next_round.map_or(next_event, |round| next_event.min(round));
        let elapsed = u128::from(now.micros - before.micros);
        summary.busy += elapsed * u128::from(cell.busy());
        summary.bound += elapsed * u128::from(cell.bound());
        before = now;
        let mut record = |vm: usize, worker| {
            record(Placement { row: trace.vms[vm].row as usize, at: now, worker })
        };

        while let Some(&Reverse((at, vm))) = departures.peek()
            && at == now
        {
            departures.pop();
            cell.leave(vm);
        }
        while let Some((id, vm)) = arrivals.next_if(|(_, vm)| vm.arrives == now) {
            let Some(worker) = cell.arrive(id) else {
                summary.refused += 1;
                summary.too_large += u64::from(!vm.size.fits_in(setup.capacity));
                continue;
            };
            summary.placed += 1;
            summary.peak_busy = summary.peak_busy.max(cell.busy());
            record(id, worker)?;
            if vm.leaves == now {
                cell.leave(id);
            } else {
                departures.push(Reverse((vm.leaves, id)));
            }
        }
        let budget = setup.moves.of(summary.placed + summary.refused) - summary.moves;
        if budget > 0 && now.micros.is_multiple_of(ROUND_MICROS) {
            for step in cell.consolidate(budget, now) {
                summary.moves += 1;
                record(step.id, step.to)?;
            }
        }
        // Rounds rest while nothing happens, so a gap of years costs nothing.
        let round = Seconds { micros: (now.micros + 1).next_multiple_of(ROUND_MICROS) };
        next_round = (now == next_event).then_some(round);
    }
}
