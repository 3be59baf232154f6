//! A bucket in a folder: one plain file an object, shared by any number of processes.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rustix::fs::{Mode, OFlags};
use tokio::sync::Notify;

use super::folder_watch::Watches;
use super::folder_write::{self, Draft, STAGING};
use super::{Listed, Object, Pace, Store, StoreError, Trouble, Version, When, is_plain_key};
use crate::keys::Key;

/// File events make polling a fallback, and a write costs only its fsync.
const PACE: Pace = Pace {
    poll: Duration::from_millis(500),
    rewrite: Duration::from_millis(20),
    coalesce: Duration::from_millis(200),
};

pub(super) struct FolderStore {
    /// As the user wrote it.
    name: PathBuf,
    root: Arc<Path>,
    /// Started on first use. `None` where the system has no watcher to give.
    watches: OnceLock<Option<Watches>>,
}

impl FolderStore {
    pub(super) fn open(name: &Path) -> Result<Self, StoreError> {
        let root = std::path::absolute(name).map_err(|error| {
            Trouble::new(error.to_string(), "give --bucket an absolute path").at(&name.display())
        })?;
        Ok(Self { name: name.to_owned(), root: root.into(), watches: OnceLock::new() })
    }

    fn path(&self, key: &Key) -> Result<PathBuf, StoreError> {
        if is_plain_key(key.as_str()) && !Path::new(key.as_str()).starts_with(STAGING) {
            Ok(self.root.join(key.as_str()))
        } else {
            Err(Trouble::bad_key(key).at(self))
        }
    }

    /// Does `work` with the root and a key's path, off the async threads.
    async fn on_disk<T: Send + 'static>(
        &self,
        key: &Key,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.on_path(self.path(key)?, work).await
    }

    async fn on_path<T: Send + 'static>(
        &self,
        path: PathBuf,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let root = self.root.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = work(&root, &path);
            // Checked last, so that a root that vanishes meanwhile cannot read as a missing key.
            check_root(&root)?;
            outcome.map_err(|error| explain(&path, &error))
        })
        .await
        .unwrap_or_else(|error| Err(Trouble::new(error.to_string(), "try again")))
        .map_err(|trouble| trouble.at(self))
    }
}

#[async_trait]
impl Store for FolderStore {
    async fn get(&self, key: &Key, max_bytes: u64) -> Result<Option<Object>, StoreError> {
        let name = key.clone();
        self.on_disk(key, move |_, path| {
            let Some((file, bytes)) = open_object(path)? else { return Ok(Ok(None)) };
            if bytes > max_bytes {
                return Ok(Err(StoreError::TooLarge { key: name, bytes, max_bytes }));
            }
            let bytes = read_up_to(file, bytes)?;
            Ok(Ok(Some(Object { version: version(blake3::hash(&bytes)), bytes })))
        })
        .await?
    }

    async fn get_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        self.on_disk(key, move |_, path| {
            let Some((mut file, size)) = open_object(path)? else { return Ok(None) };
            file.seek(SeekFrom::Start(range.start.min(size)))?;
            read_up_to(file, range.end.min(size).saturating_sub(range.start)).map(Some)
        })
        .await
    }

    async fn put(&self, key: &Key, bytes: Bytes, when: When) -> Result<Version, StoreError> {
        let written = self.on_disk(key, move |root, path| {
            // Only the check inside `commit` counts. This one spares a doomed write its fsync.
            if !holds(&when, path)? {
                return Ok(None);
            }
            let draft = Draft::write(root, |file| file.write_all(&bytes))?;
            let committed = draft.commit(path, || holds(&when, path))?;
            Ok(committed.then(|| version(blake3::hash(&bytes))))
        });
        written.await?.ok_or_else(|| StoreError::Conflict { key: key.clone() })
    }

    async fn put_file(&self, key: &Key, file: &Path) -> Result<(), StoreError> {
        let source = tokio::fs::File::open(file).await;
        let source = source.map_err(|error| Trouble::unreadable_upload(file, &error).at(self))?;
        let mut source = source.into_std().await;
        self.on_disk(key, move |root, path| {
            let draft = Draft::write(root, |file| io::copy(&mut source, file).map(drop))?;
            draft.commit(path, || Ok(true)).map(drop)
        })
        .await
    }

    async fn list(&self, prefix: &Key) -> Result<Vec<Listed>, StoreError> {
        let everything = prefix.as_str().is_empty();
        let top = if everything { self.root.to_path_buf() } else { self.path(prefix)? };
        self.on_path(top, list_below).await
    }

    async fn folders(&self, prefix: &Key) -> Result<BTreeSet<String>, StoreError> {
        self.on_path(self.path(prefix)?, |_, top| {
            let entries = if_present(fs::read_dir(top))?.into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.path().is_dir());
            Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
        })
        .await
    }

    async fn delete(&self, key: &Key) -> Result<(), StoreError> {
        self.on_disk(key, folder_write::delete).await
    }

    fn pace(&self) -> Pace {
        PACE
    }

    fn watch(&self, prefix: &Key, hint: &Arc<Notify>) {
        if let (Ok(folder), Some(watches)) =
            (self.path(prefix), self.watches.get_or_init(Watches::start))
        {
            watches.add(folder, hint);
        }
    }
}

