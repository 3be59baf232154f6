//! The disk for outputs, written from its start to its end.
//!
//! Writes go past the page cache. That spares a copy and the guest's RAM, and lets the host see
//! them as they happen: it waits for as long as this disk is being written.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

/// Direct writes want their memory, offset and length aligned; no disk wants more than this.
const ALIGNMENT: usize = 4096;

const BUFFER_BYTES: usize = 1 << 20;

/// Far below the minute after which the host gives up.
const SHOW_PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub(super) fn open(disk: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(libc::O_DIRECT).open(disk)
}

pub(super) struct Tape<'a> {
    disk: &'a File,
    memory: Vec<u8>,
    /// Where the aligned buffer starts in `memory`.
    skip: usize,
    /// Where the buffer belongs on the disk.
    offset: u64,
    filled: usize,
    last_write: Instant,
}

impl<'a> Tape<'a> {
    pub(super) fn new(disk: &'a File) -> Self {
        let memory = vec![0; ALIGNMENT + BUFFER_BYTES];
        let skip = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { disk, memory, skip, offset: 0, filled: 0, last_write: Instant::now() }
    }

    pub(super) fn length(&self) -> u64 {
        self.offset + self.filled as u64
    }

    /// For long stretches of work that fill no buffer.
    pub(super) fn show_progress(&mut self) -> io::Result<()> {
        if self.last_write.elapsed() < SHOW_PROGRESS_EVERY { Ok(()) } else { self.flush() }
    }
}

impl Write for Tape<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.filled == BUFFER_BYTES {
            self.flush()?;
            (self.offset, self.filled) = (self.length(), 0);
        }
        let length = data.len().min(BUFFER_BYTES - self.filled);
        self.memory[self.skip + self.filled..][..length].copy_from_slice(&data[..length]);
        self.filled += length;
        Ok(length)
    }

    /// Writes the buffer and keeps it, since its last block may yet grow.
    fn flush(&mut self) -> io::Result<()> {
        let length = self.filled.max(1).next_multiple_of(ALIGNMENT);
        self.last_write = Instant::now();
        self.disk.write_all_at(&self.memory[self.skip..][..length], self.offset)
    }
}
