//! What a worker needs of the VMs of its long-lived sandboxes: QEMU's, or the simulation's.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bucket_layout::keys::Key;
use bucket_layout::resident::{Checkpoint, Door, Platform, Shape, Spec};
use bucket_layout::{Blob, Bucket, SandboxId};
use sandbox::{LiveFiles, RunError};

use crate::{Desk, RunTime, ServiceVms};

/// What a worker that takes long-lived sandboxes and services is given.
#[derive(Clone)]
pub struct Lodging {
    /// Their VMs.
    pub vms: Arc<dyn ResidentVms>,
    /// Those of its services.
    pub services: Arc<dyn ServiceVms>,
    /// Where users are told to find it.
    pub door: Door,
    /// What serves them there.
    pub desk: Desk,
}

/// These VMs outlive the daemon. Whatever fails to make one, it must still be released.
#[async_trait]
pub trait ResidentVms: Send + Sync {
    /// Which checkpoints this host can resume.
    fn platform(&self) -> Platform;

    /// A fresh VM that is nobody's. One for a pool is worth more preparation.
    async fn boot(
        &self,
        vm: SandboxId,
        shape: &Shape,
        network: &[String],
        is_for_pool: bool,
    ) -> Result<(), RunError>;

    /// A paused VM. [`RunError::Template`] means that the checkpoint is damaged or missing.
    async fn restore(
        &self,
        vm: SandboxId,
        spec: &Spec,
        checkpoint: &Checkpoint,
        from: Source<'_>,
    ) -> Result<(), RunError>;

    /// Lets a VM run as this sandbox, which it may be doing already. [`RunError::Host`] may pass.
    async fn run(&self, vm: SandboxId, spec: &Spec, config: LiveFiles) -> Result<(), RunError>;

    /// Pauses a VM, and writes its checkpoint under [`Platform::key_for`] it.
    async fn save(&self, vm: SandboxId, spec: &Spec) -> Result<Saved, String>;

    /// Waits until a VM is over, and says why.
    async fn ended(&self, vm: SandboxId) -> String;

    /// How long it is since a VM first ran as a sandbox. None before that, and once it has gone.
    fn run_time(&self, vm: SandboxId) -> Option<RunTime>;

    /// The VMs that have not been released.
    fn list(&self) -> io::Result<Vec<SandboxId>>;

    /// Ends a VM, and forgets it.
    async fn release(&self, vm: SandboxId) -> io::Result<()>;
}

/// Where a checkpoint is read from.
pub enum Source<'a> {
    /// This host.
    File(PathBuf),
    /// The bucket.
    Object(&'a Bucket, Key),
}

/// A checkpoint that has just been written.
pub struct Saved {
    /// It is there for as long as this is.
    pub file: Box<dyn AsRef<Path> + Send + Sync>,
    /// What it holds.
    pub blob: Blob,
    /// What ran its VM.
    pub accel: String,
}
