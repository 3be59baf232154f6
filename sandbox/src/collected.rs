//! The files that a guest brings back. It writes a tar straight to a file of the host's, as a disk.
//!
//! The guest may be anyone's by then. So the file's size bounds what it can store, and its tar is
//! handed on only if it is whole, a reader can take it in bounded memory, and no name leads upward.
//! Links may point anywhere: whoever unpacks it must not follow them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use guest_agent::protocol::{Collected, MAX_COLLECTED_FILES};
use tar::EntryType;

use crate::disks::in_background;

/// Outputs may fill the task's disk, or this much if that is less: they can be the image's files.
const MIN_ALLOWED_BYTES: u64 = 8 << 30;

/// `PATH_MAX`, grown threefold by masking at worst.
const MAX_NAME_BYTES: u64 = 12 << 10;

const BLOCK_BYTES: u64 = 512;

/// The most that a task with such a disk may bring back.
pub(crate) fn max_bytes(disk_mib: u32) -> u64 {
    (u64::from(disk_mib) << 20).max(MIN_ALLOWED_BYTES)
}

pub(crate) fn create_disk(path: &Path, bytes: u64) -> io::Result<File> {
    let disk = File::options().read(true).write(true).create_new(true).open(path)?;
    disk.set_len(bytes)?;
    Ok(disk)
}

/// Tells whether a guest is still at work on its disk for outputs.
pub(crate) struct Activity {
    path: PathBuf,
    last_write: Option<SystemTime>,
}

impl Activity {
    pub(crate) fn of(path: PathBuf) -> Self {
        let mut this = Self { path, last_write: None };
        this.has_moved();
        this
    }

    /// Whether the disk was written since the last call.
    pub(crate) fn has_moved(&mut self) -> bool {
        let written = self.path.metadata().and_then(|disk| disk.modified()).ok();
        std::mem::replace(&mut self.last_write, written) != written
    }
}

/// Turns the disk at `path` into the tar that the guest claims, and returns that and the trouble.
/// Its QEMU must have ended. A second call gives the same.
pub(crate) async fn accept(path: PathBuf, claim: Collected) -> (Option<PathBuf>, Option<String>) {
    if claim.bytes == 0 {
        let _ = fs::remove_file(path);
        return (None, claim.trouble);
    }
    let tar = path.clone();
    match in_background(move || cut_and_check(&tar, claim.bytes)).await {
        Ok(()) => (Some(path), claim.trouble),
        Err(error) => {
            let cause = crate::exit::printable(&error.to_string());
            (None, Some(format!("the files that the guest handed back are unusable: {cause}")))
        }
    }
}

fn cut_and_check(path: &Path, bytes: u64) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    ensure(bytes <= file.metadata()?.len(), "it claims more than its disk holds")?;
    file.set_len(bytes)?;

    let mut tar = tar::Archive::new(&file);
    let (mut long_name, mut has_long_link, mut count, mut end) = (None, false, 0, 0);
    for entry in tar.entries_with_seek()?.raw(true) {
        let mut entry = entry?;
        let (kind, size) = (entry.header().entry_type(), entry.size());
        ensure(size <= bytes, "an entry is cut short")?;
        end = entry.raw_file_position() + size.next_multiple_of(BLOCK_BYTES);
        match kind {
            EntryType::GNULongName if long_name.is_none() && size <= MAX_NAME_BYTES => {
                entry.read_to_end(long_name.insert(Vec::new()))?;
                continue;
            }
            EntryType::GNULongLink if !has_long_link && size <= MAX_NAME_BYTES => {
                has_long_link = true;
                continue;
            }
            EntryType::Regular => {}
            EntryType::Directory | EntryType::Symlink | EntryType::Link if size == 0 => {}
            EntryType::Fifo | EntryType::Char | EntryType::Block if size == 0 => {}
            _ => return Err(io::Error::other("an entry is of a kind that the agent never writes")),
        }
        let name = long_name.take().unwrap_or_else(|| entry.path_bytes().into_owned());
        let mut words = name.split(|&byte| byte == b'/' || byte == 0);
        ensure(!name.starts_with(b"/") && words.all(|word| word != b".."), "a name leads outside")?;
        (has_long_link, count) = (false, count + 1);
        ensure(count <= MAX_COLLECTED_FILES, "there are too many")?;
    }
    ensure(end + 2 * BLOCK_BYTES == bytes, "the tar does not end where it is said to")
}

fn ensure(holds: bool, fault: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(fault)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tar of one entry, with a name that no careful writer would allow.
    fn tar_of(kind: EntryType, name: &str, size: usize) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size as u64);
        header.set_cksum();
        let mut tar = tar::Builder::new(Vec::new());
        tar.append(&header, &vec![b'x'; size][..]).unwrap();
        tar.into_inner().unwrap()
    }

    #[tokio::test]
    async fn only_a_sound_tar_of_the_claimed_length_is_handed_on() {
        let (dir, sound) = (tempfile::tempdir().unwrap(), tar_of(EntryType::Regular, "a/b", 600));
        let path = dir.path().join("files");
        for (content, bytes, fault) in [
            (sound.clone(), 2560, None),
            (sound.clone(), 1024, Some("does not end")),
            (sound.clone(), 4096, Some("does not end")),
            (sound, u64::MAX, Some("claims more")),
            (vec![7; 1024], 1024, Some("unusable")),
            (tar_of(EntryType::Regular, "a/../../b", 0), 1536, Some("outside")),
            (tar_of(EntryType::Regular, "/etc/passwd", 0), 1536, Some("outside")),
            (tar_of(EntryType::GNULongName, "long", 1 << 16), 1 << 17, Some("never writes")),
            (tar_of(EntryType::XHeader, "pax", 1), 2048, Some("never writes")),
        ] {
            fs::write(&path, content).unwrap();
            File::options().write(true).open(&path).unwrap().set_len(1 << 20).unwrap();
            for _twice in 0..2 {
                match (accept(path.clone(), Collected { bytes, trouble: None }).await, fault) {
                    ((Some(tar), None), None) => assert_eq!(tar.metadata().unwrap().len(), bytes),
                    ((None, Some(trouble)), Some(fault)) if trouble.contains(fault) => {}
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}
