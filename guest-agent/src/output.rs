//! One output stream on its way from the command's pipe, through the mask, into the backlog.

use std::io::{ErrorKind, PipeReader, Read};

use crate::backlog::Backlog;
use crate::mask::Mask;
use crate::wakeups::Wakeups;

pub(crate) struct Output {
    pipe: PipeReader,
    mask: Mask,
    pub(crate) backlog: Backlog,
    /// Nothing more can come.
    pub(crate) is_closed: bool,
}

impl Output {
    pub(crate) fn new(pipe: PipeReader, mask: Mask, limit: u64) -> Self {
        Self { pipe, mask, backlog: Backlog::new(limit), is_closed: false }
    }

    /// Reads from the pipe once, and returns how many bytes came.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> usize {
        let read = self.pipe.read(buffer);
        self.is_closed |= read
            .as_ref()
            .map_or_else(|it| it.kind() != ErrorKind::WouldBlock, |&length| length == 0);
        let length = read.unwrap_or(0);
        if length > 0 && !self.backlog.truncated() {
            self.backlog.append(&self.mask.pass(&buffer[..length]));
        }
        length
    }

    /// As [`Self::read`]. None, at no cost, unless there may be something.
    pub(crate) fn read_if_woken(&mut self, buffer: &mut [u8], wakeups: &Wakeups) -> Option<usize> {
        let length = (!self.is_closed && wakeups.may_read(&self.pipe)).then(|| self.read(buffer));
        wakeups.note_read(&self.pipe, length == Some(0));
        length
    }

    /// Takes what the pipe holds now. Its end may never come.
    pub(crate) fn finish(&mut self, buffer: &mut [u8]) {
        let mut left = rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
        while left > 0 {
            match self.read(buffer) {
                0 => break,
                length => left = left.saturating_sub(length),
            }
        }
        self.release();
    }

    /// Lets through what could still have become a secret.
    pub(crate) fn release(&mut self) {
        self.backlog.append(&self.mask.finish());
    }

    pub(crate) fn pipe(&self) -> &PipeReader {
        &self.pipe
    }

    pub(crate) fn into_pipe(self) -> PipeReader {
        self.pipe
    }
}
