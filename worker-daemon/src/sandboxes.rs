//! What a worker needs of its VMs: QEMU's, or the simulation's.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::job::Inputs;
use bucket_layout::live::Tail;
use bucket_layout::part::Part;
use bucket_layout::template::Template;
use bucket_layout::{Blob, Bucket, JobId, Resources, SandboxId, Task, Terms};
use bytes::Bytes;
use jiff::Timestamp;
use sandbox::{Ending, LiveFiles, RunError};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// Sandboxes outlive the daemon, and each keeps its [`Exit`] until it is released.
#[async_trait]
pub trait Sandboxes: Send + Sync {
    /// Gets a part onto this host. If it is there already, the bucket is not asked.
    async fn fetch(&self, part: Part, bucket: &Bucket) -> Result<(), String>;

    /// The parts on this host, from the least recently used.
    fn cached(&self) -> io::Result<Vec<Blob>>;

    /// Removes a part from this host.
    fn evict(&self, blob: Blob) -> io::Result<()>;

    /// Makes a sandbox known, so that [`Self::adopt`] can tell that its task never started. A
    /// failure is left for [`Self::run`] to meet again and report.
    fn announce(&self, id: SandboxId);

    /// Runs a task in a fresh VM until it ends or is stopped. Dropping the future leaves it running.
    async fn run(
        &self,
        id: SandboxId,
        launch: Launch,
        stop: CancellationToken,
    ) -> Result<Exit, RunError>;

    /// What a sandbox has printed after so many bytes of each stream; at most the last `max_bytes`.
    fn tails(&self, id: SandboxId, after: [u64; 2], max_bytes: u64) -> [Tail; 2];

    /// How long a sandbox's task has run. None before it starts, and once it is known to be over.
    fn run_time(&self, id: SandboxId) -> Option<RunTime>;

    /// What the whole host is using, if that can be told.
    fn host_use(&self) -> Option<HostUse> {
        None
    }

    /// Takes over a sandbox. [`RunError::Host`] means that its task never started; one that this
    /// host does not know is lost.
    async fn adopt(
        &self,
        id: SandboxId,
        config: LiveFiles,
        stop: CancellationToken,
    ) -> Result<Exit, RunError>;

    /// The sandboxes that have not been released.
    fn list(&self) -> io::Result<Vec<SandboxId>>;

    /// Ends a sandbox's VM, if it has one, and forgets it.
    async fn release(&self, id: SandboxId) -> io::Result<()>;
}

/// A reading of a task's own counter, which goes on while no daemon runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunTime {
    /// By this host's clock.
    pub started_at: Timestamp,
    /// Since then, by its monotonic clock.
    pub elapsed: Duration,
}

/// A reading of the host's counters.
#[derive(Debug, Clone, Copy)]
pub struct HostUse {
    /// Of all its CPUs, since it booted.
    pub busy: Duration,
    /// What could not be given to another process.
    pub memory_mib: f64,
}

/// All that one attempt at a task needs. Its parts are on this host.
#[derive(Debug, Clone)]
pub struct Launch {
    /// Whose task it is, unless a command runs it by itself.
    pub job: Option<JobId>,
    /// What it boots.
    pub template: Arc<Template>,
    /// The size of its VM.
    pub resources: Resources,
    /// What it runs.
    pub task: Task,
    /// Its job's.
    pub terms: Terms,
    /// Its job's.
    pub inputs: Option<Inputs>,
    /// The namespaces that its job names.
    pub config: LiveFiles,
}

impl Launch {
    /// Every part that it needs.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.template.parts().chain(self.inputs.as_ref().map(|inputs| &inputs.part))
    }
}

/// A task that is over, however it went.
#[derive(Debug, Clone)]
pub struct Exit {
    /// Why it is over.
    pub ending: Ending,
    /// Its standard output.
    pub stdout: Output,
    /// Its standard error.
    pub stderr: Output,
    /// A tar of its `outputs`, if any file matched.
    pub files: Option<Attachment>,
    /// Why those are missing or incomplete.
    pub files_trouble: Option<String>,
    /// The connections and names that its network refused. The guest chose this text.
    pub refusals: Vec<String>,
    /// `kvm` or `tcg`.
    pub accel: String,
    /// By this host's clock.
    pub started_at: Timestamp,
    /// How long it ran.
    pub duration: Duration,
    /// User and system time.
    pub cpu_used: Duration,
    /// None if the guest could not say.
    pub peak_memory_bytes: Option<u64>,
}

/// One stream of a task's output.
#[derive(Debug, Clone)]
pub struct Output {
    /// As much of its start as [`reporter::Captured`] needs.
    pub start: Bytes,
    /// The exact bytes.
    pub whole: Attachment,
    /// Whether the task wrote more.
    pub truncated: bool,
}

/// A file that a task left, of any size. It is there until its sandbox is released.
#[derive(Debug, Clone)]
pub struct Attachment {
    /// Where it is.
    pub path: PathBuf,
    /// What it holds.
    pub blob: Blob,
}
