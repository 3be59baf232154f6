//! A cell's workers, each in one state.

use std::collections::BTreeSet;
use std::fmt;

use bucket_layout::plan::{PlannedLog, Standing};
use bucket_layout::report::Status;
use bucket_layout::{LogId, WorkerName};
use serde::Serialize;

use crate::{CellView, Error, suggest};

/// What a worker is up to. Only a live one is given work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    /// It takes work.
    Live,
    /// Its operator has set it aside.
    Cordoned,
    /// It is leaving the cell.
    Draining,
    /// It is benched, or its disk or spool is full.
    Blocked,
    /// Its daemon was told to stop.
    Stopped,
    /// It has not written its status for a while.
    Silent,
    /// It is silent along with many others, and the brake holds its work.
    Held,
    /// Its work is being taken from it.
    Lost,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Live => "live",
            Self::Cordoned => "cordoned",
            Self::Draining => "draining",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Silent => "silent",
            Self::Held => "held",
            Self::Lost => "lost",
        })
    }
}

/// One worker, as the plan and its own status show it. At least one of them does.
#[derive(Debug, Clone, Copy)]
pub struct WorkerView<'a> {
    /// The log that it writes.
    pub log: LogId,
    /// Its name, which a lost worker may share with its successor.
    pub name: &'a WorkerName,
    /// What it is up to.
    pub state: WorkerState,
    /// What the plan gives it.
    pub planned: Option<&'a PlannedLog>,
    /// What it last said.
    pub status: Option<&'a Status>,
}

impl CellView {
    /// Every worker, by name.
    pub fn workers(&self) -> Vec<WorkerView<'_>> {
        let logs: BTreeSet<_> = self.plan.logs.keys().chain(self.statuses.keys()).collect();
        let mut workers: Vec<_> = logs.into_iter().filter_map(|&log| self.worker(log)).collect();
        workers.sort_by_key(|worker| (worker.name, worker.state));
        workers
    }

    /// The worker of this name; of several, the one that is most alive.
    pub fn worker_named(&self, name: &WorkerName) -> Result<WorkerView<'_>, Error> {
        let workers = self.workers();
        workers.iter().copied().find(|worker| worker.name == name).ok_or_else(|| {
            let names: Vec<_> = workers.iter().map(|worker| worker.name.to_string()).collect();
            let help = suggest(name.as_str(), &names, "`holdfast workers` lists them");
            Error::Input(format!("no worker `{name}` in cell {}\nhelp: {help}", self.name))
        })
    }

    /// The worker that writes a log.
    pub fn worker(&self, log: LogId) -> Option<WorkerView<'_>> {
        let (planned, status) =
            (self.plan.logs.get(&log), self.statuses.get(&log).map(AsRef::as_ref));
        let name = status.map(|it| &it.worker).or(planned.map(|it| &it.worker))?;
        let state = match (planned.map(|log| log.standing), status) {
            (Some(Standing::Sealing), _) => WorkerState::Lost,
            (Some(Standing::Held), _) => WorkerState::Held,
            (_, Some(status)) if status.stopped => WorkerState::Stopped,
            (_, Some(status)) if self.is_live(status) => {
                if status.draining || planned.is_some_and(|log| log.drain.is_some()) {
                    WorkerState::Draining
                } else if self.cordons.contains(name) {
                    WorkerState::Cordoned
                } else if status.takes_work() {
                    WorkerState::Live
                } else {
                    WorkerState::Blocked
                }
            }
            _ => WorkerState::Silent,
        };
        Some(WorkerView { log, name, state, planned, status })
    }
}
