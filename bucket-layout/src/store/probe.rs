//! Proof that a store honours conditional writes. Some accept the headers and ignore them.

use std::fmt;

use bytes::Bytes;

use super::{Store, StoreError, Trouble, Version, When};
use crate::keys::Key;

/// Well above the few words that a probe writes.
const MAX_PROBE_BYTES: u64 = 1024;

/// A kind of conditional write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// [`When::Absent`].
    CreateIfAbsent,
    /// [`When::Unchanged`].
    CompareAndSwap,
}

/// Why a store did not pass the probe.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    /// The probe could not finish, so nothing is known. Try again with another key.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store made a write that it had to refuse.
    #[error(
        "the bucket {bucket} ignores conditional writes: {condition}, so two planners could \
         overwrite each other\nhelp: use a store that honours If-None-Match and If-Match, such as \
         S3, R2, GCS, Azure Blob, MinIO or a folder"
    )]
    IgnoresConditions {
        /// The bucket, as the user named it.
        bucket: String,
        /// The first condition that it ignored.
        condition: Condition,
    },
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CreateIfAbsent => "a create-if-absent replaced an existing object",
            Self::CompareAndSwap => "a compare-and-swap succeeded with a stale version",
        })
    }
}

/// Tries each condition where it holds and where it does not, then deletes `key`, which must be new.
pub async fn probe(store: &dyn Store, key: &Key) -> Result<(), ProbeError> {
    let once = async || {
        let verdict = Probe { store, key }.run().await;
        let deleted = store.delete(key).await;
        verdict.and(deleted.map_err(ProbeError::from))
    };
    match once().await {
        // A refusal ends a daemon, and a bucket that was restored just then looks the same.
        Err(ProbeError::IgnoresConditions { .. }) => once().await,
        verdict => verdict,
    }
}

struct Probe<'a> {
    store: &'a dyn Store,
    key: &'a Key,
}

impl Probe<'_> {
    async fn run(&self) -> Result<(), ProbeError> {
        let first = self.must_accept("created", When::Absent).await?;
        self.must_refuse("created again", When::Absent, Condition::CreateIfAbsent).await?;
        let unchanged = When::Unchanged(first);
        self.must_accept("swapped", unchanged.clone()).await?;
        self.must_refuse("swapped again", unchanged, Condition::CompareAndSwap).await
    }

    async fn must_accept(&self, text: &'static str, when: When) -> Result<Version, StoreError> {
        self.write(text, when).await?.ok_or_else(|| {
            let help = "try again; if it persists, this store cannot hold a Holdfast bucket";
            Trouble::new("it refused a write whose condition held", help).at(self.store)
        })
    }

    async fn must_refuse(
        &self,
        text: &'static str,
        when: When,
        condition: Condition,
    ) -> Result<(), ProbeError> {
        match self.write(text, when).await? {
            None => Ok(()),
            Some(_) => {
                Err(ProbeError::IgnoresConditions { bucket: self.store.to_string(), condition })
            }
        }
    }

    /// The new version, if the write took effect.
    async fn write(&self, text: &'static str, when: When) -> Result<Option<Version>, StoreError> {
        let written = match self.store.put(self.key, Bytes::from(text), when).await {
            Ok(version) => Some(version),
            // After a lost reply, the client's retry conflicts with its own first try.
            Err(StoreError::Conflict { .. }) => {
                let found = self.store.get(self.key, MAX_PROBE_BYTES).await?;
                found.filter(|object| object.bytes == text).map(|object| object.version)
            }
            Err(error) => return Err(error),
        };
        tokio::time::sleep(self.store.pace().rewrite).await;
        Ok(written)
    }
}
