//! Adds the host's files to a tree. Their content is not copied until the image is written.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::node::{Attributes, Content, Kind};
use super::tree::Tree;
use crate::error::IoContext;
use crate::{Error, Result};

/// Adds all in `folder` but `excluded`, which lets an image be built inside its own source.
///
/// What belongs to the folder's owner becomes root's, so that it does not matter who built it.
pub(super) fn add_root(folder: &Path, tree: &mut Tree, excluded: &[&Path]) -> Result<()> {
    let top = fs::metadata(folder).reading(folder)?;
    add_children(folder, Path::new(""), tree, excluded, |metadata| Attributes {
        mode: metadata.mode() & 0o7777,
        uid: if metadata.uid() == top.uid() { 0 } else { metadata.uid() },
        gid: if metadata.gid() == top.gid() { 0 } else { metadata.gid() },
        modified: Duration::from_secs(metadata.mtime().cast_unsigned()),
        capability: None,
    })?;
    if tree.is_empty() {
        return Err(Error::input(
            format!("the folder {} is empty", folder.display()),
            "a template needs at least the program that its tasks run",
        ));
    }
    Ok(())
}

/// Adds the file or folder `source` as `path`, for every user of the guest to read.
pub(super) fn add_input(
    source: &Path,
    path: &Path,
    tree: &mut Tree,
    excluded: &[&Path],
) -> Result<()> {
    let public = |metadata: &Metadata| {
        let is_executable = metadata.is_dir() || metadata.mode() & 0o111 != 0;
        Attributes::root(if is_executable { 0o755 } else { 0o644 })
    };
    let metadata = fs::metadata(source).reading(source)?;
    if metadata.is_dir() {
        tree.add_folder(path, public(&metadata))?;
        add_children(source, path, tree, excluded, public)
    } else if metadata.is_file() {
        tree.add(path, file(source.to_owned(), &metadata), public(&metadata))
    } else {
        Err(Error::input(
            format!("{} is neither a file nor a folder", source.display()),
            "save its content in a file, and name that",
        ))
    }
}

fn add_children(
    folder: &Path,
    to: &Path,
    tree: &mut Tree,
    excluded: &[&Path],
    attributes_of: impl Fn(&Metadata) -> Attributes,
) -> Result<()> {
    let excluded: Vec<PathBuf> = excluded.iter().flat_map(fs::canonicalize).collect();
    let mut first_names: HashMap<(u64, u64), PathBuf> = HashMap::new();
    let mut remaining = vec![(fs::canonicalize(folder).reading(folder)?, to.to_owned())];

    while let Some((listed, parent)) = remaining.pop() {
        for entry in fs::read_dir(&listed).reading(&listed)? {
            let entry = entry.reading(&listed)?;
            let (source, path) = (entry.path(), parent.join(entry.file_name()));
            if excluded.contains(&source) {
                continue;
            }
            let metadata = entry.metadata().reading(&source)?;
            let (kind, attributes) = (metadata.file_type(), attributes_of(&metadata));
            if kind.is_dir() {
                tree.add_folder(&path, attributes)?;
                remaining.push((source, path));
            } else if kind.is_symlink() {
                let target = fs::read_link(&source).reading(&source)?;
                tree.add(&path, Kind::Symlink(target), attributes)?;
            } else if kind.is_fifo() {
                tree.add(&path, Kind::Fifo, attributes)?;
            } else if kind.is_file() {
                match first_names.entry((metadata.dev(), metadata.ino())) {
                    Entry::Occupied(first) => tree.add_hard_link(&path, first.get())?,
                    Entry::Vacant(first) => {
                        tree.add(&path, file(source, &metadata), attributes)?;
                        first.insert(path);
                    }
                }
            }
            // Sockets and devices are left out: the guest has its own /dev.
        }
    }
    Ok(())
}

fn file(path: PathBuf, metadata: &Metadata) -> Kind {
    Kind::File(Content::Host { path, bytes: metadata.len() })
}
