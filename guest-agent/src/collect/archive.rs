//! The tar of collected files: within its limits, with secrets masked, and always well-formed.
//!
//! A file that cannot be taken is noted and passed over. An error means that the disk has failed.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::tape::Tape;
use crate::mask::{Cover, Secrets};
use crate::protocol::{Collected, MAX_COLLECTED_FILES};

const BLOCK_BYTES: u64 = 512;

/// More than an entry's headers with the longest name and link, and the end of the archive.
const OVERHEAD_BYTES: u64 = 32 << 10;

const READ_BYTES: usize = 256 << 10;

pub(super) struct Archive<'a> {
    tar: Builder<Tape<'a>>,
    max_bytes: u64,
    secrets: &'a Secrets,
    buffer: Vec<u8>,
    entries: u64,
    first_trouble: Option<String>,
    troubles: u64,
}

impl<'a> Archive<'a> {
    pub(super) fn new(tape: Tape<'a>, max_bytes: u64, secrets: &'a Secrets) -> Self {
        let (tar, buffer) = (Builder::new(tape), vec![0; READ_BYTES]);
        Self { tar, max_bytes, secrets, buffer, entries: 0, first_trouble: None, troubles: 0 }
    }

    /// The names in `folder`, in order.
    pub(super) fn list(&mut self, folder: &Path) -> Vec<OsString> {
        let names = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = self.or_note(folder, names).unwrap_or_default();
        names.sort();
        names
    }

    /// What is at `path`, if anything. A link is not followed.
    pub(super) fn look_at(&mut self, path: &Path) -> io::Result<Option<Metadata>> {
        self.tar.get_mut().show_progress()?;
        Ok(match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => self.or_note(path, found),
        })
    }

    /// Adds what is at `path` as `name`: of a folder, only itself. Says whether it is in.
    pub(super) fn add(&mut self, path: &Path, name: &Path, found: &Metadata) -> io::Result<bool> {
        let Some(kind) = kind_of(found) else { return Ok(false) };
        let mut header = header(kind, found);
        match kind {
            EntryType::Regular => self.add_file(path, name, header, found.len()),
            EntryType::Symlink => match self.or_note(path, fs::read_link(path)) {
                Some(target) => self.append(header, name, Some(&target)),
                None => Ok(false),
            },
            EntryType::Char | EntryType::Block => {
                header.set_device_major(rustix::fs::major(found.rdev()))?;
                header.set_device_minor(rustix::fs::minor(found.rdev()))?;
                self.append(header, name, None)
            }
            _ => self.append(header, name, None),
        }
    }

    /// Adds another name for the entry `first`.
    pub(super) fn add_link(
        &mut self,
        name: &Path,
        first: &Path,
        found: &Metadata,
    ) -> io::Result<()> {
        self.append(header(EntryType::Link, found), name, Some(first)).map(drop)
    }

    /// Adds an empty file whose name is its whole meaning.
    pub(super) fn add_marker(&mut self, name: &Path, found: &Metadata) -> io::Result<()> {
        self.append(header(EntryType::Regular, found), name, None).map(drop)
    }

    pub(super) fn finish(self) -> io::Result<Collected> {
        let mut tape = self.tar.into_inner()?;
        tape.flush()?;
        let trouble = self.first_trouble.map(|first| match self.troubles {
            1 => first,
            all => format!("{first} (and {} more)", all - 1),
        });
        Ok(Collected { bytes: if self.entries == 0 { 0 } else { tape.length() }, trouble })
    }

    fn add_file(
        &mut self,
        path: &Path,
        name: &Path,
        mut header: Header,
        size: u64,
    ) -> io::Result<bool> {
        let Some(file) = self.or_note(path, File::open(path)) else { return Ok(false) };
        header.set_size(size);
        if !self.append(header, name, None)? {
            return Ok(false);
        }
        let end = self.tar.get_ref().length() + size.next_multiple_of(BLOCK_BYTES);
        let (mut file, mut mask) = (file.take(size), self.secrets.mask(Cover::StarPerByte));
        while let Ok(length @ 1..) = file.read(&mut self.buffer) {
            self.tar.get_mut().write_all(&mask.pass(&self.buffer[..length]))?;
        }
        if file.limit() > 0 {
            self.note(name, "its end could not be read, and is zeros");
        }
        let tape = self.tar.get_mut();
        tape.write_all(&mask.finish())?;
        io::copy(&mut io::repeat(0).take(end - tape.length()), tape)?;
        Ok(true)
    }

    /// Writes an entry's headers, if all of the entry will fit.
    fn append(&mut self, mut header: Header, name: &Path, link: Option<&Path>) -> io::Result<bool> {
        let needed = OVERHEAD_BYTES.saturating_add(header.size()?);
        if self.entries == MAX_COLLECTED_FILES {
            self.note(name, format_args!("over the limit of {MAX_COLLECTED_FILES} files"));
            return Ok(false);
        } else if needed > self.max_bytes.saturating_sub(self.tar.get_ref().length()) {
            self.note(name, format!("over the limit of {} MiB in all", self.max_bytes >> 20));
            return Ok(false);
        }
        let name = self.masked(name);
        match link.map(|link| self.masked(link)) {
            // The other way tidies a short target, and a link should come back as it was.
            Some(link) if header.set_link_name_literal(link.as_os_str().as_bytes()).is_err() => {
                self.tar.append_link(&mut header, name, link)
            }
            _ => self.tar.append_data(&mut header, name, io::empty()),
        }?;
        self.entries += 1;
        Ok(true)
    }

    fn masked(&self, path: &Path) -> PathBuf {
        OsString::from_vec(self.secrets.hide(path.as_os_str().as_bytes())).into()
    }

    fn or_note<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        result.map_err(|error| self.note(path, error)).ok()
    }

    fn note(&mut self, path: &Path, cause: impl Display) {
        self.troubles += 1;
        if self.first_trouble.is_none() {
            let path = self.masked(path).display().to_string();
            let trouble = format_args!("cannot collect `{path:.300}`: {cause}");
            self.first_trouble = Some(self.secrets.quote(trouble));
        }
    }
}

/// A tar has no place for a socket.
fn kind_of(found: &Metadata) -> Option<EntryType> {
    let kind = found.file_type();
    let kinds = [
        (kind.is_file(), EntryType::Regular),
        (kind.is_dir(), EntryType::Directory),
        (kind.is_symlink(), EntryType::Symlink),
        (kind.is_fifo(), EntryType::Fifo),
        (kind.is_char_device(), EntryType::Char),
        (kind.is_block_device(), EntryType::Block),
    ];
    kinds.into_iter().find_map(|(is, kind)| is.then_some(kind))
}

fn header(kind: EntryType, found: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(found.mode() & 0o7777);
    header.set_uid(found.uid().into());
    header.set_gid(found.gid().into());
    header.set_mtime(found.mtime().try_into().unwrap_or(0));
    header
}
