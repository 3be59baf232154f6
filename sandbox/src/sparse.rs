//! Files that are mostly holes.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const PIECE_BYTES: u64 = 1 << 20;

/// A file's length, and the stretches of it that hold data.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    length: u64,
    stretches: Vec<Range<u64>>,
}

impl Outline {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let (mut stretches, mut end) = (Vec::new(), 0);
        loop {
            let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(Self { length: file.metadata()?.len(), stretches }),
                start => start?,
            };
            end = rustix::fs::seek(file, SeekFrom::Hole(start))?;
            stretches.push(start..end);
        }
    }

    pub(crate) fn lies_within(&self, length: u64) -> bool {
        self.length == length && self.stretches.iter().all(|stretch| stretch.end <= length)
    }

    /// Hands each piece of the data of `file` to `take`, with its offset.
    pub(crate) fn read(
        &self,
        file: &File,
        mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.for_each_piece(|offset, piece| {
            file.read_exact_at(piece, offset)?;
            take(offset, piece)
        })
    }

    /// Fills the empty `file` from `data`, which holds the stretches end to end.
    pub(crate) fn fill(&self, file: &File, data: &mut impl Read) -> io::Result<()> {
        file.set_len(self.length)?;
        self.for_each_piece(|offset, piece| {
            data.read_exact(piece)?;
            file.write_all_at(piece, offset)
        })
    }

    fn for_each_piece(
        &self,
        mut visit: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; PIECE_BYTES as usize];
        for stretch in &self.stretches {
            for offset in stretch.clone().step_by(PIECE_BYTES as usize) {
                visit(offset, &mut buffer[..PIECE_BYTES.min(stretch.end - offset) as usize])?;
            }
        }
        Ok(())
    }
}

/// Makes a hole of each page that holds only zeros.
pub(crate) fn trim(file: &File) -> io::Result<()> {
    const PAGE: [u8; 4096] = [0; 4096];
    Outline::of(file)?.read(file, |mut offset, piece| {
        let is_zero = Vec::from_iter(piece.chunks(PAGE.len()).map(|page| page == PAGE));
        for run in is_zero.chunk_by(|a, b| a == b) {
            let length = (run.len() * PAGE.len()) as u64;
            if run[0] {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                rustix::fs::fallocate(file, flags, offset, length)?;
            }
            offset += length;
        }
        Ok(())
    })
}

/// Copies `source` into the empty `target`, holes as holes. Copies of one source may overlap.
pub(crate) fn copy(source: &File, target: &File) -> io::Result<()> {
    let outline = Outline::of(source)?;
    target.set_len(outline.length)?;
    outline.read(source, |offset, piece| target.write_all_at(piece, offset))
}
