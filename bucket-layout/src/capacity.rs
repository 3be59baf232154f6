//! A cell's capacity snapshot: JSON for people, scripts and autoscalers. Fields are only ever added.

use std::ops::AddAssign;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::offer::Offer;
use crate::tenant::Grants;
use crate::{Arch, CellName, Cpus, Digest, Labels, Mebibytes, Resources, TemplateName};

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
    /// Whether its planner is publishing, and the brake holds nothing.
    pub healthy: bool,
    /// What keeps the planner from doing its work, if anything does.
    pub trouble: Option<String>,
    /// Workers that take work.
    pub workers: u64,
    /// Those of them that run nothing, and hold no tasks but paused ones.
    pub idle_workers: u64,
    /// Workers that are silent, stopped, benched, cordoned or draining.
    pub unavailable_workers: u64,
    /// How many workers that take work it would need to start its whole backlog now.
    pub wanted_workers: u64,
    /// What the workers that take work have.
    pub total: Amount,
    /// What their sandboxes have reserved.
    pub used: Amount,
    /// The difference.
    pub free: Amount,
    /// The largest sandbox that could start now: the room of the worker with the most memory free.
    pub largest_fit: Amount,
    /// Sandboxes, on any worker.
    pub running_tasks: u64,
    /// Tasks that are admitted and have not started.
    pub backlog_tasks: u64,
    /// What those would reserve together.
    pub backlog: Amount,
    /// The workers that take work, by kind, from the most numerous.
    pub offers: Vec<Workers>,
    /// False if there are more than [`Capacity::MAX_LISTED`] kinds.
    pub offers_complete: bool,
    /// What those workers have run lately and still hold, from the most widely held.
    pub warm_templates: Vec<WarmTemplate>,
}

impl Capacity {
    /// The version of this document.
    pub const FORMAT: u16 = 1;

    /// Keeps each list, and so the document, small.
    pub const MAX_LISTED: usize = 256;

    /// A live planner writes at least every 30 s. The rest allows for clocks that differ.
    pub const STALE_AFTER: Duration = Duration::from_secs(60);

    /// Of a cell that has nothing, and is not known to be healthy.
    pub fn empty(cell: CellName) -> Self {
        let nothing = Amount::default();
        Self {
            format: Self::FORMAT,
            cell,
            written_at: Timestamp::UNIX_EPOCH,
            generation: 0,
            healthy: false,
            trouble: None,
            workers: 0,
            idle_workers: 0,
            unavailable_workers: 0,
            wanted_workers: 0,
            total: nothing,
            used: nothing,
            free: nothing,
            largest_fit: nothing,
            running_tasks: 0,
            backlog_tasks: 0,
            backlog: nothing,
            offers: Vec::new(),
            offers_complete: true,
            warm_templates: Vec::new(),
        }
    }
}

/// Workers that are alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workers {
    /// How many.
    pub workers: u64,
    /// What they can boot.
    pub arch: Arch,
    /// What their operator says of them.
    pub labels: Labels,
    /// What the sandboxes of each may reserve together.
    pub each: Amount,
    /// The most CPUs that one sandbox may have.
    pub host_cpus: u32,
    /// The largest of their caches.
    pub cache_bytes: u64,
    /// The names of their secrets, by tenant.
    pub secrets: Grants,
    /// What is not reserved on them all.
    pub free: Amount,
}

impl Workers {
    /// What one of them offers.
    pub fn offer(&self) -> Offer {
        Offer {
            capacity: self.each.into(),
            host_cpus: Cpus(self.host_cpus),
            arch: self.arch,
            labels: self.labels.clone(),
            cache_bytes: self.cache_bytes,
            secrets: self.secrets.clone(),
        }
    }
}

/// A template that would start without a download.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmTemplate {
    /// None for the images of a job that names no template.
    pub template: Option<TemplateName>,
    /// See [`Templates::digest`](crate::job::Templates::digest).
    pub digest: Digest,
    /// How many workers hold it.
    pub workers: u64,
}

/// Resources, with their units in their names, and with room for those of a whole cell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Virtual CPUs.
    pub cpus: u64,
    /// Memory.
    pub memory_mib: u64,
    /// Writable disk.
    pub disk_mib: u64,
}

impl Amount {
    /// What so many sandboxes of one size reserve.
    pub fn of(size: Resources, count: u64) -> Self {
        let times = |each: u32| count.saturating_mul(each.into());
        let Resources { cpus, memory, disk } = size;
        Self { cpus: times(cpus.0), memory_mib: times(memory.0), disk_mib: times(disk.0) }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mib = self.memory_mib.saturating_add(other.memory_mib);
        self.disk_mib = self.disk_mib.saturating_add(other.disk_mib);
    }
}

impl From<Resources> for Amount {
    fn from(resources: Resources) -> Self {
        Self::of(resources, 1)
    }
}

impl From<Amount> for Resources {
    /// Saturates.
    fn from(amount: Amount) -> Self {
        let narrow = |wide: u64| u32::try_from(wide).unwrap_or(u32::MAX);
        Self {
            cpus: Cpus(narrow(amount.cpus)),
            memory: Mebibytes(narrow(amount.memory_mib)),
            disk: Mebibytes(narrow(amount.disk_mib)),
        }
    }
}
