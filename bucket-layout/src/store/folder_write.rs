//! Atomic, durable and conditional writes to a folder, in which no writer waits for another.
//!
//! A lock would let one frozen process stop all others. So a writer fences its rivals instead:
//!
//! 1. It writes and syncs a *draft* in the staging folder, as `ID`.
//! 2. It *claims* the key, by renaming the draft to `HASH_OF_KEY.ID`.
//! 3. It revokes every other claim on that key, by renaming it back.
//! 4. It checks its condition.
//! 5. It renames its claim to the key. If the claim is gone, it starts again at 2.
//!
//! No write can land between another's check and its successful rename: of two claims that exist
//! together, the later one's step 3 removes the earlier.
//!
//! A writer holds a `flock` on its draft only to show that it lives. Step 3 deletes unlocked drafts.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::folder::if_present;

/// Directly below the root, so on the same file system as every object.
pub(super) const STAGING: &str = ".staging";

/// A claim lasts microseconds, so even dozens of writers of one key need only a few tries each.
const MAX_TRIES: u64 = 200;

/// Random letters and digits: enough that no two drafts ever share a name.
const ID_LENGTH: usize = 20;

/// An object's next content, on disk but not yet visible. Dropping it deletes it.
pub(super) struct Draft<'a> {
    root: &'a Path,
    file: NamedTempFile,
}

impl<'a> Draft<'a> {
    pub(super) fn write(
        root: &'a Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut file = create_locked(&root.join(STAGING))?;
        fill(file.as_file_mut())?;
        // The kernel's own stamps move only every few milliseconds, and inodes are reused at once.
        // This one only tells writes apart: nothing reads it as a time.
        file.as_file().set_modified(SystemTime::now())?;
        file.as_file().sync_all()?;
        Ok(Self { root, file })
    }

    /// Becomes the file at `target` if `condition` holds at that instant, and says whether it did.
    pub(super) fn commit(
        self,
        target: &Path,
        mut condition: impl FnMut() -> io::Result<bool>,
    ) -> io::Result<bool> {
        let key = target.strip_prefix(self.root).map_err(io::Error::other)?;
        let key_hash = blake3::hash(key.as_os_str().as_bytes()).to_string();
        let draft = self.file.path();
        let id = draft.file_name().unwrap_or_default();
        let claim = draft.with_file_name(&key_hash).with_extension(id);
        let mut jitter = blake3::Hasher::new().update(id.as_bytes()).finalize_xof();

        for tries in 0..MAX_TRIES {
            fs::rename(draft, &claim)?;
            let outcome = self.try_commit(&claim, &key_hash, target, &mut condition);
            if matches!(outcome, Ok(Some(true))) {
                return sync_parent(target).map(|()| true);
            }
            if_present(fs::rename(&claim, draft))?;
            if let Some(committed) = outcome? {
                return Ok(committed);
            }
            let mut microseconds = [0];
            jitter.fill(&mut microseconds);
            std::thread::sleep(Duration::from_micros(tries * u64::from(microseconds[0])));
        }
        Err(io::Error::other("too many processes are writing it at once"))
    }

    /// Steps 3 to 5. `None` asks for another try.
    fn try_commit(
        &self,
        claim: &Path,
        key_hash: &str,
        target: &Path,
        condition: &mut impl FnMut() -> io::Result<bool>,
    ) -> io::Result<Option<bool>> {
        let staging = self.root.join(STAGING);
        for entry in fs::read_dir(&staging)? {
            let other = entry?.path();
            if other == claim || remove_if_abandoned(&other) {
                continue;
            }
            if let Some(id) = other.extension()
                && other.file_stem().is_some_and(|stem| stem == key_hash)
            {
                if_present(fs::rename(&other, staging.join(id)))?;
            }
        }
        if !condition()? {
            return Ok(Some(false));
        }
        match make_parents(self.root, target).and_then(|()| fs::rename(claim, target)) {
            Ok(()) => Ok(Some(true)),
            // The claim was revoked, or a delete removed a folder on the way while it was empty.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Deletes an object, and the folders that this leaves empty.
pub(super) fn delete(root: &Path, target: &Path) -> io::Result<()> {
    if target.is_dir() || if_present(fs::remove_file(target))?.is_none() {
        return Ok(());
    }
    let emptied = parents(root, target).take_while(|folder| fs::remove_dir(folder).is_ok());
    sync_parent(emptied.last().unwrap_or(target))
}

fn create_locked(staging: &Path) -> io::Result<NamedTempFile> {
    make_folder(staging)?;
    let mut builder = tempfile::Builder::new();
    // As for any new file, the umask decides who may read it.
    builder.prefix("").rand_bytes(ID_LENGTH).permissions(Permissions::from_mode(0o666));
    for _ in 0..MAX_TRIES {
        let file = builder.tempfile_in(staging)?;
        // Until it is locked it looks abandoned, and another writer may be deleting it.
        match file.as_file().try_lock() {
            Ok(()) if file.as_file().metadata()?.nlink() > 0 => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("its temporary files keep being deleted"))
}

fn remove_if_abandoned(draft: &Path) -> bool {
    let opened = File::options().read(true).write(true).open(draft);
    opened.is_ok_and(|file| file.try_lock().is_ok() && fs::remove_file(draft).is_ok())
}

/// The folders between an object and the root, innermost first.
fn parents<'a>(root: &'a Path, target: &'a Path) -> impl Iterator<Item = &'a Path> {
    target.ancestors().skip(1).take_while(move |&folder| folder != root)
}

/// Unlike `create_dir_all`, this never brings back a root that has gone.
fn make_parents(root: &Path, target: &Path) -> io::Result<()> {
    let missing: Vec<_> = parents(root, target).take_while(|folder| !folder.exists()).collect();
    missing.into_iter().rev().try_for_each(make_folder)
}

fn make_folder(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Ok(()) => sync_parent(folder),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if_present(File::open(parent))?.map_or(Ok(()), |folder| folder.sync_all())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn draft<'a>(root: &'a Path, text: &str) -> Draft<'a> {
        Draft::write(root, |file| file.write_all(text.as_bytes())).unwrap()
    }

    #[test]
    fn a_writer_frozen_after_its_check_blocks_nobody_and_overwrites_nothing() {
        let root = tempfile::tempdir().unwrap();
        let (root, head) = (root.path(), root.path().join("head"));

        let frozen = draft(root, "frozen").commit(&head, || {
            let absent = !head.exists();
            if absent {
                assert!(draft(root, "rival").commit(&head, || Ok(!head.exists()))?);
            }
            Ok(absent)
        });

        assert!(!frozen.unwrap());
        assert_eq!(fs::read_to_string(&head).unwrap(), "rival");
        assert_eq!(fs::read_dir(root.join(STAGING)).unwrap().count(), 0);
    }

    #[test]
    fn a_write_clears_away_dead_drafts_and_spares_live_ones() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let slow = draft(root, "slow");
        for left_by_a_crash in ["draft", "claim.draft"] {
            fs::write(root.join(STAGING).join(left_by_a_crash), "half").unwrap();
        }

        assert!(draft(root, "quick").commit(&root.join("a"), || Ok(true)).unwrap());

        assert_eq!(fs::read_dir(root.join(STAGING)).unwrap().count(), 1);
        assert!(slow.commit(&root.join("b"), || Ok(true)).unwrap());
    }
}