impl fmt::Display for FolderStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.display().fmt(f)
    }
}

fn version(hash: blake3::Hash) -> Version {
    Version { etag: Some(hash.to_string()), generation: None }
}

fn holds(when: &When, path: &Path) -> io::Result<bool> {
    match when {
        When::Always => Ok(true),
        When::Absent => Ok(open_object(path)?.is_none()),
        When::Unchanged(expected) => {
            let Some((file, _)) = open_object(path)? else { return Ok(false) };
            Ok(version(blake3::Hasher::new().update_reader(file)?.finalize()) == *expected)
        }
    }
}

/// Opens a regular file, with its size. Nothing else is an object.
fn open_object(path: &Path) -> io::Result<Option<(File, u64)>> {
    // Without NONBLOCK, a stray named pipe would hold the thread for ever.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
    let Some(file) = if_present(opened)?.map(File::from) else { return Ok(None) };
    let metadata = file.metadata()?;
    Ok(metadata.is_file().then_some((file, metadata.len())))
}

fn read_up_to(file: File, length: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(length).unwrap_or(usize::MAX))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn list_below(root: &Path, top: &Path) -> io::Result<Vec<Listed>> {
    let mut listing = Vec::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
            let Some(entry) = if_present(entry)? else { break };
            let path = entry.path();
            let key = path.strip_prefix(root).ok().and_then(Path::to_str);
            let Some(key) = key.filter(|&key| is_plain_key(key) && key != STAGING) else {
                continue;
            };
            match if_present(entry.metadata())? {
                Some(metadata) if metadata.is_dir() => folders.push(path),
                Some(metadata) if metadata.is_file() => {
                    listing.push(Listed { key: Key::new(key), change_tag: change_tag(&metadata) });
                }
                _ => {}
            }
        }
    }
    listing.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    // Some file systems show a name twice if it is replaced during the scan.
    listing.dedup_by(|a, b| a.key == b.key);
    Ok(listing)
}

/// Every [`Draft`] has a modification time of its own, so a listing need not read any content.
fn change_tag(file: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}.{:x}", file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

/// Turns "there is nothing at this path" into `None`.
pub(super) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn check_root(root: &Path) -> Result<(), Trouble> {
    let cause = match fs::metadata(root) {
        Ok(metadata) if metadata.is_dir() => return Ok(()),
        Ok(_) => "it is a file, not a folder".to_owned(),
        Err(error) if error.kind() == ErrorKind::NotFound => "the folder does not exist".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Trouble::new(
        cause,
        "check --bucket, HOLDFAST_BUCKET or the fleet file, and that its disk is mounted",
    ))
}

fn explain(path: &Path, error: &io::Error) -> Trouble {
    let help = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on its disk",
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "check that this user may read and write the whole folder"
        }
        _ => "check the folder's disk, and that only Holdfast writes there",
    };
    Trouble::new(format!("{}: {error}", path.display()), help)
}
