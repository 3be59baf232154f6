//! The snapshots of servers: on disk up to a limit, and in memory only while a clone runs.
//!
//! A clone cannot map the file itself, which its QEMU would open for writing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

use futures::future::{self, Either};

use crate::Key;
use crate::cipher::{Decrypting, Encrypting};
use crate::snapshot::{Snapshot, blank_memory};
use crate::snapshot_cache::evict;

/// Which snapshot, and what it is encrypted under.
#[derive(Clone)]
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) key: Option<Key>,
}

pub(crate) struct ServerSnapshots {
    folder: PathBuf,
    scratch: PathBuf,
    in_use: Mutex<BTreeMap<String, Weak<Snapshot>>>,
}

impl ServerSnapshots {
    pub(crate) fn new(folder: PathBuf, scratch: PathBuf) -> Self {
        Self { folder, scratch, in_use: Mutex::default() }
    }

    pub(crate) fn has(&self, Label { name, .. }: &Label) -> bool {
        self.in_use().contains_key(name) || self.folder.join(name).exists()
    }

    /// A snapshot's RAM at once, so that a QEMU can start meanwhile, and then the whole of it.
    pub(crate) fn get(
        &self,
        label: &Label,
        memory_mib: u32,
    ) -> Option<(File, impl Future<Output = io::Result<Arc<Snapshot>>>)> {
        let file = File::open(self.folder.join(&label.name));
        // The disk evicts by this time.
        let _ = file.as_ref().map(|file| file.set_modified(SystemTime::now()));
        if let Some(snapshot) = self.in_use().get(&label.name).and_then(Weak::upgrade) {
            return Some((snapshot.memory.try_clone().ok()?, Either::Left(future::ok(snapshot))));
        }
        let (file, key, scratch) = (file.ok()?, label.key.clone(), self.scratch.clone());
        let memory = blank_memory(u64::from(memory_mib) << 20).ok()?;
        let shared = memory.try_clone().ok()?;
        let load = move || Snapshot::load(Decrypting::new(file, key.as_ref())?, memory, &scratch);
        let loading = tokio::task::spawn_blocking(load);
        Some((shared, Either::Right(async { Ok(self.note(label, loading.await??)) })))
    }

    /// It can be had at once. Nobody need wait for the disk, which is then trimmed to `max_bytes`.
    pub(crate) fn put(&self, label: Label, snapshot: Snapshot, max_bytes: u64) {
        let snapshot = self.note(&label, snapshot);
        let (folder, scratch) = (self.folder.clone(), self.scratch.clone());
        let save = move || -> io::Result<()> {
            let partial = tempfile::NamedTempFile::new_in(scratch)?;
            let mut out =
                Encrypting::new(io::BufWriter::new(partial.as_file()), label.key.as_ref())?;
            snapshot.save(&mut out)?;
            out.finish()?.into_inner()?;
            partial.persist(folder.join(label.name))?;
            evict(&folder, max_bytes)
        };
        tokio::task::spawn_blocking(|| {
            save().inspect_err(|error| tracing::warn!("cannot keep a service's snapshot: {error}"))
        });
    }

    pub(crate) fn discard(&self, Label { name, .. }: &Label) {
        self.in_use().remove(name);
        let _ = fs::remove_file(self.folder.join(name));
    }

    fn note(&self, label: &Label, snapshot: Snapshot) -> Arc<Snapshot> {
        let snapshot = Arc::new(snapshot);
        self.in_use().insert(label.name.clone(), Arc::downgrade(&snapshot));
        snapshot
    }

    fn in_use(&self) -> MutexGuard<'_, BTreeMap<String, Weak<Snapshot>>> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, snapshot| snapshot.strong_count() > 0);
        in_use
    }
}
