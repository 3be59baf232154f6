//! What workers tell the planner. These records travel in the footers of their Parquet reports.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::head::Revision;
use crate::job::{Histories, History, Tally};
use crate::offer::Offer;
use crate::plan::{Assignment, Slice};
use crate::resident::{Account, Hosting};
use crate::{
    AssignmentId, Digest, JobId, JobName, LogId, MAX_TASKS, Ranges, Record, Release, Resources,
    TemplateName, TenantName, WorkerName,
};

/// What one segment of a result log means.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The log ends here. Whoever wrote this, nothing above it counts.
    pub seal: bool,
    /// The tasks that the writer no longer holds.
    pub settled: Vec<Settlement>,
    /// Lets a worker recognise its own upload after a crash or a lost reply.
    pub origin: Option<Origin>,
    /// What has become of long-lived sandboxes, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accounts: Vec<Account>,
}

impl Manifest {
    /// Of a segment that ends its log.
    pub fn seal() -> Self {
        Self { seal: true, ..Self::default() }
    }
}

impl Record for Manifest {
    const KIND: [u8; 4] = *b"mnfs";
    const MAX_BYTES: u64 = 32 << 20;
}

/// What became of some tasks of one assignment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    /// None for a planner's verdict.
    pub assignment: Option<AssignmentId>,
    /// Whose tasks.
    pub job: JobId,
    /// The tasks whose results are this segment's rows.
    pub finished: Ranges,
    /// Their outcomes.
    pub tally: Tally,
    /// The tasks that the worker will never start.
    pub given_back: Ranges,
    /// The past of those.
    pub histories: Histories,
}

impl Settlement {
    /// Of no tasks yet.
    pub fn new(assignment: Option<AssignmentId>, job: JobId) -> Self {
        let (finished, tally, given_back, histories) = Default::default();
        Self { assignment, job, finished, tally, given_back, histories }
    }
}

/// The entries of a worker's spool that a segment was made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The last one's number.
    pub through: u64,
    /// The hash of them all.
    pub digest: Digest,
}

/// A worker's account of itself. Rewriting it is the worker's heartbeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Who.
    pub worker: WorkerName,
    /// The log that it writes.
    pub log: LogId,
    /// Makes every write differ, even if the clock stands still.
    pub heartbeat: u64,
    /// By the worker's clock.
    pub written_at: Timestamp,
    /// The daemon was told to stop, and this is its last word.
    pub stopped: bool,
    /// It starts nothing more, and will leave the cell.
    pub draining: bool,
    /// What it has.
    pub offer: Offer,
    /// What it has run lately and still has the files of, from the latest.
    pub warm: Vec<Warmth>,
    /// The serial of the shares that it keeps to.
    pub shares: u64,
    /// The latest head that it believed.
    pub revision: Option<Revision>,
    /// Whether any plan has granted this log any work that it still knows of.
    pub holds_work: bool,
    /// Every segment below this one is written.
    pub next_segment: u32,
    /// The sandboxes of its tasks.
    pub running: Vec<RunningTask>,
    /// The tasks that it has finished or given back, reported or not, and that its plan still lists.
    pub settled: BTreeMap<AssignmentId, Ranges>,
    /// The jobs in its plan.
    pub jobs: BTreeMap<JobId, JobProgress>,
    /// What is wrong.
    pub troubles: Vec<Trouble>,
    /// During a recovery: every task that it holds, as of `next_segment`.
    pub holdings: Option<Slice>,
    /// Where it takes nudges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<SocketAddr>,
    /// What it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// Its long-lived sandboxes, if it takes any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosting: Option<Hosting>,
}

impl Record for Status {
    const KIND: [u8; 4] = *b"stat";
    const MAX_BYTES: u64 = 96 << 20;

    fn absurdity(&self) -> Option<&'static str> {
        let is_absurd = |JobProgress { segments, .. }: &JobProgress| {
            segments.last() >= Some(self.next_segment) || segments.len() > MAX_TASKS
        };
        self.jobs.values().any(is_absurd).then_some("it names segments that cannot exist")
    }
}

impl Status {
    /// Whether work dealt to it would start.
    pub fn takes_work(&self) -> bool {
        !self.stopped && !self.draining && !self.troubles.iter().any(Trouble::stops_starts)
    }

    /// Whether it has failed to get what a job needs.
    pub fn cannot_fetch(&self, id: JobId) -> bool {
        self.troubles.iter().any(|it| matches!(it, Trouble::Fetch { job, .. } if *job == id))
    }

    /// What its sandboxes have reserved.
    pub fn used(&self) -> Resources {
        let tasks: Resources = self.running.iter().map(|task| task.resources).sum();
        tasks + self.hosting.as_ref().map(Hosting::used).unwrap_or_default()
    }

