//! A cell's capacity snapshot: JSON for people, scripts and autoscalers. Fields are only ever added.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CellName, Resources};

/// What a cell has and what waits for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// [`Capacity::FORMAT`].
    pub format: u16,
    /// Which cell.
    pub cell: CellName,
    /// By the planner's clock.
    pub written_at: Timestamp,
    /// The plan that it describes.
    pub generation: u64,
    /// Workers that take work.
    pub workers: u64,
    /// Workers that are silent, stopped or benched.
    pub unavailable_workers: u64,
    /// What the workers that take work have.
    pub total: Amount,
    /// What their sandboxes have reserved.
    pub used: Amount,
    /// The difference.
    pub free: Amount,
    /// Sandboxes, on any worker.
    pub running_tasks: u64,
    /// Tasks that are admitted and have not started.
    pub backlog_tasks: u64,
    /// What keeps the planner from doing its work, if anything does.
    pub trouble: Option<String>,
}

impl Capacity {
    /// The version of this document.
    pub const FORMAT: u16 = 1;

    /// Of a cell that has nothing.
    pub fn empty(cell: CellName) -> Self {
        let nothing = Resources::default().into();
        Self {
            format: Self::FORMAT,
            cell,
            written_at: Timestamp::UNIX_EPOCH,
            generation: 0,
            workers: 0,
            unavailable_workers: 0,
            total: nothing,
            used: nothing,
            free: nothing,
            running_tasks: 0,
            backlog_tasks: 0,
            trouble: None,
        }
    }
}

/// Resources, with their units in their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Virtual CPUs.
    pub cpus: u32,
    /// Memory.
    pub memory_mib: u32,
}

impl From<Resources> for Amount {
    fn from(resources: Resources) -> Self {
        Self { cpus: resources.cpus.0, memory_mib: resources.memory.0 }
    }
}
