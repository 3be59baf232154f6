//! Reads tar files that need not be trusted.

mod metered;
mod pax;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use tar::EntryType;

use self::metered::{MAX_HEADER_BYTES, Metered};
use self::pax::Pax;
use crate::{Error, Result};

/// All that is not files' content: 4 KiB for each of the most entries that an image may have.
const MAX_OVERHEAD_BYTES: u64 = 8 << 30;

/// What may follow the end marker: tar pads to its blocking factor, by default 10 KiB.
const MAX_PADDING_BYTES: u64 = 64 << 20;

pub(crate) const REMAKE_HELP: &str = "make it again, as with `tar -C ROOT -cf root.tar .` or \
                                      `docker save`, plain or compressed with gzip, zstd or xz";

/// Whether a tar file has to end with its block of zeros.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EndMarker {
    /// Nothing else would show that it was cut short.
    Required,
    /// A digest vouches for its length, and some image builders leave the marker out.
    Optional,
}

/// An entry, with its extended headers applied.
pub(crate) struct Member<'a> {
    pub(crate) kind: EntryType,
    pub(crate) path: PathBuf,
    /// Empty, except for a link.
    pub(crate) target: PathBuf,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) modified: Duration,
    pub(crate) capability: Option<&'a [u8]>,
    pub(crate) bytes: u64,
    pub(crate) content: &'a mut dyn Read,
}

/// Calls `each` with every member of the plain tar stream `input`, and reads that to its end.
pub(crate) fn read(
    input: impl Read,
    end: EndMarker,
    mut each: impl FnMut(Member) -> Result<()>,
) -> Result<()> {
    let recording = RefCell::new(Some(Vec::new()));
    let mut archive = tar::Archive::new(Metered { input, end, recording: &recording });
    let mut overhead = 0;
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let headers = recording.take().unwrap_or_default();
        each(member(&mut entry, &headers).map_err(unreadable)?)?;

        let unused = io::copy(&mut entry.take(MAX_HEADER_BYTES), &mut io::sink());
        let unused = unused.map_err(unreadable)?;
        overhead += headers.len() as u64 + unused;
        if unused == MAX_HEADER_BYTES || overhead > MAX_OVERHEAD_BYTES {
            return Err(unreadable(io::Error::other("too much of it belongs to no file")));
        }
        recording.replace(Some(Vec::new()));
    }
    // A compressed stream's checksum is at its very end.
    let mut rest = archive.into_inner().input.take(MAX_PADDING_BYTES);
    io::copy(&mut rest, &mut io::sink()).map_err(unreadable)?;
    Ok(())
}

/// Calls `each` with every entry of a plain tar file, and skips their content.
pub(crate) fn list<R: Read + Seek>(
    input: R,
    mut each: impl FnMut(&tar::Entry<'_, Metered<'_, R>>) -> Result<()>,
) -> Result<()> {
    let recording = RefCell::new(Some(Vec::new()));
    let metered = Metered { input, end: EndMarker::Required, recording: &recording };
    for entry in tar::Archive::new(metered).entries_with_seek().map_err(unreadable)? {
        each(&entry.map_err(unreadable)?)?;
        recording.replace(Some(Vec::new()));
    }
    Ok(())
}

fn member<'a>(
    entry: &'a mut tar::Entry<'_, impl Read>,
    headers: &'a [u8],
) -> io::Result<Member<'a>> {
    let (pax, header) = (Pax::among(headers)?, entry.header());
    // The `tar` crate would hand over such a file's map of holes as its content.
    if pax.is_sparse() {
        return Err(io::Error::other("sparse files in pax format are not supported"));
    }
    if pax.number("size")?.is_some_and(|bytes| bytes != entry.size()) {
        return Err(io::Error::other("a file has two sizes"));
    }
    // Some libraries leave the owner blank.
    let id = |key, field: io::Result<u64>| {
        let id = u32::try_from(pax.number(key)?.or(field.ok()).unwrap_or_default()).ok();
        id.filter(|id| *id != u32::MAX).ok_or_else(|| io::Error::other("an id is out of range"))
    };
    let path = |key, field: &[u8]| PathBuf::from(OsStr::from_bytes(pax.get(key).unwrap_or(field)));
    // A time before 1970 reads as a huge one.
    let seconds = header.mtime().ok().filter(|seconds| u32::try_from(*seconds).is_ok());
    Ok(Member {
        kind: header.entry_type(),
        path: path("path", &entry.path_bytes()),
        target: path("linkpath", &entry.link_name_bytes().unwrap_or_default()),
        mode: header.mode().unwrap_or_default() & 0o7777,
        uid: id("uid", header.uid())?,
        gid: id("gid", header.gid())?,
        modified: pax.time("mtime").or(seconds.map(Duration::from_secs)).unwrap_or_default(),
        capability: pax.get("SCHILY.xattr.security.capability"),
        bytes: entry.size(),
        content: entry,
    })
}

pub(crate) fn unreadable(cause: io::Error) -> Error {
    // The cause may quote a header, which in a file of another kind is arbitrary bytes.
    let cause = cause.to_string();
    let cause = cause.split(|c: char| c.is_control() || !c.is_ascii()).next().unwrap_or_default();
    Error::input(format!("not a tar file, or a damaged one ({cause})"), REMAKE_HELP)
}
