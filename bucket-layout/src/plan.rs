//! A cell's desired state, which is also its planner's only memory.
//!
//! Each task of each job is in exactly one place: the job's pool, one assignment, one verdict, the
//! job's results, or another cell.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::head::PlanId;
use crate::job::{Histories, Job, Outcome, Pause, ResultIndex, Templates};
use crate::limit::{Amounts, Shares};
use crate::tenant::Tenants;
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
    /// The settings of those tenants of the jobs that have any.
    pub tenants: Tenants,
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
    /// Whether a user has paused it.
    pub pause: Pause,
    /// The tasks that no worker holds.
    pub pool: Ranges,
    /// The tasks that were handed over to another cell.
    pub moved: Ranges,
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
            pool: job.positions.clone(),
            moved: Ranges::default(),
            job,
            cancelled: false,
            pause: Pause::default(),
            histories: Histories::default(),
            verdict_log,
            verdicts: BTreeMap::new(),
            next_verdict: 0,
            results: ResultIndex::default(),
        }
    }

    /// Whether every task that is still this cell's has a result.
    pub fn is_complete(&self) -> bool {
        self.results.tally.total().saturating_add(self.moved.len()) >= self.job.positions.len()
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
    /// What it is told of the cell's limits.
    pub shares: Shares,
    /// What it may be using of them: its shares, and any more that it has not yet let go of.
    pub reserved: Amounts,
    /// What it is to leave room for.
    pub make_way: Option<MakeWay>,
}

impl PlannedLog {
    /// A log that holds nothing.
    pub fn new(worker: WorkerName, capacity: Resources, standing: Standing, next: u32) -> Self {
        let (damage, assignments, shares, reserved, make_way) = Default::default();
        let next_segment = next;
        Self {
            worker,
            capacity,
            standing,
            next_segment,
            damage,
            assignments,
            shares,
            reserved,
            make_way,
        }
    }
}

/// An urgent task waits on another worker. This one keeps its next free slot for a moment, so that
/// the planner can move the task here. It is only a hint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MakeWay {
    /// Only tasks below this wait.
    pub priority: i32,
    /// The room to keep.
    pub size: Resources,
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
    /// Why they went to this worker.
    pub reason: Reason,
}

/// What spoke for a worker when it was chosen. With nothing set, it was empty and as good as any.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub struct Reason {
    /// No worker had room, and this one's queue was among the shortest.
    pub is_queued: bool,
    /// It was in use already, so emptier ones stay so.
    pub is_packed: bool,
    /// It held the template warm.
    pub is_warm: bool,
    /// It had the tenant's caches.
    pub is_near_tenant: bool,
    /// The job has a tier, and the worker held nothing of the other.
    pub is_apart: bool,
}

impl From<u8> for Reason {
    fn from(bits: u8) -> Self {
        let [is_queued, is_packed, is_warm, is_near_tenant, is_apart] =
            std::array::from_fn(|bit| bits >> bit & 1 == 1);
        Self { is_queued, is_packed, is_warm, is_near_tenant, is_apart }
    }
}

impl From<Reason> for u8 {
    fn from(Reason { is_queued, is_packed, is_warm, is_near_tenant, is_apart }: Reason) -> Self {
        let flags = [is_queued, is_packed, is_warm, is_near_tenant, is_apart];
        flags.into_iter().rfold(0, |bits, flag| bits << 1 | Self::from(flag))
    }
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
    /// The settings of those tenants of the jobs that have any.
    pub tenants: Tenants,
    /// Its shares of the cell's limits.
    pub shares: Shares,
    /// What it is to leave room for.
    pub make_way: Option<MakeWay>,
}

impl Slice {
    /// A slice that holds nothing.
    pub fn empty(fleet: FleetId, cell: CellName, log: LogId) -> Self {
        let (jobs, assignments, tenants, shares, make_way) = Default::default();
        Self { fleet, cell, log, jobs, assignments, tenants, shares, make_way }
    }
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
    /// Whether a user has paused it.
    pub pause: Pause,
    /// Its one template has booted somewhere, so a worker that cannot boot it is itself at fault.
    pub proven: bool,
}

impl Plan {
    pub(crate) fn slice(&self, fleet: FleetId, cell: &CellName, log: LogId) -> Slice {
        let mut slice = Slice::empty(fleet, cell.clone(), log);
        let Some(log) = self.logs.get(&log) else { return slice };
        for planned in log.assignments.values().filter_map(|it| self.jobs.get(&it.job)) {
            let PlannedJob { job, cancelled, pause, results, .. } = planned;
            let proven = matches!(job.templates, Templates::Named { .. })
                && results.tally.count(Outcome::ran) > 0;
            let sliced =
                SlicedJob { job: job.clone(), cancelled: *cancelled, pause: *pause, proven };
            slice.jobs.insert(job.id, sliced);
            let tenant = self.tenants.get_key_value(&job.terms.tenant);
            slice.tenants.extend(tenant.map(|(name, tenant)| (name.clone(), *tenant)));
        }
        let (assignments, shares) = (log.assignments.clone(), log.shares.clone());
        Slice { assignments, shares, make_way: log.make_way, ..slice }
    }
}
