//! Snapshots by key: the latest in memory, more on disk, and one boot however many ask at once.
//!
//! Eviction harms no running clone, which holds the snapshot's memory open itself.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::RunError;
use crate::disks::{self, Layer, in_background};
use crate::snapshot::{Snapshot, blank_memory};
use crate::turns::Turns;

/// Each holds about 100 MiB of the host's RAM, and another loads from disk in a fraction of a boot.
const MAX_IN_MEMORY: usize = 8;

/// Room for dozens of templates and sizes. The newest is kept whatever its size.
const MAX_DISK_BYTES: u64 = 4 << 30;

/// The tasks of a broken template fail at once for this long, instead of each booting it again.
const REMEMBER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Clone)]
enum Entry {
    Ready(Arc<Snapshot>),
    Broken { error: RunError, since: Instant },
}

pub(crate) struct SnapshotCache {
    folder: PathBuf,
    scratch: PathBuf,
    turns: Turns,
    /// The most recently used first.
    recent: Mutex<VecDeque<(String, Entry)>>,
}

impl SnapshotCache {
    pub(crate) fn new(folder: PathBuf, scratch: PathBuf) -> Self {
        Self { folder, scratch, turns: Turns::default(), recent: Mutex::default() }
    }

    /// The snapshot for `key`. `make` is awaited only if there is none.
    pub(crate) async fn get(
        &self,
        key: &str,
        make: impl Future<Output = Result<Snapshot, RunError>>,
    ) -> Result<Arc<Snapshot>, RunError> {
        let _turn = self.turns.take(key).await;
        let entry = match self.take_recent(key) {
            Some(entry) => entry,
            None => match self.load_or_make(key, make).await {
                Ok(snapshot) => Entry::Ready(snapshot),
                Err(error @ (RunError::Template(_) | RunError::Warm(_))) => {
                    Entry::Broken { error, since: Instant::now() }
                }
                Err(error) => return Err(error),
            },
        };
        let mut recent = self.recent();
        recent.push_front((key.to_owned(), entry.clone()));
        recent.truncate(MAX_IN_MEMORY);
        drop(recent);
        // The disk evicts by this time. Failing to set it costs at worst a boot.
        let _ = File::open(self.folder.join(key)).and_then(|f| f.set_modified(SystemTime::now()));
        match entry {
            Entry::Ready(snapshot) => Ok(snapshot),
            Entry::Broken { error, .. } => Err(error),
        }
    }

    /// An image's layers as one. It is kept among the snapshots, and goes as they do.
    pub(crate) async fn joined(
        &self,
        digest: &str,
        layers: Vec<Layer>,
    ) -> Result<Vec<Layer>, RunError> {
        if layers.len() <= 1 {
            return Ok(layers);
        }
        let key = format!("layers-{}", blake3::hash(digest.as_bytes()));
        let _turn = self.turns.take(&key).await;
        let (path, folder, scratch) =
            (self.folder.join(&key), self.folder.clone(), self.scratch.clone());
        let joined = in_background(move || {
            let bytes = layers.iter().map(|layer| layer.bytes).sum();
            if !path.metadata().is_ok_and(|found| found.len() == bytes) {
                let partial = tempfile::NamedTempFile::new_in(scratch)?;
                disks::join(layers, partial.as_file())?;
                partial.as_file().sync_data()?;
                partial.persist(&path)?;
            }
            let file = File::open(path)?;
            file.set_modified(SystemTime::now())?;
            let _ = evict(&folder, MAX_DISK_BYTES);
            Ok(vec![Layer { file, bytes }])
        });
        joined.await.map_err(RunError::host("join the image's layers"))
    }

    /// Forgets a snapshot that QEMU refused.
    pub(crate) fn discard(&self, key: &str) {
        self.take_recent(key);
        let _ = fs::remove_file(self.folder.join(key));
    }

    async fn load_or_make(
        &self,
        key: &str,
        make: impl Future<Output = Result<Snapshot, RunError>>,
    ) -> Result<Arc<Snapshot>, RunError> {
        let path = self.folder.join(key);
        if let Ok(file) = File::open(&path) {
            let scratch = self.scratch.clone();
            match in_background(move || Snapshot::load(&file, blank_memory(0)?, &scratch)).await {
                Ok(snapshot) => return Ok(Arc::new(snapshot)),
                Err(error) => tracing::warn!("replacing the snapshot {}: {error}", path.display()),
            }
        }
        let snapshot = Arc::new(make.await?);
        let (saved, folder, scratch) =
            (snapshot.clone(), self.folder.clone(), self.scratch.clone());
        let saving = in_background(move || {
            let partial = tempfile::NamedTempFile::new_in(scratch)?;
            saved.save(partial.as_file())?;
            partial.persist(path)?;
            evict(&folder, MAX_DISK_BYTES)
        });
        if let Err(error) = saving.await {
            tracing::warn!("cannot keep a snapshot in {}: {error}", self.folder.display());
        }
        Ok(snapshot)
    }

    fn take_recent(&self, key: &str) -> Option<Entry> {
        let mut recent = self.recent();
        let position = recent.iter().position(|(candidate, _)| candidate == key)?;
        match recent.remove(position)?.1 {
            Entry::Broken { since, .. } if since.elapsed() > REMEMBER_FAILURE => None,
            entry => Some(entry),
        }
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<(String, Entry)>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes the least recently used files until the rest fit.
pub(crate) fn evict(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Ok(metadata) = path.metadata() {
            files.push((Reverse(metadata.modified()?), metadata.len(), path));
        }
    }
    files.sort();
    let mut total = 0;
    for (rank, (_, length, path)) in files.into_iter().enumerate() {
        total += length;
        if rank > 0 && total > max_bytes {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use futures::future::join_all;

    use super::*;

    fn cache(dir: &Path) -> SnapshotCache {
        SnapshotCache::new(dir.to_owned(), dir.to_owned())
    }

    async fn boot(count: &AtomicU32, works: bool) -> Result<Snapshot, RunError> {
        count.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
        if works { Ok(Snapshot::holding("warm")) } else { Err(RunError::Template("no".into())) }
    }

    #[tokio::test]
    async fn a_crowd_causes_one_boot_whether_or_not_it_works() {
        for works in [true, false] {
            let (dir, boots) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
            let cache = cache(dir.path());
            let results = join_all((0..10).map(|_| cache.get("key", boot(&boots, works)))).await;
            assert!(results.iter().all(|result| result.is_ok() == works));
            assert_eq!(boots.load(Relaxed), 1);
        }
    }

    #[tokio::test]
    async fn a_snapshot_survives_a_restart_unless_it_is_damaged() {
        let (dir, boots) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        cache(dir.path()).get("key", boot(&boots, true)).await.unwrap();
        cache(dir.path()).get("key", boot(&boots, true)).await.unwrap();
        assert_eq!(boots.load(Relaxed), 1);

        fs::write(dir.path().join("key"), [7; 100]).unwrap();
        cache(dir.path()).get("key", boot(&boots, true)).await.unwrap();
        assert_eq!(boots.load(Relaxed), 2);
    }

    #[test]
    fn the_least_recently_used_go_first_and_the_newest_stays() {
        let dir = tempfile::tempdir().unwrap();
        for (second, name) in [(3, "new"), (1, "old"), (2, "middle")] {
            let file = File::create(dir.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        let left = || ["old", "middle", "new"].map(|name| dir.path().join(name).exists());
        evict(dir.path(), 25).unwrap();
        assert_eq!(left(), [false, true, true]);
        evict(dir.path(), 5).unwrap();
        assert_eq!(left(), [false, false, true]);
    }
}
