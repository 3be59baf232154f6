//! Replays a trace of VMs through the planner's placement. `docs/placement.md` has the rules.
//!
//! The placer is told of an arrival or a departure when it happens, and never of a lifetime.

mod cell;
mod numbers;
mod timeline;
mod trace;

use bucket_layout::Resources;

pub use numbers::{InvalidShare, Seconds, Share};
pub use timeline::replay;
pub use trace::Trace;

/// Ten times the cell that one planner is built for.
pub const MAX_WORKERS: u32 = 100_000;

/// The cell that a trace is replayed on.
#[derive(Debug, Clone, Copy)]
pub struct Setup {
    /// How many workers it has.
    pub workers: u32,
    /// The size of each.
    pub capacity: Resources,
    /// The budget of moves, as a share of the sandboxes that have arrived so far.
    pub moves: Share,
}

/// A sandbox is placed, or moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    /// Its position in the file, from 0.
    pub row: usize,
    /// When.
    pub at: Seconds,
    /// Where to, from 0.
    pub worker: usize,
}

/// How a replay went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    /// Sandboxes that got a worker.
    pub placed: u64,
    /// Those that found no room when they arrived.
    pub refused: u64,
    /// Those among the refused that an empty worker would not hold either.
    pub too_large: u64,
    /// Moves that consolidation made.
    pub moves: u64,
    /// The most workers that held anything at once.
    pub peak_busy: u64,
    /// In worker-microseconds.
    busy: u128,
    bound: u128,
}

impl Summary {
    /// The time for which workers held anything, over the least that could have held the same
    /// sandboxes. `None` if nothing ever ran.
    pub fn busy_over_bound(&self) -> Option<f64> {
        (self.bound > 0).then(|| self.busy as f64 / self.bound as f64)
    }
}
