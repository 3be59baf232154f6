//! Runs what a cell's plan gives one worker, whatever becomes of the planner or the bucket.
//!
//! Its loops share one `State` and never wait for each other:
//!
//! | Loop | From | To |
//! |---|---|---|
//! | `poll` | the head and the plan | the last known good slice |
//! | `reconcile` | the slice | sandboxes, and then the spool |
//! | `upload` | the spool | the result log |
//! | `heartbeat` | the state | the status |
//! | `live` | running sandboxes | their latest output |
//! | `printed` | services' instances | the end of their output |
//! | `meter` | running sandboxes | their usage |
//! | `load` | the state and the host | capacity history |
//! | `signers` | the bucket | the keys that tokens are checked against |
//!
//! Users of long-lived sandboxes come through the `api` to the `desk`, which only notes what they
//! want in that state, and waits for `reconcile`. Requests to services come through it to the `lobby`.
//!
//! Every fact is in the state folder before anything depends on it, so a crash at any line leaves
//! just another state to start from.

mod api;
mod config_file;
mod daemon;
mod desk;
mod heartbeat;
mod introduce;
mod live;
mod load;
mod lobby;
mod meter;
mod poll;
mod printed;
mod qemu;
mod reconcile;
mod residents;
mod sandboxes;
mod secrets;
mod services;
mod signers;
mod state;
mod upload;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::offer::Offer;
use bucket_layout::store::ProbeError;
use bucket_layout::{
    Bucket, BucketError, CellName, Disk, JobId, RegionName, Surroundings, WorkerName,
};
use tokio_util::sync::CancellationToken;

pub use api::{Certificate, Server};
pub use config_file::file_name;
pub use daemon::run;
pub use desk::{Desk, Visit};
pub use lobby::Seat;
pub use qemu::{CheckpointKeys, QemuResidents, QemuSandboxes};
pub use reconcile::read_ending;
pub use residents::{Lodging, ResidentVms, Saved, Source};
pub use sandbox::{Ending, LiveFiles, RunError};
pub use sandboxes::{Attachment, Exit, HostUse, Launch, Output, RunTime, Sandboxes};
pub use secrets::{SecretError, Secrets};
pub use services::{Origin, ServiceVms, Sign};

/// All that a worker is given.
#[derive(Clone)]
pub struct Worker {
    /// Who it is and what it has.
    pub config: Config,
    /// Its cell's bucket.
    pub bucket: Bucket,
    /// Its state folder.
    pub disk: Arc<dyn Disk>,
    /// Its tasks' VMs.
    pub sandboxes: Arc<dyn Sandboxes>,
    /// None if it takes no long-lived sandboxes.
    pub lodging: Option<Lodging>,
    /// Its clock and randomness.
    pub surroundings: Surroundings,
    /// Its machine's word that it is going away.
    pub notice: Notice,
}

/// Drains a worker with no help from the planner or the bucket.
#[derive(Debug, Clone, Default)]
pub struct Notice {
    /// Cancelled when the notice is given.
    pub given: CancellationToken,
    /// How long its tasks have from then.
    pub period: Duration,
    /// No other worker is to wake its sandboxes: they sleep until somebody uses them.
    pub ends_the_cell: bool,
}

/// Who a worker is and what it has.
#[derive(Debug, Clone)]
pub struct Config {
    /// Its cell.
    pub cell: CellName,
    /// Its region, for the overrides in its sandboxes' configuration.
    pub region: Option<RegionName>,
    /// Its name there.
    pub name: WorkerName,
    /// What it has.
    pub offer: Offer,
    /// With this much waiting to be uploaded, it starts nothing more.
    pub max_spool_bytes: u64,
    /// It is part of a command that waits for this job. It starts no other, and when it stops it
    /// ends its VMs and leaves the cell.
    pub embedded_for: Option<JobId>,
}

impl Config {
    /// Days of results from a busy worker, unless its tasks print a great deal.
    pub const DEFAULT_MAX_SPOOL_BYTES: u64 = 4 << 30;
}

/// How a worker's run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    /// It was asked to stop. Unless it is embedded, its VMs run on.
    Asked,
    /// It was drained, and has left its cell.
    Drained,
}

/// Why a worker refuses to run. Once a daemon runs, only losing its name fails it.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// A new worker cannot reach its bucket.
    #[error(transparent)]
    Bucket(#[from] BucketError),
    /// The store cannot keep the promises.
    #[error(transparent)]
    Probe(#[from] ProbeError),
    /// The state folder cannot be read or set up.
    #[error("cannot use the state folder: {0}\nhelp: check --state-dir, and the space on its disk")]
    Disk(#[from] io::Error),
    /// The state folder is another worker's.
    #[error(
        "the state folder belongs to worker {name} of cell {cell}\n\
         help: pass `--name {name} --cell {cell}`, or another --state-dir"
    )]
    OtherWorkers {
        /// Whose it is.
        name: WorkerName,
        /// In which cell.
        cell: CellName,
    },
    /// An embedded worker's host cannot start VMs.
    #[error("cannot start a sandbox: {0}")]
    NoSandboxes(String),
    /// A live worker has the name.
    #[error("another worker is running under the name {0}\nhelp: give each worker its own --name")]
    NameTaken(WorkerName),
}
