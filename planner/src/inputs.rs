//! Everything that a decision may depend on, besides the parent plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::cordon::Cordons;
use bucket_layout::head::Timing;
use bucket_layout::plan::PlannedLog;
use bucket_layout::report::{Manifest, Status};
use bucket_layout::request::Request;
use bucket_layout::resident::{Account, Grant, Hosting, Wish};
use bucket_layout::service::Directory;
use bucket_layout::tenant::Tenants;
use bucket_layout::{Digest, JobId, LogId, ResidentId, WriteId};
use jiff::Timestamp;

/// What one tick observed.
#[derive(Debug, Clone)]
pub(crate) struct Inputs {
    /// Only a label for verdicts.
    pub(crate) now: Timestamp,
    /// Fresh for each tick. New ids derive from it.
    pub(crate) seed: WriteId,
    pub(crate) era: u32,
    pub(crate) timing: Timing,
    /// Without those that are about finished jobs.
    pub(crate) requests: Vec<Request>,
    /// None if they were not read, or could not be.
    pub(crate) tenants: Option<Tenants>,
    pub(crate) cordons: Cordons,
    pub(crate) statuses: BTreeMap<LogId, Arc<Status>>,
    pub(crate) silences: BTreeMap<LogId, Silence>,
    /// How many workers were declared lost within the last `lost_after`.
    pub(crate) recently_lost: usize,
    pub(crate) readings: BTreeMap<LogId, Reading>,
    /// The parent's verdicts that are now in their logs.
    pub(crate) copied_verdicts: BTreeSet<(JobId, u32)>,
    /// The parent's complete jobs whose index is now written.
    pub(crate) indexed_jobs: BTreeSet<JobId>,
    pub(crate) residents: ResidentInputs,
    /// None if there is none, or it cannot be read.
    pub(crate) services: Option<Arc<Directory>>,
}

/// What one tick observed for long-lived sandboxes alone.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResidentInputs {
    /// Of those that the parent or any other input names, the ones whose graves are written.
    pub(crate) buried: BTreeSet<ResidentId>,
    /// Each with its whole count. None if they are not known.
    pub(crate) pools: Option<Vec<Grant>>,
    /// Whether it is time to consolidate.
    pub(crate) may_consolidate: bool,
}

impl Inputs {
    pub(crate) fn has_services(&self) -> bool {
        self.services.as_deref().is_some_and(Directory::has_services)
    }

    pub(crate) fn silence(&self, log: LogId) -> Silence {
        self.silences.get(&log).copied().unwrap_or_default()
    }

    /// Whether a log's worker seems to be there, and so to act on what a plan tells it.
    pub(crate) fn is_responsive(&self, log: LogId) -> bool {
        let Silence { watched_for, looks_old, .. } = self.silence(log);
        let is_up = self.statuses.get(&log).is_some_and(|status| !status.stopped);
        is_up && !looks_old && watched_for < self.timing.quiet_after()
    }

    /// Whether a worker was told to leave the cell, or says that it is leaving.
    pub(crate) fn is_leaving(&self, id: LogId, log: &PlannedLog) -> bool {
        log.drain.is_some() || self.statuses.get(&id).is_some_and(|status| status.draining)
    }

    /// Whether its operator wants a worker to start nothing more.
    pub(crate) fn is_set_aside(&self, id: LogId, log: &PlannedLog) -> bool {
        self.is_leaving(id, log) || self.cordons.contains(&log.worker)
    }

    /// Whether work dealt to a worker may start, and would.
    pub(crate) fn is_open(&self, id: LogId, log: &PlannedLog) -> bool {
        !self.is_set_aside(id, log) && self.statuses.get(&id).is_some_and(|it| it.takes_work())
    }

    pub(crate) fn wishes(&self) -> impl Iterator<Item = (ResidentId, &Wish)> {
        self.requests.iter().filter_map(|request| match request {
            Request::Resident(id, wish) => Some((*id, wish)),
            _ => None,
        })
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.readings.values().flat_map(|it| &it.manifests).flat_map(|it| &it.accounts)
    }

    pub(crate) fn hosting(&self, log: LogId) -> Option<&Hosting> {
        self.statuses.get(&log)?.hosting.as_ref()
    }

    /// A number below `bound`, or 0, that differs from tick to tick.
    pub(crate) fn draw(&self, bound: usize) -> usize {
        (u128::from_le_bytes(*self.seed.as_bytes()) % bound.max(1) as u128) as usize
    }
}

/// How long a worker's status has stood still.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Silence {
    /// On the planner's own monotonic clock, while it could see the bucket.
    pub(crate) watched_for: Duration,
    /// The planner has never seen it move, and it is dated long ago. That compares two clocks, so
    /// it may keep work from a worker, but never take any away.
    pub(crate) looks_old: bool,
    /// It was quiet, and has only just been heard again.
    pub(crate) is_just_back: bool,
}

/// A run of segments, newly read from one log.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    /// The number of the first.
    pub(crate) first: u32,
    /// None of them is a seal.
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) end: End,
}

/// What comes after the segments that were read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum End {
    /// Nothing, for now.
    Open,
    /// Nothing, ever.
    Sealed,
    /// A segment that was written and cannot be read.
    Damaged(String),
    /// The planner did not get to see.
    Unknown,
}

/// The log for a job's verdicts. It can be computed, so that a recovery can seal it unseen.
pub(crate) fn verdict_log(job: JobId, era: u32) -> LogId {
    Digest::of_parts([&job.as_bytes()[..], &era.to_le_bytes()]).shorten()
}
