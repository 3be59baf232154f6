//! Decides which sandboxes move, so that nearly empty workers become empty.
//!
//! A worker is emptied whole or left alone, and those that take the fewest moves go first.

use std::cmp::Reverse;

use super::index::Shelf;
use super::{Ask, Placer};

/// The share of the remaining workers that must stay free. With none, the next arrivals would
/// open the emptied worker again, and the moves would have bought nothing.
const HEADROOM: f64 = 0.02;

/// Moves that are tried and taken back in one call, so that a cell that is too tight to
/// consolidate is not planned all over again to find that out.
const MAX_UNDONE_MOVES: usize = 1_024;

/// A sandbox that may move.
#[derive(Debug, Clone, Copy)]
pub struct Movable<'a, Id> {
    /// What the caller knows it by.
    pub id: Id,
    /// What it occupies its worker with.
    pub ask: Ask<'a>,
}

/// One step of a consolidation. It fits once the steps before it are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Move<Id> {
    /// The sandbox.
    pub id: Id,
    /// The worker that it leaves.
    pub from: usize,
    /// The worker that it joins.
    pub to: usize,
}

impl Placer {
    /// Empties workers with at most `budget` moves, and takes those moves as made.
    ///
    /// `movable_on` lists those of a worker's sandboxes that may move, as they were before this
    /// call. Unless that is all of them, the worker is left alone. `allows` says whether a sandbox
    /// may go to a worker. No move opens an empty worker or mixes the tiers.
    pub fn consolidate<'a, Id: Copy>(
        &mut self,
        budget: u64,
        movable_on: impl Fn(usize) -> Vec<Movable<'a, Id>>,
        allows: impl Fn(Id, usize) -> bool,
    ) -> Vec<Move<Id>> {
        let workers = self.workers.iter().enumerate();
        let mut sources: Vec<_> = workers
            .filter(|(_, worker)| (1..=budget).contains(&worker.sandboxes))
            .map(|(at, worker)| (worker.sandboxes, Reverse(worker.capacity), at))
            .collect();
        sources.sort_unstable();

        let (mut moves, mut undone) = (Vec::new(), 0);
        for (count, Reverse(capacity), from) in sources {
            if moves.len() as u64 + count > budget || undone >= MAX_UNDONE_MOVES {
                break;
            }
            if self.packing.spare_without(capacity) < HEADROOM {
                continue;
            }
            let sandboxes = movable_on(from);
            // This also passes over a worker that has just been given some, so none moves twice.
            if sandboxes.len() as u64 == self.workers[from].sandboxes {
                match self.empty(from, sandboxes, &allows) {
                    Ok(made) => moves.extend(made),
                    Err(tried) => undone += tried,
                }
            }
        }
        moves
    }

    /// Moves them all, or changes nothing and says how many moves it took back.
    fn empty<Id: Copy>(
        &mut self,
        from: usize,
        mut sandboxes: Vec<Movable<Id>>,
        allows: impl Fn(Id, usize) -> bool,
    ) -> Result<Vec<Move<Id>>, usize> {
        // The largest are the hardest to place.
        sandboxes.sort_by_key(|sandbox| Reverse(sandbox.ask.size));
        let mut moves = Vec::new();
        for &Movable { id, ask } in &sandboxes {
            let is_open = |shelf: Shelf| shelf != Shelf::Empty && !shelf.mixes(ask.tier);
            let Some(choice) = self.choose_among(is_open, ask, |to| to != from && allows(id, to))
            else {
                break;
            };
            self.account(choice.worker, ask, 1, u64::saturating_add);
            moves.push(Move { id, from, to: choice.worker });
        }
        let is_whole = moves.len() == sandboxes.len();
        for (step, sandbox) in moves.iter().zip(&sandboxes) {
            if is_whole {
                self.release(from, sandbox.ask, 1);
                self.note_caches(step.to, sandbox.ask);
            } else {
                self.release(step.to, sandbox.ask, 1);
            }
        }
        if is_whole { Ok(moves) } else { Err(moves.len()) }
    }
}
