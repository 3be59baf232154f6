//! One output stream on its way from the command's pipe, through the mask, into the backlog.

use std::io::{PipeReader, Read};

use crate::backlog::Backlog;
use crate::mask::{Cover, Mask, Secrets};

pub(crate) struct Output {
    pipe: PipeReader,
    mask: Mask,
    pub(crate) backlog: Backlog,
}

impl Output {
    pub(crate) fn new(pipe: PipeReader, secrets: &Secrets, limit: u64) -> Self {
        Self { pipe, mask: secrets.mask(Cover::ThreeStars), backlog: Backlog::new(limit) }
    }

    /// Reads from the pipe once, and returns how many bytes came.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> usize {
        let length = self.pipe.read(buffer).unwrap_or(0);
        if length > 0 && !self.backlog.truncated() {
            self.backlog.append(&self.mask.pass(&buffer[..length]));
        }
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
        self.backlog.append(&self.mask.finish());
    }

    pub(crate) fn into_pipe(self) -> PipeReader {
        self.pipe
    }
}
