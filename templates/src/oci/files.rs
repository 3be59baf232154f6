//! The files of images on this machine: in a folder, or in an archive of one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tar::EntryType;

use super::damaged;
use super::digest::Digest;
use crate::compression::{is_compressed, open_decompressed};
use crate::error::{IoContext, excerpt};
use crate::spool::{Extent, Spool};
use crate::tarball::{self, EndMarker};
use crate::{Error, Result};

/// `docker save` writes up to four for each layer.
const MAX_MEMBERS: usize = 100_000;
/// The names in such an archive have under 100 bytes; entries with far longer ones are ignored.
const MAX_NAME_BYTES: usize = 256;
/// What a compressed archive may unpack to: four layers of the largest size.
const MAX_UNPACKED_BYTES: u64 = 256 << 30;
/// `docker save` links a repeated layer straight to the first.
const MAX_LINKS_FOLLOWED: usize = 8;
/// How much of an archive may precede its first blob; an index has at most 4 MiB.
const MAX_SNIFFED_BYTES: u64 = 16 << 20;

/// The names in an archive of images that hold no digest.
const PLAIN_NAMES: [&str; 6] =
    ["blobs", "config.json", "index.json", "manifest.json", "oci-layout", "repositories"];

/// Whether `path` is an OCI layout or an archive of images, rather than a root file system.
pub(crate) fn holds_images(path: &Path) -> bool {
    if path.is_dir() {
        return ["oci-layout", "index.json"].iter().all(|name| path.join(name).is_file());
    }
    // Looking into a pipe would use it up.
    path.is_file() && begins_with_a_blob(path).unwrap_or(false)
}

/// The index may come last, after gigabytes, so the first file that is no index decides.
fn begins_with_a_blob(path: &Path) -> io::Result<bool> {
    let mut archive = tar::Archive::new(open_decompressed(path)?.take(MAX_SNIFFED_BYTES));
    for entry in archive.entries()? {
        let entry = entry?;
        let path = normal(&entry.path()?);
        let name = path.to_string_lossy();
        let top = name.trim_start_matches("blobs/sha256/").split('/').next().unwrap_or_default();
        if Digest::in_name(top).is_some() {
            return Ok(true);
        }
        // macOS adds a `._` file beside each other one.
        let says_nothing = top.is_empty() || top.starts_with("._") || PLAIN_NAMES.contains(&top);
        if !says_nothing && !entry.header().entry_type().is_pax_global_extensions() {
            break;
        }
    }
    Ok(false)
}

/// The archives in use, so that one is unpacked once for all of its images.
#[derive(Default)]
pub(super) struct Archives(Mutex<HashMap<PathBuf, Arc<Mutex<Weak<Files>>>>>);

impl Archives {
    pub(super) fn open(&self, path: &Path) -> Result<Arc<Files>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = all.entry(path.to_owned()).or_default().clone();
        drop(all);
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let files = slot.upgrade().map_or_else(|| Files::open(path).map(Arc::new), Ok)?;
        *slot = Arc::downgrade(&files);
        Ok(files)
    }
}

#[derive(Debug)]
pub(super) struct Files {
    path: PathBuf,
    /// `None` for a folder.
    members: Option<Members>,
}

#[derive(Debug, Default)]
struct Members(BTreeMap<PathBuf, Member>);

#[derive(Debug)]
enum Member {
    /// In a plain archive, which is not kept open: a job may name thousands.
    InPlace {
        start: u64,
        bytes: u64,
    },
    Unpacked(Extent),
    Link(PathBuf),
}

impl Files {
    fn open(path: &Path) -> Result<Self> {
        let members = match () {
            () if path.is_dir() => None,
            () if is_compressed(path).reading(path)? => Some(Members::unpack(path)?),
            () => Some(Members::list(path)?),
        };
        Ok(Self { path: path.to_owned(), members })
    }

    /// The file `name`, which cannot lead out of the folder or the archive by `..`.
    pub(super) fn get(&self, name: &str) -> Result<Option<Extent>> {
        let name = normal(Path::new(name));
        let part_of = |path: &Path, start, bytes| {
            Ok(Some(Extent::new(Arc::new(File::open(path).reading(path)?), start, bytes)))
        };
        match self.members.as_ref().map(|members| members.follow(&name)) {
            None => {
                let path = self.path.join(name);
                match path.metadata() {
                    Ok(metadata) if metadata.is_file() => part_of(&path, 0, metadata.len()),
                    Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                        Err(cause).reading(&path)
                    }
                    _ => Ok(None),
                }
            }
            Some(Some(Member::InPlace { start, bytes })) => part_of(&self.path, *start, *bytes),
            Some(Some(Member::Unpacked(extent))) => Ok(Some(extent.clone())),
            Some(Some(Member::Link(_)) | None) => Ok(None),
        }
    }

    pub(super) fn require(&self, name: &str) -> Result<Extent> {
        self.get(name)?.ok_or_else(|| damaged(format!("{} is missing", excerpt(name))))
    }
}

impl Members {
    fn list(path: &Path) -> Result<Self> {
        let (mut members, mut count) = (Self::default(), 0);
        tarball::list(BufReader::new(File::open(path).reading(path)?), |entry| {
            let as_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
            let name = as_path(&entry.path_bytes());
            let target = as_path(&entry.link_name_bytes().unwrap_or_default());
            let (start, bytes) = (entry.raw_file_position(), entry.size());
            check_size(&mut count, 0)?;
            members.add(entry.header().entry_type(), &name, &target, || {
                Ok(Member::InPlace { start, bytes })
            })
        })?;
        Ok(members)
    }

    fn unpack(path: &Path) -> Result<Self> {
        let mut spool = Spool::create_in(&std::env::temp_dir())?;
        let (mut members, mut count, mut bytes) = (Self::default(), 0, 0_u64);
        tarball::read(open_decompressed(path).reading(path)?, EndMarker::Required, |entry| {
            bytes = bytes.saturating_add(entry.bytes);
            check_size(&mut count, bytes)?;
            members.add(entry.kind, &entry.path, &entry.target, || {
                spool.add(entry.content, path).map(Member::Unpacked)
            })
        })?;
        Ok(members)
    }

    fn add(
        &mut self,
        kind: EntryType,
        name: &Path,
        target: &Path,
        file: impl FnOnce() -> Result<Member>,
    ) -> Result<()> {
        let member = match kind {
            EntryType::Regular => file()?,
            EntryType::Link => Member::Link(normal(target)),
            EntryType::Symlink => Member::Link(normal(&name.with_file_name(target))),
            _ => return Ok(()),
        };
        if name.as_os_str().len().max(target.as_os_str().len()) <= MAX_NAME_BYTES {
            self.0.insert(normal(name), member);
        }
        Ok(())
    }

    fn follow(&self, name: &Path) -> Option<&Member> {
        let next = |member: &&Member| match member {
            Member::Link(target) => self.0.get(target),
            _ => None,
        };
        std::iter::successors(self.0.get(name), next).take(MAX_LINKS_FOLLOWED).last()
    }
}

/// Counts one more member of an archive that has unpacked to `bytes`.
fn check_size(members: &mut usize, bytes: u64) -> Result<()> {
    *members += 1;
    if *members <= MAX_MEMBERS && bytes <= MAX_UNPACKED_BYTES {
        return Ok(());
    }
    let gibibytes = MAX_UNPACKED_BYTES >> 30;
    Err(Error::input(
        format!("it holds more than the limit of {MAX_MEMBERS} files or {gibibytes} GiB"),
        "save fewer images in one archive",
    ))
}

/// `path` from the top of the folder or the archive, where `..` stops.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}
