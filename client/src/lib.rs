//! What users do with a fleet: build templates, submit jobs, follow them and read their results.
//!
//! A [`Client`] speaks to one bucket. A [`Fleet`] has one for each region, and deals in whole jobs.
//! Nothing here needs a planner or a worker to be alive, and nothing lists the history of results.

mod archive;
mod cell_view;
mod choose;
mod claim;
pub mod config_file;
mod cordons;
mod deliver;
mod diagnose;
mod download;
mod draft;
mod fleet;
pub mod fleet_file;
mod follow;
mod formats;
mod import;
pub mod job_file;
mod jobs;
mod key_file;
mod live;
mod namespaces;
mod overview;
mod parts;
mod place;
mod registry;
mod rehome;
mod remove;
mod retry;
mod rows;
pub mod sandboxes;
pub mod services;
mod stock;
mod submit;
mod template_names;
mod tenants;
mod track;
mod webhook;
mod whereabouts;
mod why;
mod workers;

use bucket_layout::job::Job;
use bucket_layout::keys::Key;
use bucket_layout::store::{Object, When};
use bucket_layout::{Bucket, BucketError, Flaw, FleetId, JobName, Record, Surroundings};

pub use cell_view::{CellView, CellWatcher};
pub use diagnose::Finding;
pub use download::{Destination, Downloaded, FolderState};
pub use draft::{Draft, Source};
pub use fleet::{Fleet, Outage, Region};
pub use follow::{Follower, Progress, Unread};
pub use import::{Import, Step};
pub use key_file::read_key;
pub use namespaces::how_to_get_namespace;
pub use overview::{Overview, PortionView};
pub use registry::{Health, Listing};
pub use rehome::Move;
pub use submit::Submission;
pub use template_names::Published;
pub use track::Tracker;
pub use webhook::Webhook;
pub use whereabouts::{Replica, Whereabouts};
pub use why::Explanation;
pub use workers::{WorkerState, WorkerView};

/// Enough to hide a cloud's latency.
const CONCURRENT_READS: usize = 16;

/// A compare-and-swap that loses this often is up against something that will not stop.
const MAX_TRIES: u32 = 10;

/// A user's handle on a bucket.
#[derive(Clone)]
pub struct Client {
    /// The bucket.
    pub bucket: Bucket,
    /// Its fleet.
    pub fleet: FleetId,
    /// The user's clock and randomness.
    pub surroundings: Surroundings,
}

/// Why a client could not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user asked for something that cannot be. The text ends with a line of help.
    #[error("{0}")]
    Input(String),
    /// The bucket failed.
    #[error(transparent)]
    Bucket(#[from] BucketError),
    /// A region does not answer.
    #[error(transparent)]
    Outage(#[from] Outage),
    /// The fleet cannot do it as things stand. The text ends with a line of help.
    #[error("{0}")]
    Unable(String),
    /// What was asked for is not done yet. The text ends with a line of help.
    #[error("{0}")]
    TimedOut(String),
    /// An image, a kernel or the inputs could not be packed.
    #[error(transparent)]
    Packing(#[from] templates::Error),
    /// A task's files could not be written out. The text ends with a line of help.
    #[error("{0}")]
    Download(String),
    /// A local file could not be read or written.
    #[error("cannot use a temporary file: {0}\nhelp: check TMPDIR, and the space on its disk")]
    Scratch(#[from] std::io::Error),
    /// Others kept changing the same record.
    #[error("{0} kept changing while it was being written\nhelp: try again")]
    Contended(String),
}

impl Error {
    fn being_removed(name: &JobName) -> Self {
        Self::Input(format!(
            "job {name} is being removed\nhelp: if that was interrupted, run `holdfast remove {name}` again"
        ))
    }

    /// A job's name is in use by one with something else, which `differs` names.
    pub fn name_taken(existing: &Job, differs: &str) -> Self {
        let (name, when) = (&existing.name, existing.submitted_at);
        Self::Input(format!(
            "a job named {name} was submitted at {when:.0}, with {differs}\n\
             help: give this one another name, such as with `--name {name}-2`, or `holdfast remove {name}` first"
        ))
    }
}

impl From<job_file::InputError> for Error {
    fn from(error: job_file::InputError) -> Self {
        Self::Input(error.to_string())
    }
}

impl Client {
    /// A record, and the condition on which to replace it. A damaged one reads as none, so that
    /// writing it again mends it.
    async fn read_to_replace<T: Record>(
        &self,
        key: &Key,
    ) -> Result<(Option<T>, When), BucketError> {
        let Some(Object { bytes, version }) = self.bucket.get(key, T::MAX_BYTES).await? else {
            return Ok((None, When::Absent));
        };
        match T::decode(&bytes) {
            Err(flaw @ Flaw::NewerFormat { .. }) => Err(flaw.at(key)),
            record => Ok((record.ok(), When::Unchanged(version))),
        }
    }

    /// Changes a record, and loses no concurrent change. `edit` gets none if that is missing or
    /// damaged, and gives none to leave it as it is.
    async fn edit<T: Record>(
        &self,
        key: &Key,
        what: impl std::fmt::Display,
        mut edit: impl FnMut(Option<T>) -> Result<Option<T>, Error>,
    ) -> Result<(), Error> {
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace(key).await?;
            let Some(record) = edit(record)? else { return Ok(()) };
            if unless_conflict(self.bucket.write(key, &record, when).await)?.is_some() {
                return Ok(());
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(what.to_string()))
    }

    /// Waits before another try at a compare-and-swap that lost.
    async fn back_off(&self, tries: u32) {
        let first = 2 * self.bucket.pace().rewrite;
        tokio::time::sleep(self.surroundings.back_off(tries, first, 16 * first)).await;
    }
}

/// A write's answer, with a lost race as None.
fn unless_conflict<T>(written: Result<T, BucketError>) -> Result<Option<T>, BucketError> {
    match written {
        Err(error) if error.is_conflict() => Ok(None),
        other => other.map(Some),
    }
}

/// Help for a name that is not among `names`.
fn suggest(wanted: &str, names: &[String], otherwise: &str) -> String {
    match job_file::closest(wanted, names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => otherwise.to_owned(),
    }
}
