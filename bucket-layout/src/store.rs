//! The few operations that Holdfast needs of an object store.

mod cloud;
mod cloud_failure;
mod cloud_settings;
mod cloud_transport;
mod cloud_variables;
mod folder;
mod folder_watch;
mod folder_write;
mod location;
mod probe;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Notify;

pub use self::cloud_variables::{Variables, is_endpoint};
pub use self::location::{InvalidLocation, Location};
pub use self::probe::{Condition, ProbeError, probe};
use crate::keys::Key;

/// An object store: a folder, a cloud's bucket, or the simulation's faulty one.
///
/// A write that fails with anything but [`StoreError::Conflict`] may still take effect, even later.
/// So may one that conflicts with its own earlier try. [`Bucket`](crate::Bucket) reads back to tell.
#[async_trait]
pub trait Store: Send + Sync + std::fmt::Display {
    /// Reads a whole object, unless it is larger than `max_bytes`.
    async fn get(&self, key: &Key, max_bytes: u64) -> Result<Option<Object>, StoreError>;

    /// Reads a range of an object. The answer is short, or empty, where the object ends sooner.
    async fn get_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Bytes>, StoreError>;

    /// Writes an object atomically and durably.
    async fn put(&self, key: &Key, bytes: Bytes, when: When) -> Result<Version, StoreError>;

    /// Writes a local file of any size as an object, in bounded memory.
    async fn put_file(&self, key: &Key, file: &Path) -> Result<(), StoreError>;

    /// Lists every object below a prefix, at any depth, in key order. An empty prefix lists all.
    async fn list(&self, prefix: &Key) -> Result<Vec<Listed>, StoreError>;

    /// Names the folders directly below a prefix. A store that can does so without a look inside.
    async fn folders(&self, prefix: &Key) -> Result<BTreeSet<String>, StoreError> {
        let (listing, start) = (self.list(prefix).await?, format!("{prefix}/"));
        let below = listing.iter().filter_map(|it| it.key.as_str().strip_prefix(&start));
        Ok(below.filter_map(|rest| Some(rest.split_once('/')?.0.to_owned())).collect())
    }

    /// Deletes an object, if it is there.
    async fn delete(&self, key: &Key) -> Result<(), StoreError>;

    /// How often this store should be read and written.
    fn pace(&self) -> Pace;

    /// Asks that `hint` be notified when an object directly below `prefix` is written, for as long
    /// as the caller holds it. Most stores cannot, and any may miss one: always poll as well.
    fn watch(&self, _prefix: &Key, _hint: &Arc<Notify>) {}
}

/// An object's bytes, and the version that a compare-and-swap of it must name.
#[derive(Debug, Clone)]
pub struct Object {
    /// The whole content.
    pub bytes: Bytes,
    /// The version that was read.
    pub version: Version,
}

/// One write of a key, as its store names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    /// What S3, Azure and folders compare.
    pub etag: Option<String>,
    /// What GCS compares.
    pub generation: Option<String>,
}

/// One line of a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    /// The object's whole key.
    pub key: Key,
    /// Differs whenever the content does. Comparable only with other listings.
    pub change_tag: String,
}

/// The condition on a write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum When {
    /// None.
    Always,
    /// The key does not exist.
    Absent,
    /// The key still holds this version. Some stores also accept a missing key.
    Unchanged(Version),
}

/// The rhythm that suits a store's latency, limits and prices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    /// Between two polls of one key or prefix.
    pub poll: Duration,
    /// The least time between two writes of one key.
    pub rewrite: Duration,
    /// How long results may gather before an upload, while more are coming.
    pub coalesce: Duration,
}

/// Why a store did not do what it was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The write's condition did not hold.
    #[error("{key} was changed by someone else")]
    Conflict {
        /// The key that was to be written.
        key: Key,
    },
    /// The object is larger than anything that Holdfast writes there.
    #[error("{key} holds {bytes} bytes, above its limit of {max_bytes}")]
    TooLarge {
        /// The key that was to be read.
        key: Key,
        /// The object's size.
        bytes: u64,
        /// The reader's limit.
        max_bytes: u64,
    },
    /// The store is unreachable, missing or throttling, or refused the credentials.
    #[error("cannot use the bucket {bucket}: {cause}\nhelp: {help}")]
    Unavailable {
        /// The bucket, as the user named it.
        bucket: String,
        /// What went wrong, in one line.
        cause: String,
        /// What to check.
        help: String,
    },
}

/// The cause and the next step of a [`StoreError::Unavailable`], before the bucket is named.
#[derive(Debug)]
struct Trouble {
    cause: String,
    help: String,
}

impl Trouble {
    fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: help.into() }
    }

    fn at(self, bucket: &(impl std::fmt::Display + ?Sized)) -> StoreError {
        StoreError::Unavailable { bucket: bucket.to_string(), cause: self.cause, help: self.help }
    }

    fn bad_key(key: &Key) -> Self {
        Self::new(
            format!("{:?} is not a valid key", key.as_str()),
            "check that only Holdfast writes to this bucket",
        )
    }

    fn unreadable_upload(file: &Path, error: &std::io::Error) -> Self {
        Self::new(
            format!("cannot read {} to store it: {error}", file.display()),
            "check that the file exists and is readable",
        )
    }
}

/// Whether text means the same as a path and in a URL, and stays below the root in both.
fn is_plain_key(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control())
        && text.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
}
