//! What a worker needs of its VMs: QEMU's, or the simulation's.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::template::Template;
use bucket_layout::{Bucket, Resources, SandboxId, Task};
use bytes::Bytes;
use jiff::Timestamp;
use sandbox::{Ending, RunError};
use tokio_util::sync::CancellationToken;

/// Sandboxes outlive the daemon, and each keeps its [`Exit`] until it is released.
#[async_trait]
pub trait Sandboxes: Send + Sync {
    /// Gets a template onto this host. If it is there already, the bucket is not asked.
    async fn fetch(&self, template: &Template, bucket: &Bucket) -> Result<(), String>;

    /// Runs a task in a fresh VM until it ends or is stopped. Dropping the future leaves it running.
    async fn run(
        &self,
        id: SandboxId,
        template: &Template,
        resources: Resources,
        task: Task,
        stop: CancellationToken,
    ) -> Result<Exit, RunError>;

    /// Takes over a sandbox. [`RunError::Host`] means that its task never started.
    async fn adopt(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError>;

    /// The sandboxes that have not been released.
    fn list(&self) -> io::Result<Vec<SandboxId>>;

    /// Ends a sandbox's VM, if it has one, and forgets it.
    async fn release(&self, id: SandboxId) -> io::Result<()>;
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
#[derive(Debug, Clone, Default)]
pub struct Output {
    /// The exact bytes.
    pub bytes: Bytes,
    /// Whether the task wrote more.
    pub truncated: bool,
}
