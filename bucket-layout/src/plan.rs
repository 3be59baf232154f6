//! A cell's desired state, which is also its planner's only memory.
//!
//! Each task of each job is in exactly one place: the job's pool, one assignment, one verdict, or
//! the job's results.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::head::PlanId;
use crate::job::{Histories, Job, Outcome, ResultIndex};
use crate::{AssignmentId, CellName, FleetId, JobId, LogId, Ranges, Record, Resources, WorkerName};

/// Everything that a planner has decided and that still matters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The plan that this one was made from.
    pub parent: Option<PlanId>,
    /// The jobs that have not finished.
    pub jobs: BTreeMap<JobId, PlannedJob>,
    /// The workers' logs that have not been read to a seal.
    pub logs: BTreeMap<LogId, PlannedLog>,
}

impl Record for Plan {
    const KIND: [u8; 4] = *b"plan";
    const MAX_BYTES: u64 = 1 << 30;

    fn absurdity(&self) -> Option<&'static str> {
        self.jobs.values().find_map(|job| job.results.absurdity())
    }
}

/// A job in hand.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedJob {
    /// What was submitted.
    pub job: Arc<Job>,
    /// A user asked that it stop.
    pub cancelled: bool,
    /// The tasks that no worker holds.
    pub pool: Ranges,
    /// The past of the tasks in the pool.
    pub histories: Histories,
    /// The log that the planner copies this job's verdicts to.
    pub verdict_log: LogId,
    /// Verdicts that are not yet copied, by the segment that each will be.
    pub verdicts: BTreeMap<u32, Verdict>,
    /// The segment of the next verdict.
    pub next_verdict: u32,
    /// The results that the planner has read.
    pub results: ResultIndex,
}

impl PlannedJob {
    /// A job of which nothing is dealt.
    pub fn new(job: Arc<Job>, verdict_log: LogId) -> Self {
        Self {
            pool: job.tasks.positions(),
            job,
            cancelled: false,
            histories: Histories::default(),
            verdict_log,
            verdicts: BTreeMap::new(),
            next_verdict: 0,
            results: ResultIndex::default(),
        }
    }

    /// Whether every task has a result.
    pub fn is_complete(&self) -> bool {
        self.results.tally.total() >= u64::from(self.job.tasks.count())
    }
}

/// Results that the planner decided, for tasks that no worker holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// `cancelled` or `worker_lost`.
    pub outcome: Outcome,
    /// Which tasks.
    pub positions: Ranges,
    /// Their past.
    pub histories: Histories,
    /// By the planner's clock.
    pub decided_at: Timestamp,
}

/// A worker, for as long as it writes one result log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedLog {
    /// Whose it is.
    pub worker: WorkerName,
    /// What that worker has.
    pub capacity: Resources,
    /// What the planner makes of it.
    pub standing: Standing,
    /// The first segment that this plan does not reflect.
    pub next_segment: u32,
    /// Why that segment cannot be read, if it should be there and cannot.
    pub damage: Option<String>,
    /// The tasks that it holds.
    pub assignments: BTreeMap<AssignmentId, Assignment>,
}

/// `Live` and `Held` go either way. `Sealing` is final, so any planner may carry it out, however late.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Believed to be working.
    Live,
    /// Silent for too long, but along with too many others: the brake keeps its work where it is.
    Held,
    /// Declared lost. Its work comes back once its log is sealed and read.
    Sealing,
}

/// Tasks of one job and one size, granted to one log. It only ever shrinks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Whose tasks.
    pub job: JobId,
    /// What each needs.
    pub resources: Resources,
    /// The tasks that the planner has seen neither finished nor given back.
    pub open: Ranges,
    /// The open tasks that the worker is to give back, unless it has started them.
    pub recalled: Ranges,
    /// Their past, before this assignment.
    pub histories: Histories,
}

/// One worker's part of a plan. It names no generation, so it changes only when its content does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The bucket that it was written for.
    pub fleet: FleetId,
    /// The cell that it was written for.
    pub cell: CellName,
    /// The log that it was written for.
    pub log: LogId,
    /// The jobs of its assignments.
    pub jobs: BTreeMap<JobId, SlicedJob>,
    /// The tasks that the worker holds.
    pub assignments: BTreeMap<AssignmentId, Assignment>,
}

impl Record for Slice {
    const KIND: [u8; 4] = *b"slce";
    const MAX_BYTES: u64 = 64 << 20;
}

/// What a worker is told of a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlicedJob {
    /// What was submitted.
    pub job: Arc<Job>,
    /// The explicit stop: its running tasks are to be ended.
    pub cancelled: bool,
    /// One of its tasks has run somewhere, so a worker that cannot boot it is itself at fault.
    pub proven: bool,
}

impl Plan {
    pub(crate) fn slice(&self, fleet: FleetId, cell: &CellName, log: LogId) -> Slice {
        let assignments =
            self.logs.get(&log).map(|log| log.assignments.clone()).unwrap_or_default();
        let sliced = |planned: &PlannedJob| SlicedJob {
            job: planned.job.clone(),
            cancelled: planned.cancelled,
            proven: planned.results.tally.count(Outcome::ran) > 0,
        };
        let jobs = assignments.values().map(|assignment| assignment.job);
        let jobs = jobs.filter_map(|id| Some((id, sliced(self.jobs.get(&id)?)))).collect();
        Slice { fleet, cell: cell.clone(), log, jobs, assignments }
    }
}
