//! What a command changed, as an OCI layer: the writable layer, in OCI's words for overlayfs's.
//!
//! | In the writable layer | In the tar |
//! |---|---|
//! | the device 0:0 | `.wh.NAME` |
//! | an opaque folder | the folder, and `.wh..wh..opq` in it |
//! | a folder of the image's, renamed | the same, and all that the command saw in it |

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::archive::Archive;

/// Files are stamped by a clock that ticks at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub(super) struct Changes {
    writable: File,
    /// What was in the writable layer before the command.
    earlier: BTreeSet<Stamp>,
}

/// A name, and when its file last changed in any way.
type Stamp = (PathBuf, i64, i64);

impl Changes {
    pub(super) fn from_now(writable: &File) -> io::Result<Self> {
        rustix::process::fchdir(writable)?;
        let mut earlier = BTreeSet::new();
        let surveyed = survey(Path::new(""), &mut earlier);
        std::env::set_current_dir("/")?;
        surveyed?;
        std::thread::sleep(2 * CLOCK_TICK);
        Ok(Self { writable: writable.try_clone()?, earlier })
    }

    /// Leaves the process in the writable layer, where a name is a path. Behind a `/`, it is the
    /// same file as the command saw it.
    pub(super) fn pack(&self, archive: &mut Archive) -> io::Result<()> {
        rustix::process::fchdir(&self.writable)?;
        let (first_names, unwritten) = Default::default();
        Walk { archive, earlier: &self.earlier, first_names, unwritten }.enter(Path::new(""), ".")
    }
}

struct Walk<'a, 'b> {
    archive: &'a mut Archive<'b>,
    earlier: &'a BTreeSet<Stamp>,
    /// The first name of each file that has several, by device and inode.
    first_names: BTreeMap<(u64, u64), PathBuf>,
    /// Unchanged folders above this point, which are written only if something below has changed.
    unwritten: Vec<(PathBuf, Metadata)>,
}

impl Walk<'_, '_> {
    /// `view` is `.` for the writable layer alone, and `/` for all layers.
    fn enter(&mut self, folder: &Path, view: &str) -> io::Result<()> {
        let names = self.archive.list(&Path::new(view).join(folder));
        names.into_iter().try_for_each(|name| self.visit(&folder.join(name), view))
    }

    fn visit(&mut self, name: &Path, view: &str) -> io::Result<()> {
        let path = Path::new(view).join(name);
        let Some(found) = self.archive.look_at(&path)? else { return Ok(()) };
        if view == "." && self.earlier.contains(&stamp(name, &found)) {
            if found.is_dir() {
                self.unwritten.push((name.to_owned(), found));
                self.enter(name, view)?;
                self.unwritten.pop();
            }
            return Ok(());
        }
        for (folder, found) in std::mem::take(&mut self.unwritten) {
            self.archive.add(&folder, &folder, &found)?;
        }
        let inode = (found.dev(), found.ino());
        if found.is_dir() {
            self.archive.add(&path, name, &found)?;
            let renamed = has_attribute(&path, "trusted.overlay.redirect");
            if renamed || has_attribute(&path, "trusted.overlay.opaque") {
                self.archive.add_marker(&name.join(".wh..wh..opq"), &found)?;
            }
            self.enter(name, if renamed { "/" } else { view })?;
        } else if found.file_type().is_char_device() && found.rdev() == 0 {
            let mut marker = OsString::from(".wh.");
            marker.push(name.file_name().unwrap_or_default());
            self.archive.add_marker(&name.with_file_name(marker), &found)?;
        } else if let Some(first) = self.first_names.get(&inode) {
            self.archive.add_link(name, first, &found)?;
        } else if self.archive.add(&path, name, &found)? && found.nlink() > 1 {
            self.first_names.insert(inode, name.to_owned());
        }
        Ok(())
    }
}

fn survey(folder: &Path, stamps: &mut BTreeSet<Stamp>) -> io::Result<()> {
    for entry in fs::read_dir(Path::new(".").join(folder))? {
        let entry = entry?;
        let (name, found) = (folder.join(entry.file_name()), entry.metadata()?);
        stamps.insert(stamp(&name, &found));
        if found.is_dir() {
            survey(&name, stamps)?;
        }
    }
    Ok(())
}

fn stamp(name: &Path, found: &Metadata) -> Stamp {
    (name.to_owned(), found.ctime(), found.ctime_nsec())
}

fn has_attribute(path: &Path, name: &str) -> bool {
    rustix::fs::lgetxattr(path, name, &mut [0u8; 0][..]).is_ok()
}
