//! Shares tasks among queues so that all end together: a worker twice the size gets twice as many.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::kind::Kind;
use super::seat::Seat;

/// How many of `tasks` each of the `takers` should get, on top of its `load`.
///
/// The seat that would start a task soonest gets the next handful. Handfuls halve as the tasks run
/// out, so a million take a few steps a seat, and the last ones are placed singly.
pub(super) fn level<'a>(
    takers: &[&Seat<'a>],
    kind: Kind,
    load: impl Fn(&Seat<'a>) -> u64,
    mut tasks: u64,
) -> Vec<u64> {
    let mut shares = vec![0; takers.len()];
    let all_slots: u64 = takers.iter().map(|seat| seat.slots(kind)).sum();
    let after = |at: usize, load: u64, tasks| {
        Reverse((load.saturating_add(takers[at].load_of(kind, tasks)), at))
    };
    let mut queue: BinaryHeap<_> =
        takers.iter().enumerate().map(|(at, seat)| after(at, load(seat), 1)).collect();
    while let Some(Reverse((load, at))) = queue.pop().filter(|_| tasks > 0) {
        let handful =
            (tasks.saturating_mul(takers[at].slots(kind)) / (2 * all_slots).max(1)).max(1);
        shares[at] += handful;
        tasks -= handful;
        queue.push(after(at, load, handful));
    }
    shares
}
