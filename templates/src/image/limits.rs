//! What one image may hold.

use std::path::Path;

use crate::error::excerpt;
use crate::{Error, Result};

/// Twice the largest machine-learning images in use.
const MAX_CONTENT_BYTES: u64 = 64 << 30;
/// A full desktop system has about half a million; each costs some 200 bytes of memory.
const MAX_ENTRIES: usize = 2_000_000;
/// All names and links' targets are in memory. Real ones average 20 bytes.
const MAX_TEXT_BYTES: usize = 256 << 20;
/// The limit of Linux, for a link's target too.
const MAX_PATH_BYTES: usize = 4_095;
/// The limit of EROFS, and of Linux.
const MAX_NAME_BYTES: usize = 255;
/// The deepest `node_modules` are under 50 folders; tools that walk a tree recurse.
const MAX_DEPTH: usize = 256;

/// What a source has used so far, also for entries that were skipped or replaced.
#[derive(Default)]
pub(super) struct Usage {
    entries: usize,
    text_bytes: usize,
    content_bytes: u64,
}

impl Usage {
    pub(super) fn add_entry(&mut self) -> Result<()> {
        self.entries += 1;
        within(self.entries <= MAX_ENTRIES, || format!("{MAX_ENTRIES} files"))
    }

    pub(super) fn add_text(&mut self, bytes: usize) -> Result<()> {
        self.text_bytes += bytes;
        let limit = || format!("{} MiB of names", MAX_TEXT_BYTES >> 20);
        within(self.text_bytes <= MAX_TEXT_BYTES, limit)
    }

    pub(super) fn add_content(&mut self, bytes: u64) -> Result<()> {
        self.content_bytes = self.content_bytes.saturating_add(bytes);
        let limit = || format!("{} GiB", MAX_CONTENT_BYTES >> 30);
        within(self.content_bytes <= MAX_CONTENT_BYTES, limit)
    }
}

fn within(is_within: bool, limit: impl Fn() -> String) -> Result<()> {
    if is_within {
        return Ok(());
    }
    Err(Error::input(
        format!("it holds more than the limit of {}", limit()),
        "leave out what the tasks do not need",
    ))
}

pub(super) fn check_path(path: &Path) -> Result<()> {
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

pub(super) fn check_target(link: &Path, target: &Path) -> Result<()> {
    let bytes = target.as_os_str().as_encoded_bytes();
    if bytes.is_empty() || bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
        return Err(bad_path(link, "is a link whose target is empty, invalid or too long"));
    }
    Ok(())
}

pub(super) fn bad_path(path: &Path, why: &str) -> Error {
    let shown = excerpt(&path.to_string_lossy());
    Error::input(format!("\"{shown}\" {why}"), "remove or rename that entry")
}
