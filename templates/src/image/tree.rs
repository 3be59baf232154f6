//! A root file system under construction in a private folder.
//!
//! Nothing can be written outside it: paths are resolved here, in memory, as the guest would, so
//! the host is never asked to follow a link. Modes and owners are kept aside until packing, so a
//! read-only folder or a setuid file has no such power while the tree is being filled.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use crate::error::IoContext;
use crate::{Error, Result};

/// Twice the largest machine-learning images in use.
const MAX_IMAGE_BYTES: u64 = 64 << 30;
/// A full desktop system has about half a million; each costs memory here and in `mkfs.erofs`.
const MAX_ENTRIES: usize = 2_000_000;
/// Linux allows 4,096; the rest is for the scratch folder in front.
const MAX_PATH_BYTES: usize = 3_072;
/// The limit of EROFS, and of Linux.
const MAX_NAME_BYTES: usize = 255;
/// The deepest `node_modules` are under 50 folders; tools that walk a tree recurse.
const MAX_DEPTH: usize = 256;
/// As many as Linux follows in one path.
const MAX_LINKS_FOLLOWED: usize = 40;

/// Permission bits and owner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
}

impl Access {
    pub(super) const fn root(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Folder,
    /// `modified` is the source's time, in seconds; the image does not keep it.
    File {
        modified: u64,
    },
    Symlink(PathBuf),
    Fifo,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) access: Access,
}

const PLAIN_FOLDER: Node = Node { kind: Kind::Folder, access: Access::root(0o755) };

pub(super) struct Tree {
    root: PathBuf,
    /// By path from the root. Every parent of a key is a key, and a folder.
    nodes: BTreeMap<PathBuf, Node>,
    entries: usize,
    bytes: u64,
}

impl Tree {
    pub(super) fn create(root: &Path) -> Result<Self> {
        fs::create_dir(root).writing(root)?;
        let nodes = BTreeMap::from([(PathBuf::new(), PLAIN_FOLDER)]);
        Ok(Self { root: root.to_owned(), nodes, entries: 0, bytes: 0 })
    }

    /// The folder on the host.
    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Every entry by its path from the root, each folder before its content.
    pub(super) fn nodes(&self) -> &BTreeMap<PathBuf, Node> {
        &self.nodes
    }

    /// The regular file that `path` leads to in the guest: its own path, and its source's time.
    pub(super) fn file(&self, path: &Path) -> Option<(PathBuf, u64)> {
        let path = self.resolve(path).ok()?;
        match self.nodes.get(&path)?.kind {
            Kind::File { modified } => Some((path, modified)),
            _ => None,
        }
    }

    /// Whether `path` leads to anything in the guest.
    pub(super) fn contains(&self, path: &Path) -> bool {
        self.resolve(path).is_ok_and(|path| self.nodes.contains_key(&path))
    }

    pub(super) fn add_folder(&mut self, path: &Path, access: Access) -> Result<()> {
        let existing = self.locate(path)?;
        if let Some(node) = self.nodes.get_mut(&existing).filter(|node| node.kind == Kind::Folder) {
            node.access = access;
            return self.count_entry();
        }
        let on_host = self.claim(path, Node { kind: Kind::Folder, access })?;
        fs::create_dir(&on_host).writing(&on_host)
    }

