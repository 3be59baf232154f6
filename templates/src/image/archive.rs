//! Extracts a tar file into a tree.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use tar::EntryType;

use super::tree::{Access, Tree};
use crate::compression::decompress;
use crate::{Error, Result};

/// What may lie between two files' content. Long names and extended headers are read into memory,
/// and real ones take a few KiB.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// What may follow the end marker: tar pads to its blocking factor, by default 10 KiB.
const MAX_PADDING_BYTES: u64 = 64 << 20;

const REMAKE_HELP: &str = "make one of the root with `tar -C ROOT -cf root.tar .`, \
                           plain or compressed with gzip, zstd or xz";

pub(super) fn extract(path: &Path, tree: &mut Tree) -> Result<()> {
    read_entries(path, tree)
        .and_then(|()| check_is_a_root(tree))
        .map_err(|error| error.within(path.display()))
}

fn read_entries(path: &Path, tree: &mut Tree) -> Result<()> {
    let input = File::open(path).and_then(|file| decompress(BufReader::new(file)));
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let input = Metered { input: input.map_err(unreadable)?, allowance: &allowance };
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        allowance.set(entry.size());
        add_entry(entry, tree)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // A compressed stream's checksum is at its very end.
    let mut rest = archive.into_inner().input.take(MAX_PADDING_BYTES);
    io::copy(&mut rest, &mut io::sink()).map_err(unreadable)?;
    Ok(())
}

fn add_entry(mut entry: tar::Entry<'_, impl Read>, tree: &mut Tree) -> Result<()> {
    let kind = entry.header().entry_type();
    // A global header, such as git's commit id, describes the archive and is no file.
    if kind.is_pax_global_extensions() {
        return tree.count_entry();
    }
    let path = entry.path().map_err(unreadable)?.into_owned();
    let unsupported = |what: &str| Error::input(format!("{path:?} is {what}"), REMAKE_HELP);
    if is_pax_sparse(&mut entry).map_err(unreadable)? {
        return Err(unsupported("a sparse file in pax format, which is not supported"));
    }
    let access = access(entry.header()).map_err(unreadable)?;
    let target = entry.link_name().map_err(unreadable)?.unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory => tree.add_folder(&path, access),
        // The oldest format marks a folder only by its name.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => tree.add_folder(&path, access),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let modified = entry.header().mtime().unwrap_or_default();
            tree.add_file(&path, access, modified, entry.size(), entry)
        }
        EntryType::Symlink => tree.add_symlink(&path, access, &target),
        EntryType::Link => tree.add_hard_link(&path, &target),
        EntryType::Fifo => tree.add_fifo(&path, access),
        // The guest has its own /dev.
        EntryType::Char | EntryType::Block => tree.count_entry(),
        _ => Err(unsupported(&format!("of the unknown type {:?}", char::from(kind.as_byte())))),
    }
}

fn access(header: &tar::Header) -> io::Result<Access> {
    // Some libraries leave the owner blank.
    let id = |field: io::Result<u64>| match u32::try_from(field.unwrap_or_default()) {
        Ok(id) if id != u32::MAX => Ok(id),
        _ => Err(io::Error::other("an owner's id is out of range")),
    };
    Ok(Access { mode: header.mode()? & 0o7777, uid: id(header.uid())?, gid: id(header.gid())? })
}

/// The `tar` crate would hand over such a file's map of holes as its content.
fn is_pax_sparse(entry: &mut tar::Entry<'_, impl Read>) -> io::Result<bool> {
    let mut fields = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(fields.any(|field| field.key_bytes().starts_with(b"GNU.sparse.")))
}

fn check_is_a_root(tree: &Tree) -> Result<()> {
    let has = |name: &str| tree.contains(Path::new(name));
    if tree.nodes().len() == 1 {
        return Err(Error::input("the archive is empty", REMAKE_HELP));
    }
    if has("oci-layout") || (has("manifest.json") && has("repositories")) {
        return Err(Error::input(
            "this is an archive of image layers, not of a root file system",
            "flatten it with `docker export $(docker create IMAGE) -o root.tar`",
        ));
    }
    Ok(())
}

fn unreadable(cause: io::Error) -> Error {
    // The cause may quote a header, which in a file of another kind is arbitrary bytes.
    let cause = cause.to_string();
    let cause = cause.split(|c: char| c.is_control() || !c.is_ascii()).next().unwrap_or_default();
    Error::input(format!("not a tar file, or a damaged one ({cause})"), REMAKE_HELP)
}

/// Bounds what the `tar` crate reads at each step, and notices a missing end marker, which the
/// crate takes for a clean end.
struct Metered<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowance = self.allowance.get();
        match (&mut self.input).take(allowance).read(buffer)? {
            0 if buffer.is_empty() => Ok(0),
            0 if allowance == 0 => {
                Err(io::Error::other(format!("a header is over {} MiB", MAX_HEADER_BYTES >> 20)))
            }
            0 => Err(io::Error::other("the archive ends too early")),
            length => {
                self.allowance.set(allowance - length as u64);
                Ok(length)
            }
        }
    }
}
