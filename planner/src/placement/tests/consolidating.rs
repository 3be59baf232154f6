use bucket_layout::Tier;

use super::{ask, size, workers};
use crate::placement::{Ask, Movable, Placer};

/// Sandboxes with their workers. A position is an id.
struct Cell {
    placer: Placer,
    sandboxes: Vec<(usize, Ask<'static>)>,
    pinned: Option<usize>,
    cordoned: Option<usize>,
}

impl Cell {
    /// The CPUs of each sandbox on each worker.
    fn holding(cpus: &[&[u32]]) -> Self {
        let placer = workers(cpus.len());
        let mut cell = Self { placer, sandboxes: Vec::new(), pinned: None, cordoned: None };
        for (worker, cpus) in cpus.iter().enumerate() {
            cpus.iter().for_each(|&cpus| cell.add(worker, ask(cpus, 4 * cpus)));
        }
        cell
    }

    fn add(&mut self, worker: usize, ask: Ask<'static>) {
        self.placer.occupy(worker, ask, 1);
        self.sandboxes.push((worker, ask));
    }

    /// Gives each move's two workers.
    fn consolidate(&mut self, budget: u64) -> Vec<(usize, usize)> {
        let movable_on = |worker| {
            let all = self.sandboxes.iter().enumerate();
            all.filter(|&(id, &(on, _))| on == worker && Some(id) != self.pinned)
                .map(|(id, &(_, ask))| Movable { id, ask })
                .collect()
        };
        let moves = self.placer.consolidate(budget, movable_on, |_, to| Some(to) != self.cordoned);
        moves.iter().map(|it| (it.from, it.to)).collect()
    }
}

#[test]
fn the_worker_that_takes_the_fewest_moves_is_emptied_first() {
    let mut cell = Cell::holding(&[&[1, 1], &[2, 2, 2, 2], &[3]]);
    assert_eq!(cell.consolidate(2), [(2, 1)]);
    assert_eq!([cell.placer.free(1), cell.placer.free(2)], [size(5, 20), size(16, 64)]);
}

#[test]
fn a_worker_is_emptied_whole_or_not_at_all() {
    let sandboxes: &[&[u32]] = &[&[1, 1], &[2, 2, 2]];
    assert_eq!(Cell::holding(sandboxes).consolidate(1), []);
    assert_eq!(Cell::holding(sandboxes).consolidate(2), [(0, 1), (0, 1)]);

    let mut cell = Cell::holding(&[&[4, 4], &[4, 4, 4], &[4, 4, 5], &[4, 4, 5]]);
    assert_eq!(cell.consolidate(2), []);
    assert_eq!(cell.placer.free(1), size(4, 16));
}

#[test]
fn a_sandbox_that_may_not_move_keeps_its_neighbours_too() {
    let mut cell = Cell { pinned: Some(0), ..Cell::holding(&[&[1, 1], &[2, 2, 2]]) };
    assert_eq!(cell.consolidate(2), []);
    assert_eq!(cell.consolidate(3), [(1, 0); 3]);
}

#[test]
fn no_move_goes_where_it_is_not_allowed_or_opens_a_worker() {
    let mut cell = Cell { cordoned: Some(1), ..Cell::holding(&[&[1], &[2, 2], &[]]) };
    assert_eq!(cell.consolidate(1), []);
}

#[test]
fn no_move_mixes_the_tiers() {
    let mut cell = Cell::holding(&[&[], &[]]);
    cell.add(0, Ask { tier: Some(Tier::Paid), ..ask(1, 4) });
    cell.add(1, Ask { tier: Some(Tier::Free), ..ask(1, 4) });
    assert_eq!(cell.consolidate(9), []);
}

#[test]
fn room_is_left_for_the_next_arrivals() {
    assert_eq!(Cell::holding(&[&[2], &[7, 7]]).consolidate(9), []);
    assert_eq!(Cell::holding(&[&[1], &[7, 7]]).consolidate(9), [(0, 1)]);
}
