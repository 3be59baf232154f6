//! Copies a folder into a tree.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::tree::{Access, Tree};
use crate::error::IoContext;
use crate::{Error, Result};

/// Copies all in `folder` but `excluded`, which lets an image be built inside its own source.
///
/// What belongs to the folder's owner becomes root's, so that it does not matter who built it.
pub(super) fn copy(folder: &Path, tree: &mut Tree, excluded: &[&Path]) -> Result<()> {
    let folder = fs::canonicalize(folder).reading(folder)?;
    let excluded: Vec<PathBuf> = excluded.iter().flat_map(fs::canonicalize).collect();
    let top = fs::metadata(&folder).reading(&folder)?;
    let mut first_names: HashMap<(u64, u64), PathBuf> = HashMap::new();
    let mut remaining = vec![PathBuf::new()];

    while let Some(parent) = remaining.pop() {
        let listed = folder.join(&parent);
        for entry in fs::read_dir(&listed).reading(&listed)? {
            let entry = entry.reading(&listed)?;
            let (source, path) = (entry.path(), parent.join(entry.file_name()));
            if excluded.contains(&source) {
                continue;
            }
            let metadata = entry.metadata().reading(&source)?;
            let access = Access {
                mode: metadata.mode() & 0o7777,
                uid: if metadata.uid() == top.uid() { 0 } else { metadata.uid() },
                gid: if metadata.gid() == top.gid() { 0 } else { metadata.gid() },
            };
            let kind = metadata.file_type();
            if kind.is_dir() {
                tree.add_folder(&path, access)?;
                remaining.push(path);
            } else if kind.is_symlink() {
                tree.add_symlink(&path, access, &fs::read_link(&source).reading(&source)?)?;
            } else if kind.is_fifo() {
                tree.add_fifo(&path, access)?;
            } else if kind.is_file() {
                match first_names.entry((metadata.dev(), metadata.ino())) {
                    Entry::Occupied(first) => tree.add_hard_link(&path, first.get())?,
                    Entry::Vacant(first) => {
                        let file = File::open(&source).reading(&source)?;
                        let modified = metadata.mtime().cast_unsigned();
                        tree.add_file(&path, access, modified, metadata.len(), file)?;
                        first.insert(path);
                    }
                }
            }
            // Sockets and devices are left out: the guest has its own /dev.
        }
    }
    if tree.nodes().len() == 1 {
        return Err(Error::input(
            format!("the folder {} is empty", folder.display()),
            "a template needs at least the program that its tasks run",
        ));
    }
    Ok(())
}
