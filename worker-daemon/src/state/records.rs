//! What a worker keeps in its state folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::head::{Revision, Timing};
use bucket_layout::job::{Histories, History, Job};
use bucket_layout::plan::{Assignment, Reason, Slice};
use bucket_layout::report::RunningTask;
use bucket_layout::resident::Account;
use bucket_layout::template::Template;
use bucket_layout::{
    AssignmentId, CellName, FleetId, JobId, LogId, Ranges, Record, ResidentId, SandboxId,
    WorkerName,
};
use reporter::{Row, Usage};
use serde::{Deserialize, Serialize};

use super::residents::Commit;
use super::{File, Warm};

/// Whose state folder this is. It is written once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) fleet: FleetId,
    pub(crate) cell: CellName,
    pub(crate) name: WorkerName,
    /// Stands for this folder in the claim on the name.
    pub(crate) owner: LogId,
}

impl Record for Identity {
    const KIND: [u8; 4] = *b"wkid";
    const MAX_BYTES: u64 = 4 << 10;
}

/// What the bucket has been told, and what it has said.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub(crate) log: LogId,
    pub(crate) next_segment: u32,
    /// The latest head that was believed, and its timing.
    pub(crate) revision: Option<Revision>,
    pub(crate) timing: Timing,
    /// The last spool entry that is uploaded.
    pub(crate) uploaded_through: u64,
    /// The sum of the entries up to that one.
    pub(crate) uploaded: Progress,
    /// The segments that hold results of the jobs in the slice.
    pub(crate) segments: BTreeMap<JobId, Ranges>,
    pub(crate) warm: Warm,
    /// Of the long-lived sandboxes.
    #[serde(default)]
    pub(crate) commits: BTreeMap<ResidentId, Commit>,
    /// The last era in which it has told of them all.
    #[serde(default)]
    pub(crate) told_era: u32,
}

impl Record for Journal {
    const KIND: [u8; 4] = *b"jrnl";
    const MAX_BYTES: u64 = 64 << 20;
}

/// What a worker has done with its assignments, beyond what its slice says.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The tasks that are finished or given back.
    pub(crate) settled: BTreeMap<AssignmentId, Ranges>,
    histories: BTreeMap<AssignmentId, Histories>,
}

impl Progress {
    pub(crate) fn apply(&mut self, entry: &Entry) {
        let id = entry.assignment;
        match &entry.event {
            Event::Result { position, .. } => self.settled.entry(id).or_default().insert(*position),
            Event::GiveBack { positions, .. } => *self.settled.entry(id).or_default() |= positions,
            Event::Attempt { position, history, .. } => {
                self.histories.entry(id).or_default().note(*position, *history)
            }
            Event::Metered | Event::Account(_) | Event::InstanceEnded(_) => {}
        }
    }

    /// Forgets what the planner has taken in. Assignments only shrink, so it never matters again.
    pub(crate) fn trim_to(&mut self, slice: &Slice) {
        self.settled.retain(|id, settled| {
            *settled = slice.assignments.get(id).map(|it| &*settled & &it.open).unwrap_or_default();
            !settled.is_empty()
        });
        self.histories.retain(|id, histories| {
            let assignment = slice.assignments.get(id);
            assignment.inspect(|it| *histories = histories.within(&it.open)).is_some()
        });
    }

    pub(crate) fn unsettled(&self, id: AssignmentId, assignment: &Assignment) -> Ranges {
        self.settled
            .get(&id)
            .map_or_else(|| assignment.open.clone(), |settled| &assignment.open - settled)
    }

    pub(crate) fn histories(&self, id: AssignmentId, assignment: &Assignment) -> Histories {
        let mut histories = assignment.histories.clone();
        self.histories.get(&id).inspect(|local| histories.merge(local));
        histories
    }
}

/// A sandbox. It is written before the VM starts, and removed once its spool entry is written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Running {
    pub(crate) log: LogId,
    pub(crate) job: Arc<Job>,
    pub(crate) task: RunningTask,
    pub(crate) template: Arc<Template>,
    pub(crate) task_index: u64,
    pub(crate) reason: Reason,
}

impl Record for Running {
    const KIND: [u8; 4] = *b"runs";
    const MAX_BYTES: u64 = 4 << 20;
}

/// Something that happened, and that the bucket must hear of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The log that held the assignment. If that has been sealed since, a result is superseded.
    pub(crate) log: LogId,
    pub(crate) assignment: AssignmentId,
    pub(crate) job: JobId,
    pub(crate) event: Event,
    pub(crate) bill: Bill,
}

/// Rows for the usage and event tables. Unlike results, they are true whoever holds the task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bill {
    pub(crate) usage: Vec<Usage>,
    pub(crate) events: Vec<reporter::Event>,
}

impl Record for Entry {
    const KIND: [u8; 4] = *b"spol";
    const MAX_BYTES: u64 = 16 << 20;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A task is over.
    Result { position: u32, row: Box<Row> },
    /// An attempt vanished, was drained, or failed with retries to spare, and the task waits again.
    Attempt { position: u32, history: History, row: Box<Row> },
    /// These tasks will not be started here.
    GiveBack { positions: Ranges, histories: Histories },
    /// There is only a bill.
    Metered,
    /// A long-lived sandbox has changed.
    Account(Box<Account>),
    /// This is the last bill of a service's instance.
    InstanceEnded(SandboxId),
}

impl Entry {
    pub(crate) fn row(&self) -> Option<&Row> {
        match &self.event {
            Event::Result { row, .. } | Event::Attempt { row, .. } => Some(row),
            _ => None,
        }
    }

    /// The VM that it says is over.
    pub(crate) fn sandbox(&self) -> Option<SandboxId> {
        match self.event {
            Event::InstanceEnded(vm) => Some(vm),
            _ => self.row()?.sandbox_id,
        }
    }

    /// That VM's record, whose place it takes.
    pub(super) fn record(&self) -> Option<File> {
        let is_instance = matches!(self.event, Event::InstanceEnded(_));
        self.sandbox().map(if is_instance { File::Instance } else { File::Running })
    }
}
