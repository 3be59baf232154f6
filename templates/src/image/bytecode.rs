//! Keeps Python's compiled files valid in an image where every file has the same time.
//!
//! A `.pyc` records its source's modification time. If the two differed, Python would compile
//! every import again in every sandbox.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::FILE_TIME;
use super::node::Kind;
use super::tree::{ROOT, Tree};
use crate::Result;
use crate::error::IoContext;

/// The header that Python has written since 3.7 (PEP 552), up to the end of the time.
const HEADER_BYTES: u64 = 12;

/// Rewrites the time in each `.pyc`, so that the current stay current and the stale stay stale.
pub(super) fn retime(tree: &mut Tree) -> Result<()> {
    // By id, since two names may be links to one file.
    let mut source_times = BTreeMap::new();
    tree.visit(ROOT, Path::new(""), &mut |path, id| {
        if let Some(source) = source_of(path).and_then(|source| tree.get(&source)) {
            // Python compares the low 32 bits.
            source_times.insert(id, source.attributes.modified.as_secs() as u32);
        }
    });
    for (id, source_time) in source_times {
        let Kind::File(content) = &tree.nodes()[id].kind else { continue };
        let name = content.name().to_owned();
        let mut rest = content.open().reading(&name)?;
        let mut header = Vec::new();
        rest.by_ref().take(HEADER_BYTES).read_to_end(&mut header).reading(&name)?;
        // Any other file is checked by hash, or is not compiled Python.
        if let [_, _, b'\r', b'\n', 0, 0, 0, 0, time @ ..] = &mut header[..]
            && let Ok(time) = <&mut [u8; 4]>::try_from(time)
        {
            let is_current = *time == source_time.to_le_bytes();
            *time = if is_current { FILE_TIME.as_secs() as u32 } else { 0 }.to_le_bytes();
            tree.rewrite(id, header.as_slice().chain(rest), &name)?;
        }
    }
    Ok(())
}

/// `a/b.py` for `a/__pycache__/b.cpython-311.pyc`.
fn source_of(compiled: &Path) -> Option<PathBuf> {
    let cache = compiled.parent().filter(|folder| folder.ends_with("__pycache__"))?;
    let (module, _tags) = compiled.file_name()?.to_str()?.strip_suffix(".pyc")?.split_once('.')?;
    Some(cache.with_file_name(format!("{module}.py")))
}
