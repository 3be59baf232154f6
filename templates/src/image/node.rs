//! One file, folder or link of an image.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::FILE_TIME;
use crate::spool::Extent;

/// A node's place in its tree. Hard links are names with the same id.
pub(super) type NodeId = usize;

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) attributes: Attributes,
}

pub(super) enum Kind {
    Folder(Folder),
    File(Content),
    Symlink(PathBuf),
    Fifo,
    /// Hides what the layers below have under this name.
    Whiteout,
}

#[derive(Default)]
pub(super) struct Folder {
    pub(super) children: BTreeMap<OsString, NodeId>,
    /// Whether it hides what the layers below have in it.
    pub(super) opaque: bool,
}

#[derive(Clone)]
pub(super) struct Attributes {
    /// The permission bits, with setuid, setgid and sticky.
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
    /// Since 1970.
    pub(super) modified: Duration,
    /// `security.capability`, the one extended attribute that a source can set.
    pub(super) capability: Option<Box<[u8]>>,
}

impl Attributes {
    pub(super) const fn root(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0, modified: FILE_TIME, capability: None }
    }
}

/// Where a file's bytes wait until the image is written.
pub(super) enum Content {
    Spooled(Extent),
    Host { path: PathBuf, bytes: u64 },
}

impl Content {
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Spooled(extent) => extent.length(),
            Self::Host { bytes, .. } => *bytes,
        }
    }

    pub(super) fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Spooled(extent) => Box::new(extent.clone()),
            Self::Host { path, bytes } => Box::new(File::open(path)?.take(*bytes)),
        })
    }

    /// What to call it if it cannot be read.
    pub(super) fn name(&self) -> &Path {
        match self {
            Self::Spooled(_) => Path::new("the scratch file"),
            Self::Host { path, .. } => path,
        }
    }
}
