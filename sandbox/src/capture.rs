//! A command's output on the host. A file's length is the only record of how much has arrived.
//!
//! The writes block, briefly, on purpose: one handed to another thread could land after a
//! cancelled run's successor had measured the file.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use guest_agent::protocol::{PerStream, Stream, WINDOW_BYTES};

use crate::MAX_OUTPUT_BYTES;

/// Often enough to keep the guest's window open, and seldom enough that a guest which reads
/// nothing cannot make acknowledgements pile up.
const ACKNOWLEDGE_EVERY_BYTES: u64 = WINDOW_BYTES / 4;

pub(crate) struct Capture {
    files: PerStream<File>,
    received: PerStream<u64>,
    unacknowledged: u64,
}

impl Capture {
    /// Opens the files, and goes on from where they end.
    pub(crate) fn open(paths: &PerStream<PathBuf>) -> io::Result<Self> {
        let open = |path| File::options().append(true).create(true).open(path);
        let (stdout, stderr) = (open(&paths.stdout)?, open(&paths.stderr)?);
        let received =
            PerStream { stdout: stdout.metadata()?.len(), stderr: stderr.metadata()?.len() };
        Ok(Self { files: PerStream { stdout, stderr }, received, unacknowledged: 0 })
    }

    pub(crate) fn received(&self) -> PerStream<u64> {
        self.received
    }

    /// Stores a piece if it is the next one, up to the cap. Says whether to acknowledge now.
    pub(crate) fn store(&mut self, stream: Stream, offset: u64, data: &[u8]) -> io::Result<bool> {
        if offset != self.received[stream] {
            return Ok(false);
        }
        let length = MAX_OUTPUT_BYTES.saturating_sub(offset).min(data.len() as u64);
        self.files[stream].write_all(&data[..length as usize])?;
        self.received[stream] += length;
        self.unacknowledged += length;
        let due = self.unacknowledged >= ACKNOWLEDGE_EVERY_BYTES;
        if due {
            self.unacknowledged = 0;
        }
        Ok(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_can_neither_skip_nor_repeat_nor_pass_the_cap() {
        let dir = tempfile::tempdir().unwrap();
        let paths = PerStream { stdout: "out", stderr: "err" }.map(|name| dir.path().join(name));
        File::create(&paths.stderr).unwrap().set_len(MAX_OUTPUT_BYTES - 1).unwrap();
        let mut capture = Capture::open(&paths).unwrap();

        for (offset, data) in [(0, "ab"), (0, "again"), (u64::MAX, "far"), (2, "c")] {
            capture.store(Stream::Stdout, offset, data.as_bytes()).unwrap();
        }
        for offset in [MAX_OUTPUT_BYTES - 1, MAX_OUTPUT_BYTES] {
            capture.store(Stream::Stderr, offset, b"too much").unwrap();
        }
        assert_eq!(std::fs::read(&paths.stdout).unwrap(), b"abc");
        assert_eq!(paths.stderr.metadata().unwrap().len(), MAX_OUTPUT_BYTES);
    }
}
