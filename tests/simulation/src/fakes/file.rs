//! Files that exist nowhere: a path is its own content, so a fake VM, disk and store can pass one on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

const PREFIX: &[u8] = b"fake:";

pub(crate) fn holding(content: &[u8]) -> PathBuf {
    OsStr::from_bytes(&[PREFIX, content].concat()).into()
}

/// Of a fake file, or a real one.
pub(crate) fn content(path: &Path) -> Bytes {
    let fake = path.as_os_str().as_bytes().strip_prefix(PREFIX);
    fake.map_or_else(|| std::fs::read(path).unwrap(), <[u8]>::to_vec).into()
}
