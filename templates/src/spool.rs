//! Scratch space in one nameless file, which not even a killed process leaves behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Result;
use crate::error::IoContext;

/// Large enough that system calls cost little beside the copying.
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Spool {
    file: Arc<File>,
    folder: PathBuf,
    end: u64,
    buffer: Vec<u8>,
}

impl Spool {
    pub(crate) fn create_in(folder: &Path) -> Result<Self> {
        let file = Arc::new(tempfile::tempfile_in(folder).writing(folder)?);
        Ok(Self { file, folder: folder.to_owned(), end: 0, buffer: vec![0; BUFFER_BYTES] })
    }

    /// Appends all of `content`, which comes from the user's file `name`.
    pub(crate) fn add(&mut self, mut content: impl Read, name: &Path) -> Result<Extent> {
        let start = self.end;
        // Not `io::copy`, whose error does not tell a damaged source from a full disk.
        loop {
            let length = content.read(&mut self.buffer).reading(name)?;
            if length == 0 {
                return Ok(Extent::new(self.file.clone(), start, self.end - start));
            }
            (&*self.file).write_all(&self.buffer[..length]).writing(&self.folder)?;
            self.end += length as u64;
        }
    }
}

/// A part of an open file. Each clone is read on its own, from any thread.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    file: Arc<File>,
    start: u64,
    bytes: u64,
}

impl Extent {
    pub(crate) fn new(file: Arc<File>, start: u64, bytes: u64) -> Self {
        Self { file, start, bytes }
    }

    pub(crate) fn length(&self) -> u64 {
        self.bytes
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.bytes.min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..wanted], self.start)?;
        self.start += length as u64;
        self.bytes -= length as u64;
        Ok(length)
    }
}
