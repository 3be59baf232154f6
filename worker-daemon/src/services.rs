//! What a worker needs of the VMs of its services: QEMU's, or the simulation's.

use std::io;

use async_trait::async_trait;
use bucket_layout::service::{Source, Spec};
use bucket_layout::{Blob, SandboxId};
use sandbox::{LiveFiles, RunError};

/// These VMs are metered, listed and released as [`ResidentVms`](crate::ResidentVms) are.
#[async_trait]
pub trait ServiceVms: Send + Sync {
    /// The content of a small part that is on this host.
    fn read(&self, part: Blob) -> io::Result<Vec<u8>>;

    /// Whether an instance would start from a snapshot of its own, and so has no use for a pool's VM.
    fn has_snapshot(&self, spec: &Spec) -> bool;

    /// Runs an instance for as long as it lives, and says why it does not. [`RunError::Host`] is this
    /// host's fault. Dropping the future leaves its VM running.
    async fn serve(
        &self,
        vm: SandboxId,
        spec: &Spec,
        origin: Origin,
        config: LiveFiles,
        tell: &(dyn Fn(Sign) + Send + Sync),
    ) -> RunError;
}

/// Where an instance's VM comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It is yet to be made.
    New,
    /// A pool has made it.
    Pooled,
    /// An earlier daemon left it.
    Adopted,
}

/// What an instance tells its worker.
pub enum Sign {
    /// From now on it takes requests.
    Listening,
    /// Its server has said this.
    Printed(Source, Vec<u8>),
}