    /// How many of its long-lived sandboxes run.
    pub fn running_residents(&self) -> u64 {
        let all = self.hosting.iter().flat_map(|it| it.residents.values());
        all.filter(|it| it.description.state == crate::resident::State::Running).count() as u64
    }

    /// How many VMs its services have.
    pub fn instances(&self) -> u64 {
        let all = self.hosting.iter().flat_map(|it| it.services.values());
        all.map(|it| u64::from(it.instances)).sum()
    }

    /// Whether it has no VM.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.used() == Resources::default()
    }

    /// The tasks of an assignment that it is running.
    pub fn running_of(&self, id: AssignmentId) -> Ranges {
        self.running.iter().filter(|task| task.assignment == id).map(|task| task.position).collect()
    }

    /// The tasks of an assignment that it has not started.
    pub fn waiting_of(&self, id: AssignmentId, assignment: &Assignment) -> Ranges {
        let waiting = &assignment.open - &self.running_of(id);
        self.settled.get(&id).map(|settled| &waiting - settled).unwrap_or(waiting)
    }

    /// How far it is with each of its assignments, in one pass over what it runs.
    ///
    /// A status lags the log, so it may list a task whose result has been read. That is left out.
    pub fn holdings_of<'a>(
        &'a self,
        assignments: &'a BTreeMap<AssignmentId, Assignment>,
    ) -> impl Iterator<Item = Holding<'a>> {
        let holding =
            |(&id, assignment)| Holding { id, assignment, running: 0, waiting: Ranges::default() };
        let mut holdings: Vec<_> = assignments.iter().map(holding).collect();
        for task in &self.running {
            if let Ok(at) = holdings.binary_search_by(|it| it.id.cmp(&task.assignment)) {
                holdings[at].running +=
                    u64::from(holdings[at].assignment.open.contains(task.position));
            }
        }
        holdings.into_iter().map(|mut holding| {
            if holding.running < holding.assignment.open.len() {
                holding.waiting = self.waiting_of(holding.id, holding.assignment);
            }
            holding
        })
    }
}

/// One assignment, as its worker last told of it.
#[derive(Debug)]
pub struct Holding<'a> {
    /// Its id.
    pub id: AssignmentId,
    /// What the plan says.
    pub assignment: &'a Assignment,
    /// How many of its tasks run.
    pub running: u64,
    /// Those that have not started.
    pub waiting: Ranges,
}

/// A template that a worker can start without a download, and whom it last ran it for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warmth {
    /// See [`Templates::digest`](crate::job::Templates::digest).
    pub digest: Digest,
    /// None for the images of a job that names no template.
    pub template: Option<TemplateName>,
    /// Whose job that was.
    pub tenant: TenantName,
}

/// One sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningTask {
    /// The grant that it runs under, which may be an earlier log's.
    pub assignment: AssignmentId,
    /// Its job.
    pub job: JobId,
    /// Its task.
    pub position: u32,
    /// That task's id.
    pub id: String,
    /// The task's past, before this attempt.
    pub history: History,
    /// What it has reserved.
    pub resources: Resources,
}

/// How far one worker is with one job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobProgress {
    /// The job's name.
    pub name: JobName,
    /// Tasks not yet started.
    pub queued: u64,
    /// The segments that hold its results, so that a reader need not search the log.
    pub segments: Ranges,
}

/// Something that a worker wants its operator to know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    /// It does not believe the head or the plan, and runs on its last good one.
    RejectedPlan(String),
    /// Its starts keep failing, so it rests.
    Benched(String),
    /// Too many reports wait for the bucket.
    SpoolFull,
    /// Its state folder refuses writes.
    Disk(String),
    /// It cannot get a job's tasks, images or inputs.
    Fetch {
        /// Which job's.
        job: JobId,
        /// What it is, and why not.
        cause: String,
    },
    /// A segment that it wrote is gone or unreadable, so it will not write the next.
    LogDamaged(String),
}

impl Trouble {
    /// Whether the worker starts nothing while this lasts.
    pub fn stops_starts(&self) -> bool {
        matches!(self, Self::Benched(_) | Self::SpoolFull | Self::Disk(_))
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RejectedPlan(cause) => write!(f, "rejected a plan: {cause}"),
            Self::Benched(cause) => write!(f, "is benched: {cause}"),
            Self::SpoolFull => write!(f, "has a full spool"),
            Self::Disk(cause) => write!(f, "cannot write its state folder: {cause}"),
            Self::Fetch { cause, .. } => write!(f, "cannot fetch {cause}"),
            Self::LogDamaged(cause) => write!(f, "has a damaged result log: {cause}"),
        }
    }
}

/// Which state folder a worker's name belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameClaim {
    /// The first log of that state folder, which stands for it.
    pub owner: LogId,
    /// Its current log, whose status shows whether it is alive.
    pub log: LogId,
}

impl Record for NameClaim {
    const KIND: [u8; 4] = *b"name";
    const MAX_BYTES: u64 = 4 << 10;
}
