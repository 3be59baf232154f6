//! Jobs, from the record that claims a name to the index that a finished one leaves.

mod history;
mod outcome;
mod record;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::history::{Histories, History, MAX_LOSSES};
pub use self::outcome::{Outcome, Tally};
pub use self::record::{JobRecord, Portion, Role, Stage};
use crate::offer::Needs;
use crate::part::Part;
use crate::task_list::TaskList;
use crate::template::Template;
use crate::{
    Arch, Blob, CellName, Digest, JobId, JobName, LogId, MAX_TASKS, Ranges, Record, Resources,
    TemplateName, Terms,
};

/// Everything that a cell needs to run a job, or its [`Portion`] of one. It never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// What requests and plans refer to. Each portion has its own, so a cell may hold several.
    pub id: JobId,
    /// The whole job's id, if that is another.
    pub portion_of: Option<JobId>,
    /// What users refer to.
    pub name: JobName,
    /// Where it runs.
    pub cell: CellName,
    /// By the submitter's clock.
    pub submitted_at: Timestamp,
    /// What its tasks boot, as that was then.
    pub templates: Templates,
    /// That of all its templates.
    pub arch: Arch,
    /// Its tasks.
    pub tasks: TaskList,
    /// Those that this cell runs.
    pub positions: Ranges,
    /// The files that every task gets.
    pub inputs: Option<Inputs>,
    /// The most that one task needs of a worker's cache: its kernel, layers and inputs.
    pub cache_bytes: u64,
    /// What holds for all its tasks.
    pub terms: Terms,
    /// The job whose unsuccessful tasks these are.
    pub retry_of: Option<(JobName, JobId)>,
}

impl Job {
    /// What its rows, its outputs and its blobs are filed under.
    pub fn whole_id(&self) -> JobId {
        self.portion_of.unwrap_or(self.id)
    }

    /// Whether it is all of a job, and not a portion.
    pub fn is_whole(&self) -> bool {
        self.portion_of.is_none() && self.positions == self.tasks.positions()
    }

    /// What its tasks need of a worker, besides room.
    pub fn needs(&self) -> Needs {
        Needs::new(self.arch, self.cache_bytes, &self.terms)
    }
}

/// What a job's tasks boot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Templates {
    /// One template for all.
    Named {
        /// What the job file called it.
        name: TemplateName,
        /// Its build.
        template: Arc<Template>,
    },
    /// Each task names an image in this [`Catalogue`](crate::template::Catalogue).
    Images(Blob),
}

impl Templates {
    /// What a worker that has run such a job holds warm: the template's digest, or the catalogue's.
    pub fn digest(&self) -> Digest {
        match self {
            Self::Named { template, .. } => template.digest(),
            Self::Images(catalogue) => catalogue.digest,
        }
    }

    /// The template's name, if there is one for all.
    pub fn name(&self) -> Option<&TemplateName> {
        if let Self::Named { name, .. } = self { Some(name) } else { None }
    }
}

/// Files and folders from the submitter's machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// An EROFS image, whose root holds them as `0`, `1` and so on.
    pub part: Part,
    /// Where each goes: an absolute path, or one relative to the task's working folder.
    pub places: Vec<String>,
}

/// Counts a job's pauses and resumptions, so that the later of two requests is the greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pause(u64);

impl Pause {
    /// Whether the job is to start no task.
    pub fn is_on(self) -> bool {
        !self.0.is_multiple_of(2)
    }

    /// After a request for this state.
    pub fn turned(self, on: bool) -> Self {
        Self(self.0.saturating_add(u64::from(self.is_on() != on)))
    }
}

/// The tasks of one size. A task list keeps them side by side, so that they are dealt as ranges.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// What each needs.
    pub resources: Resources,
    /// Where they are in the task list.
    pub positions: Range<u32>,
}

/// What a job leaves when every task has a result. It also tells a replayed submit from a new one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedJob {
    /// The job.
    pub id: JobId,
    /// Of the plan that finished it. After a recovery, a later era's index replaces an earlier one's.
    pub era: u32,
    /// When its planner saw the last result.
    pub finished_at: Timestamp,
    /// Its results.
    pub results: ResultIndex,
    /// The tasks that it handed over to another cell.
    pub moved: Ranges,
    /// A user has removed the job, and no recovery may bring it back.
    pub removed: bool,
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
