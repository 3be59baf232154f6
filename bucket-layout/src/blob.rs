//! Objects of any size that are known by their content, and so are checked as they are read.

use std::fs::File;
use std::io;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::keys::Key;
use crate::{Bucket, BucketError, Digest, Flaw};

/// A few of these at once fill a fast link, in little memory.
const RANGE_BYTES: u64 = 4 << 20;
const CONCURRENT_RANGES: usize = 3;

/// An immutable object, known by its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    /// The hash of its bytes.
    pub digest: Digest,
    /// Its size.
    pub bytes: u64,
}

impl Blob {
    /// Of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), bytes: bytes.len() as u64 }
    }

    /// Of a file, which is read to its end.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Ok(Self::hashed_by(blake3::Hasher::new().update_reader(File::open(path)?)?))
    }

    pub(crate) fn hashed_by(hasher: &blake3::Hasher) -> Self {
        Self { digest: hasher.finalize().into(), bytes: hasher.count() }
    }
}

/// Why a blob did not arrive.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    /// It could not be read, or is not what it should be.
    #[error("{}", .0.cause())]
    Bucket(#[from] BucketError),
    /// It could not be written.
    #[error("cannot store it: {0}")]
    Disk(#[from] io::Error),
}

impl Bucket {
    /// Copies a blob to `out`, in bounded memory. What was written counts only if this succeeds.
    pub async fn download(
        &self,
        key: &Key,
        blob: Blob,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), DownloadError> {
        let mut hasher = blake3::Hasher::new();
        let starts = stream::iter((0..blob.bytes).step_by(RANGE_BYTES as usize));
        let reads = starts
            .map(|start| self.range(key, start..blob.bytes.min(start.saturating_add(RANGE_BYTES))));
        let mut ranges = reads.buffered(CONCURRENT_RANGES).boxed();
        while let Some(bytes) = ranges.try_next().await?.filter(|bytes| !bytes.is_empty()) {
            hasher.update(&bytes);
            out.write_all(&bytes).await?;
        }
        if Blob::hashed_by(&hasher) != blob {
            return Err(Flaw::Checksum.at(key).into());
        }
        Ok(out.flush().await?)
    }
}