    /// Adds a file of exactly `size` bytes.
    pub(super) fn add_file(
        &mut self,
        path: &Path,
        access: Access,
        modified: u64,
        size: u64,
        content: impl Read,
    ) -> Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_IMAGE_BYTES {
            return Err(too_large(format!("{} GiB", MAX_IMAGE_BYTES >> 30)));
        }
        let on_host = self.claim(path, Node { kind: Kind::File { modified }, access })?;
        let mut file = File::create_new(&on_host).writing(&on_host)?;
        // Not `io::copy`, whose error does not tell a damaged source from a full disk.
        let mut content = content.take(size);
        let mut buffer = [0; 32 << 10];
        while content.limit() > 0 {
            match content.read(&mut buffer).reading(path)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()).reading(path),
                length => file.write_all(&buffer[..length]).writing(&on_host)?,
            }
        }
        Ok(())
    }

    pub(super) fn add_symlink(&mut self, path: &Path, access: Access, to: &Path) -> Result<()> {
        let bytes = to.as_os_str().as_encoded_bytes();
        if bytes.is_empty() || bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
            return Err(bad_path(path, "is a link whose target is empty, invalid or too long"));
        }
        let access = Access { mode: 0o777, ..access };
        let on_host = self.claim(path, Node { kind: Kind::Symlink(to.to_owned()), access })?;
        symlink(to, &on_host).writing(&on_host)
    }

    pub(super) fn add_hard_link(&mut self, path: &Path, to: &Path) -> Result<()> {
        let original = self.locate(to)?;
        let node = self.nodes.get(&original).filter(|node| node.kind != Kind::Folder);
        let node = node.cloned().ok_or_else(|| {
            bad_path(path, &format!("is a hard link to {to:?}, which is no earlier file"))
        })?;
        // tar stores a file that it was given twice as a link to itself.
        if self.locate(path)? == original {
            return self.count_entry();
        }
        let on_host = self.claim(path, node)?;
        fs::hard_link(self.root.join(original), &on_host).writing(&on_host)
    }

    pub(super) fn add_fifo(&mut self, path: &Path, access: Access) -> Result<()> {
        use rustix::fs::{CWD, Mode, mkfifoat};
        let on_host = self.claim(path, Node { kind: Kind::Fifo, access })?;
        mkfifoat(CWD, &on_host, Mode::RUSR | Mode::WUSR).map_err(io::Error::from).writing(&on_host)
    }

    /// Counts towards [`MAX_ENTRIES`]; also for entries that are skipped or replaced.
    pub(super) fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(too_large(format!("{MAX_ENTRIES} files")));
        }
        Ok(())
    }

    /// Records `node` in place of what was at `path`, and returns the free place for it on the host.
    fn claim(&mut self, path: &Path, node: Node) -> Result<PathBuf> {
        self.count_entry()?;
        let place = self.locate(path)?;
        let Some(parent) = place.parent() else {
            return Err(bad_path(path, "is the root, but not a folder"));
        };
        self.make_folders(parent, path)?;
        let on_host = self.root.join(&place);
        match self.nodes.get(&place).map(|old| &old.kind) {
            None => {}
            Some(Kind::Folder) => fs::remove_dir(&on_host)
                .map_err(|_| bad_path(path, "would replace a folder that holds files"))?,
            Some(_) => fs::remove_file(&on_host).writing(&on_host)?,
        }
        self.nodes.insert(place, node);
        Ok(on_host)
    }

    fn make_folders(&mut self, folder: &Path, for_entry: &Path) -> Result<()> {
        match self.nodes.get(folder) {
            Some(node) if node.kind == Kind::Folder => Ok(()),
            Some(_) => Err(bad_path(for_entry, &format!("is inside {folder:?}, which is a file"))),
            None => {
                self.make_folders(folder.parent().unwrap_or(Path::new("")), for_entry)?;
                self.count_entry()?;
                self.nodes.insert(folder.to_owned(), PLAIN_FOLDER);
                let on_host = self.root.join(folder);
                fs::create_dir(&on_host).writing(&on_host)
            }
        }
    }

    /// Where an entry named `path` belongs: links are followed in all but its last part.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        check_limits(path)?;
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(bad_path(path, "has `..` in its path"));
        }
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(PathBuf::new());
        };
        let place = self.resolve(parent)?.join(name);
        check_limits(&place)?;
        Ok(place)
    }

    /// Follows every link in `path` as the guest would, where `..` stops at the root.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let parts_last_first = |path: &Path| -> Vec<OsString> {
            path.components().rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let mut remaining = parts_last_first(path);
        let mut resolved = PathBuf::new();
        let mut links = 0;
        while let Some(part) = remaining.pop() {
            match part.as_encoded_bytes() {
                b"/" => resolved.clear(),
                b"." => {}
                b".." => _ = resolved.pop(),
                _ => resolved.push(part),
            }
            if let Some(Node { kind: Kind::Symlink(to), .. }) = self.nodes.get(&resolved) {
                links += 1;
                if links > MAX_LINKS_FOLLOWED {
                    return Err(bad_path(path, "leads through a loop of symbolic links"));
                }
                resolved.pop();
                remaining.extend(parts_last_first(to));
            }
        }
        Ok(resolved)
    }
}

fn check_limits(path: &Path) -> Result<()> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let why = if bytes.len() > MAX_PATH_BYTES {
        format!("has a path of over {MAX_PATH_BYTES} bytes")
    } else if path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        format!("has a name of over {MAX_NAME_BYTES} bytes")
    } else if path.iter().count() > MAX_DEPTH {
        format!("is over {MAX_DEPTH} folders deep")
    } else if bytes.contains(&0) {
        "has a NUL byte in its name".to_owned()
    } else {
        return Ok(());
    };
    Err(bad_path(path, &why))
}

fn bad_path(path: &Path, why: &str) -> Error {
    let shown: String = path.to_string_lossy().chars().take(200).collect();
    Error::input(format!("{shown:?} {why}"), "remove or rename that entry")
}

fn too_large(limit: String) -> Error {
    Error::input(
        format!("it holds more than {limit}, the limit for a template"),
        "leave out what the tasks do not need",
    )
}
