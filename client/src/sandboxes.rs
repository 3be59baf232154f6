//! Long-lived sandboxes, as a user has them.
//!
//! Whatever can, goes straight to the worker that the notebook remembers, and no bucket is even
//! opened. Only when that worker does not have the sandbox is the fleet surveyed.

mod copy;
mod create;
mod keys;
mod manage;
mod notebook;
mod pools;
mod reach;
mod survey;

use std::path::Path;
use std::time::Duration;

use bucket_layout::resident::{Checkpoint, Description, Door};
use bucket_layout::{
    AssignmentId, Bucket, BucketError, CellAddress, FleetId, RegionName, Surroundings, WorkerName,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};
use worker_api::{Refusal, Why};

pub use self::copy::Copied;
pub use self::create::Asked;
pub use self::keys::Credentials;
use self::notebook::Notebook;
pub use self::pools::PoolView;
use self::survey::Watchers;
use crate::{Error, Fleet};

/// Where workers could be asked instead, the fleet gets so long to answer. That outlasts its own
/// patience with one region of several.
const BUCKET_PATIENCE: Duration = Duration::from_secs(6);

/// The buckets of every region, which are opened only if they are needed.
pub type Buckets<'a> = Box<dyn Fn() -> Vec<(Option<RegionName>, Result<Bucket, BucketError>)> + 'a>;

/// A user's handle on them all.
pub struct Sandboxes<'a> {
    buckets: Buckets<'a>,
    fleet: OnceCell<Fleet>,
    watchers: Mutex<Watchers>,
    notebook: Notebook,
    credentials: Credentials,
    surroundings: Surroundings,
    /// How long it waits for a sandbox to start, stop or move.
    patience: Duration,
}

/// A worker that serves the API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// Its bucket's.
    pub fleet: FleetId,
    /// Its cell.
    pub cell: CellAddress,
    /// Its name.
    pub worker: WorkerName,
    /// Where it is.
    pub door: Door,
}

/// One sandbox.
#[derive(Debug, Clone)]
pub struct Found {
    /// What it is, and what it is doing.
    pub description: Description,
    /// Where it is.
    pub cell: CellAddress,
    /// Who holds it, if any worker does.
    pub holder: Option<Contact>,
    /// Its latest, as far as the plan knows.
    pub checkpoint: Option<Checkpoint>,
    /// Where it is on its way to.
    pub destination: Option<WorkerName>,
    fleet: FleetId,
    /// None if only its worker's API has told of it.
    tenure: Option<AssignmentId>,
}

impl Found {
    fn at(holder: Contact, description: Description) -> Self {
        let (cell, fleet) = (holder.cell.clone(), holder.fleet);
        Self {
            description,
            cell,
            holder: Some(holder),
            checkpoint: None,
            destination: None,
            fleet,
            tenure: None,
        }
    }
}

impl<'a> Sandboxes<'a> {
    /// `notebook` is a folder of its own for these buckets, which need not exist.
    pub fn new(
        buckets: Buckets<'a>,
        notebook: &Path,
        credentials: Credentials,
        surroundings: Surroundings,
        patience: Duration,
    ) -> Self {
        let (fleet, watchers) = Default::default();
        Self {
            buckets,
            fleet,
            watchers,
            notebook: Notebook::at(notebook),
            credentials,
            surroundings,
            patience,
        }
    }

    /// At least one of its regions has answered.
    pub async fn fleet(&self) -> Result<&Fleet, Error> {
        let connect = async || {
            let fleet = Fleet::connect((self.buckets)(), self.surroundings.clone()).await?;
            Ok(fleet.first().map(|_| fleet)?)
        };
        self.fleet.get_or_try_init(connect).await
    }
}

/// Spaces tries out, from a moment to half a second.
struct Tries(Instant);

impl Tries {
    fn begin() -> Self {
        Self(Instant::now())
    }

    /// Waits for the next, unless the first was `patience` ago.
    async fn again_within(&self, patience: Duration) -> bool {
        let is_due = self.0.elapsed() < patience;
        if is_due {
            sleep(
                (self.0.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(500)),
            )
            .await;
        }
        is_due
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { why, message }: Refusal) -> Self {
        let help = match why {
            Why::BadRequest | Why::BadFile | Why::TooLarge => return Self::Input(message),
            Why::Taken => return Self::Input(format!("{message}\nhelp: choose another --name")),
            Why::Ended => {
                return Self::Input(format!(
                    "the sandbox has ended: {message}\nhelp: `holdfast sandbox list` shows those that exist"
                ));
            }
            Why::Waiting => {
                return Self::TimedOut(format!(
                    "{message}\nhelp: what was asked for stands; `holdfast sandbox list` says why it waits"
                ));
            }
            Why::Lost => {
                let help = "destroy it; or if it has ever hibernated, `holdfast sandbox wake --from-checkpoint` goes \
                            back to then. If only its worker is away, it is itself again when that returns.";
                return Self::Unable(format!("the sandbox is lost: {message}\nhelp: {help}"));
            }
            Why::Unauthorized | Why::Forbidden => {
                "check HOLDFAST_TOKEN if it is set, and otherwise `holdfast key list`; `key rotate` replaces a revoked key"
            }
            Why::Unreachable | Why::Interrupted => {
                "see `holdfast workers`. A worker on another machine needs --listen."
            }
            Why::Hibernated => {
                "the command goes on for five minutes after the next wake, and is then killed"
            }
            Why::NotHere | Why::NoRoom | Why::TooMany | Why::TooSlow | Why::Failed => {
                "see `holdfast sandbox show`, and its worker's log"
            }
        };
        Self::Unable(format!("{message}\nhelp: {help}"))
    }
}
