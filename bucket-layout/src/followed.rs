//! Large records that change seldom, and that many readers follow.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use crate::envelope::HEADER_BYTES;
use crate::keys::Key;
use crate::store::{Object, Version};
use crate::{Bucket, BucketError, Flaw, Record};

/// The serial of such a record's next write. Readers take only a higher one than they hold. The time
/// is a floor, so that they do take the first write after a bucket is restored from a backup.
pub fn next_serial(last: u64, now: Timestamp) -> u64 {
    last.saturating_add(1).max(now.as_millisecond().try_into().unwrap_or(0))
}

/// The last sound version of one record. A look reads only its checksum, unless that has changed.
#[derive(Debug)]
pub struct Followed<T> {
    key: Key,
    held: Option<(Arc<T>, Version, Bytes)>,
}

impl<T: Record> Followed<T> {
    /// Reads nothing yet.
    pub fn new(key: Key) -> Self {
        Self { key, held: None }
    }

    /// The record, with the version that a compare-and-swap of it must name.
    pub fn held(&self) -> Option<(&Arc<T>, &Version)> {
        self.held.as_ref().map(|(record, version, _)| (record, version))
    }

    /// Returns whether there is news. A record that has gone is an error, and stays held.
    pub async fn look(&mut self, bucket: &Bucket) -> Result<bool, BucketError> {
        if let Some((.., header)) = &self.held
            && bucket.range(&self.key, 0..HEADER_BYTES as u64).await? == header
        {
            return Ok(false);
        }
        let Some(Object { bytes, version }) = bucket.get(&self.key, T::MAX_BYTES).await? else {
            return self.held.as_ref().map_or(Ok(false), |_| Err(Flaw::Missing.at(&self.key)));
        };
        let record = T::decode(&bytes).map_err(|flaw| flaw.at(&self.key))?;
        self.held = Some((record.into(), version, Bytes::copy_from_slice(&bytes[..HEADER_BYTES])));
        Ok(true)
    }
}
