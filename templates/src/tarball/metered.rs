//! Stands between a stream and the `tar` crate, which reads headers of any size into memory, and
//! takes a missing end marker for a clean end.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};

use super::EndMarker;

/// What may lie between two files' content. Real long names and extended headers take a few KiB.
pub(super) const MAX_HEADER_BYTES: u64 = 1 << 20;

pub(crate) struct Metered<'a, R> {
    pub(super) input: R,
    pub(super) end: EndMarker,
    /// What was read since the last file's content; `None` while content is being read.
    pub(super) recording: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut recording = self.recording.borrow_mut();
        let mut length = self.input.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            if recording.is_none() || self.end == EndMarker::Required {
                return Err(io::Error::other("the archive ends too early"));
            }
            buffer.fill(0);
            length = buffer.len();
        }
        if let Some(headers) = recording.as_mut() {
            headers.extend_from_slice(&buffer[..length]);
            if headers.len() as u64 > MAX_HEADER_BYTES {
                let limit = MAX_HEADER_BYTES >> 20;
                return Err(io::Error::other(format!("a header is over {limit} MiB")));
            }
        }
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to)
    }
}
