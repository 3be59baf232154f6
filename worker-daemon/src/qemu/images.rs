//! The blobs of templates on a worker's disk, each fetched once and named by its content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, Weak};
use std::{fs, io};

use bucket_layout::keys::Key;
use bucket_layout::template::Blob;
use bucket_layout::{Bucket, BucketError, Digest, Flaw};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

/// A few of these at once fill a fast link, in little memory.
const RANGE_BYTES: u64 = 8 << 20;
const CONCURRENT_RANGES: usize = 4;

const PARTIAL: &str = "partial";

pub(super) struct Images {
    folder: PathBuf,
    turns: std::sync::Mutex<BTreeMap<Digest, Weak<Mutex<()>>>>,
}

#[derive(Debug, thiserror::Error)]
enum DownloadError {
    #[error("{}", .0.cause())]
    Bucket(#[from] BucketError),
    #[error("cannot store it: {0}")]
    Disk(#[from] io::Error),
}

impl Images {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        let _ = fs::remove_dir_all(folder.join(PARTIAL));
        fs::create_dir_all(folder.join(PARTIAL))?;
        Ok(Self { folder, turns: Default::default() })
    }

    pub(super) fn path(&self, blob: Blob) -> PathBuf {
        self.folder.join(blob.digest.to_string())
    }

    pub(super) fn has(&self, blob: Blob) -> bool {
        self.path(blob).metadata().is_ok_and(|file| file.len() == blob.bytes)
    }

    pub(super) async fn fetch(&self, bucket: &Bucket, key: &Key, blob: Blob) -> Result<(), String> {
        let _turn = self.turn(blob.digest).lock_owned().await;
        if self.has(blob) {
            return Ok(());
        }
        let partial = self.folder.join(PARTIAL).join(blob.digest.to_string());
        let downloaded = self.download(bucket, key, blob, &partial).await;
        let _ = fs::remove_file(&partial);
        downloaded.map_err(|error| error.to_string())
    }

    async fn download(
        &self,
        bucket: &Bucket,
        key: &Key,
        blob: Blob,
        partial: &Path,
    ) -> Result<(), DownloadError> {
        fs::create_dir_all(self.folder.join(PARTIAL))?;
        let mut file = tokio::fs::File::create(partial).await?;
        let mut hasher = blake3::Hasher::new();
        let starts = stream::iter((0..blob.bytes).step_by(RANGE_BYTES as usize));
        let reads = starts.map(|start| {
            bucket.range(key, start..blob.bytes.min(start.saturating_add(RANGE_BYTES)))
        });
        let mut ranges = reads.buffered(CONCURRENT_RANGES).boxed();
        while let Some(bytes) = ranges.try_next().await?.filter(|bytes| !bytes.is_empty()) {
            hasher.update(&bytes);
            file.write_all(&bytes).await?;
        }
        if Digest::from(hasher.finalize()) != blob.digest || hasher.count() != blob.bytes {
            return Err(Flaw::Checksum.at(key).into());
        }
        file.flush().await?;
        file.sync_data().await?;
        Ok(fs::rename(partial, self.path(blob))?)
    }

    /// The lock that everyone who wants one blob waits for.
    fn turn(&self, digest: Digest) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(digest, Arc::downgrade(&turn));
        turn
    }
}
