//! Keeps Python's compiled files valid in an image, where every file has the same time.
//!
//! A `.pyc` records its source's modification time. If the two differed, Python would compile
//! every import again in every sandbox.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::FILE_TIME;
use super::tree::{Kind, Tree};
use crate::Result;
use crate::error::IoContext;

/// Where the time is in the header that Python has written since 3.7 (PEP 552).
const TIME_OFFSET: u64 = 8;

/// Rewrites the time in each `.pyc`, so that the current stay current and the stale stay stale.
pub(super) fn retime(tree: &Tree) -> Result<()> {
    // All is read before anything is written, since two names may be links to one file.
    let mut times = BTreeMap::new();
    for (path, node) in tree.nodes() {
        let (Kind::File { .. }, Some(source)) = (&node.kind, source_of(path)) else { continue };
        let Some((_, modified)) = tree.file(&source) else { continue };
        let on_host = tree.root().join(path);
        if let Some(recorded) = recorded_time(&on_host).writing(&on_host)? {
            // Python compares the low 32 bits.
            times.insert(on_host, if recorded == modified as u32 { FILE_TIME } else { 0 });
        }
    }
    for (path, time) in times {
        let file = File::options().write(true).open(&path).writing(&path)?;
        file.write_all_at(&time.to_le_bytes(), TIME_OFFSET).writing(&path)?;
    }
    Ok(())
}

/// `a/b.py` for `a/__pycache__/b.cpython-311.pyc`.
fn source_of(compiled: &Path) -> Option<PathBuf> {
    let cache = compiled.parent().filter(|folder| folder.ends_with("__pycache__"))?;
    let (module, _tags) = compiled.file_name()?.to_str()?.strip_suffix(".pyc")?.split_once('.')?;
    Some(cache.with_file_name(format!("{module}.py")))
}

/// `None` if the file is checked by hash, or is not compiled Python.
fn recorded_time(path: &Path) -> io::Result<Option<u32>> {
    let mut header = Vec::new();
    File::open(path)?.take(TIME_OFFSET + 4).read_to_end(&mut header)?;
    Ok(match header[..] {
        [_, _, b'\r', b'\n', 0, 0, 0, 0, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    })
}
