//! Jobs, from the record that claims a name to the index that a finished one leaves.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, Range};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::task_list::TaskList;
use crate::template::Template;
use crate::{CellName, JobId, JobName, LogId, MAX_TASKS, Ranges, Record, Resources, WriteId};

/// A task whose VM or worker vanished this often probably causes it.
pub const MAX_LOSSES: u32 = 3;

/// Everything that is needed to run a job. It never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// What requests, plans and rows refer to.
    pub id: JobId,
    /// What users refer to.
    pub name: JobName,
    /// Where it runs.
    pub cell: CellName,
    /// By the submitter's clock.
    pub submitted_at: Timestamp,
    /// The template as it was then.
    pub template: Template,
    /// Its tasks.
    pub tasks: TaskList,
}

/// The tasks of one size. A task list keeps them side by side, so that they are dealt as ranges.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// What each needs.
    pub resources: Resources,
    /// Where they are in the task list.
    pub positions: Range<u32>,
}

/// What a job's name stands for. Clients change it by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    /// The job.
    pub job: Job,
    /// How far its submission got.
    pub stage: Stage,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for JobRecord {
    const KIND: [u8; 4] = *b"job ";
    const MAX_BYTES: u64 = 1 << 20;
}

/// `Staging` leads to `Submitted` and perhaps `Cancelled`, or else to `Abandoned`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Its blobs are being uploaded, and are safe from collection. Users do not see it yet.
    Staging,
    /// It holds the name for good.
    Submitted,
    /// As submitted, and a user has asked that it stop.
    Cancelled,
    /// Its submitter went away. The name is free, and the blobs may go.
    Abandoned,
}

impl JobRecord {
    /// Whether the job exists as far as users are concerned.
    pub fn is_submitted(&self) -> bool {
        matches!(self.stage, Stage::Submitted | Stage::Cancelled)
    }
}

/// What a job leaves when every task has a result. It also tells a replayed submit from a new one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedJob {
    /// The job.
    pub id: JobId,
    /// Of the plan that finished it. After a recovery, a later era's index replaces an earlier one's.
    #[serde(default)]
    pub era: u32,
    /// When its planner saw the last result.
    pub finished_at: Timestamp,
    /// Its results.
    pub results: ResultIndex,
}

impl Record for FinishedJob {
    const KIND: [u8; 4] = *b"done";
    const MAX_BYTES: u64 = 256 << 20;

    fn absurdity(&self) -> Option<&'static str> {
        self.results.absurdity()
    }
}

/// How many results a job has, and where they are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultIndex {
    /// How many.
    pub tally: Tally,
    /// The segments of each log that hold any.
    pub segments: BTreeMap<LogId, Ranges>,
}

impl ResultIndex {
    /// Counts a segment's results.
    pub fn add(&mut self, log: LogId, segment: u32, tally: &Tally) {
        self.tally += tally;
        self.segments.entry(log).or_default().insert(segment);
    }

    /// A reader fetches every segment that is named, and each must hold a result.
    pub(crate) fn absurdity(&self) -> Option<&'static str> {
        let segments: u64 = self.segments.values().map(Ranges::len).sum();
        (segments > self.tally.total().min(MAX_TASKS))
            .then_some("it has more segments than results")
    }
}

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
    /// Its VM or its worker vanished [`MAX_LOSSES`] times.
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

/// What has happened to a task that has no result yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// How often it was started.
    pub attempts: u32,
    /// How many of those vanished with their VM or worker.
    pub losses: u32,
}

impl History {
    /// After one more attempt, which vanished.
    pub fn after_loss(self) -> Self {
        Self { attempts: self.attempts.saturating_add(1), losses: self.losses.saturating_add(1) }
    }
}

/// The histories of the few tasks that have one, by position. Entries only grow, so the same news
/// may arrive twice or out of order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histories(BTreeMap<u32, History>);

impl Histories {
    /// One task's.
    pub fn of(&self, position: u32) -> History {
        self.0.get(&position).copied().unwrap_or_default()
    }

    /// Takes in news of one task.
    pub fn note(&mut self, position: u32, news: History) {
        let known = self.0.entry(position).or_default();
        known.attempts = known.attempts.max(news.attempts);
        known.losses = known.losses.max(news.losses);
    }

    /// Takes in news of many.
    pub fn merge(&mut self, news: &Self) {
        news.0.iter().for_each(|(&position, &history)| self.note(position, history));
    }

    /// Those of some tasks only.
    pub fn within(&self, positions: &Ranges) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(at, _)| positions.contains(**at))
                .map(|(a, h)| (*a, *h))
                .collect(),
        )
    }

    /// The tasks that must not be started again.
    pub fn lost_too_often(&self) -> Ranges {
        self.0.iter().filter(|(_, past)| past.losses >= MAX_LOSSES).map(|(&at, _)| at).collect()
    }
}
