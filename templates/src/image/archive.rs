//! Adds a tar file to a tree: a whole root, or an OCI layer.
//!
//! As under Docker's overlay2, a layer is read without regard to those below it. That is what lets
//! images share it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tar::EntryType;

use super::limits::bad_path;
use super::node::{Attributes, Kind};
use super::tree::Tree;
use crate::compression::open_decompressed;
use crate::tarball::{self, EndMarker, Member};
use crate::{Error, Result};

/// The size of `security.capability` in its latest revision.
const MAX_CAPABILITY_BYTES: usize = 24;

pub(super) fn add_root(path: &Path, tree: &mut Tree) -> Result<()> {
    let add = |member: Member| match member.kind {
        // The guest has its own /dev.
        EntryType::Char | EntryType::Block => tree.skip_entry(),
        _ => add_member(member, tree),
    };
    open_decompressed(path)
        .map_err(tarball::unreadable)
        .and_then(|input| tarball::read(input, EndMarker::Required, add))
        .and_then(|()| check_is_a_root(tree))
        .map_err(|error| error.within(path.display()))
}

/// Adds the layer in the plain tar stream `input`.
pub(crate) fn add_layer(input: impl Read, end: EndMarker, tree: &mut Tree) -> Result<()> {
    tarball::read(input, end, |member| {
        let folder = member.path.parent().unwrap_or(Path::new(""));
        match member.path.file_name().unwrap_or_default().as_bytes().strip_prefix(b".wh.") {
            None => add_member(member, tree),
            Some(b".wh..opq") => tree.make_opaque(folder),
            // The bookkeeping of AUFS, on which old images were built.
            Some(name) if name.starts_with(b".wh.") => tree.skip_entry(),
            Some(b"" | b"." | b"..") => Err(bad_path(&member.path, "is a whiteout of no file")),
            Some(name) => tree.add_whiteout(&folder.join(OsStr::from_bytes(name))),
        }
    })
}

fn add_member(member: Member, tree: &mut Tree) -> Result<()> {
    let Member { kind, path, target, mode, uid, gid, modified, capability, bytes, content } =
        member;
    if capability.is_some_and(|value| value.len() > MAX_CAPABILITY_BYTES) {
        return Err(bad_path(&path, "has an invalid security.capability"));
    }
    let attributes = Attributes { mode, uid, gid, modified, capability: capability.map(Box::from) };
    match kind {
        EntryType::Directory => tree.add_folder(&path, attributes),
        // The oldest format marks a folder only by its name.
        EntryType::Regular if path.as_os_str().as_bytes().ends_with(b"/") => {
            tree.add_folder(&path, attributes)
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            tree.add_file(&path, attributes, bytes, content)
        }
        EntryType::Symlink => tree.add(&path, Kind::Symlink(target), attributes),
        EntryType::Link => tree.add_hard_link(&path, &target),
        EntryType::Fifo => tree.add(&path, Kind::Fifo, attributes),
        // A device is left out, but still replaces what the layers below have under its name.
        EntryType::Char | EntryType::Block => tree.add(&path, Kind::Whiteout, Attributes::root(0)),
        // A global header, such as git's commit id, describes the archive and is no file.
        EntryType::XGlobalHeader => tree.skip_entry(),
        _ => {
            let letter = char::from(kind.as_byte());
            Err(bad_path(&path, &format!("is of the unknown type {letter:?}")))
        }
    }
}

fn check_is_a_root(tree: &Tree) -> Result<()> {
    let has = |name: &str| tree.get(Path::new(name)).is_some();
    if tree.is_empty() {
        return Err(Error::input("the archive is empty", tarball::REMAKE_HELP));
    }
    if has("oci-layout") || (has("manifest.json") && has("repositories")) {
        return Err(Error::input(
            "this is an archive of image layers, not of a root file system",
            "name it as docker-archive:FILE, where FILE is not a pipe",
        ));
    }
    Ok(())
}
