//! How tasks end, and counts of that.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// How a task ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It exited with 0.
    Succeeded,
    /// It exited otherwise, could not be run, or crashed its guest.
    Failed,
    /// It was stopped at its time-out.
    TimedOut,
    /// The guest's kernel killed it for memory.
    OutOfMemory,
    /// Its template does not boot or warm up.
    TemplateError,
    /// Its VM or its worker vanished [`MAX_LOSSES`](super::MAX_LOSSES) times.
    WorkerLost,
    /// Its job was cancelled first.
    Cancelled,
}

impl Outcome {
    /// Every outcome.
    pub const ALL: [Self; 7] = [
        Self::Succeeded,
        Self::Failed,
        Self::TimedOut,
        Self::OutOfMemory,
        Self::TemplateError,
        Self::WorkerLost,
        Self::Cancelled,
    ];

    /// Its name in reports.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::OutOfMemory => "out_of_memory",
            Self::TemplateError => "template_error",
            Self::WorkerLost => "worker_lost",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the task ran to an end of its own making.
    pub fn ran(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::TimedOut | Self::OutOfMemory)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Results, counted by outcome.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally(BTreeMap<Outcome, u32>);

impl Tally {
    /// Counts more.
    pub fn add(&mut self, outcome: Outcome, count: u32) {
        let total = self.0.entry(outcome).or_default();
        *total = total.saturating_add(count);
    }

    /// How many had an outcome that `wanted` accepts.
    pub fn count(&self, wanted: impl Fn(Outcome) -> bool) -> u64 {
        self.iter().filter(|&(outcome, _)| wanted(outcome)).map(|(_, count)| u64::from(count)).sum()
    }

    /// How many there are.
    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    /// The outcomes that occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u32)> + '_ {
        self.0.iter().map(|(&outcome, &count)| (outcome, count))
    }
}

impl AddAssign<&Tally> for Tally {
    fn add_assign(&mut self, other: &Tally) {
        other.iter().for_each(|(outcome, count)| self.add(outcome, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.iter().map(|(outcome, n)| format!("{n} {outcome}")).collect();
        f.write_str(if parts.is_empty() { "no results" } else { "" })?;
        f.write_str(&parts.join(", "))
    }
}
