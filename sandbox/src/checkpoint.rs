//! A long-lived sandbox as one file, which any host like this one can resume.
//!
//! ```text
//! perhaps encrypted( zstd( the disk's outline | its stretches in use | QEMU's migration stream ) )
//! ```
//!
//! It holds all the guest's RAM, so it depends on no snapshot. Of the disks it holds only the
//! writable one. Whoever stores it keeps its hash.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use crate::cipher::{Decrypting, Encrypting, Key};
use crate::sparse::Outline;

/// Twice as fast as the default, for a few percent.
const COMPRESSION_LEVEL: i32 = 1;

const BUFFER_BYTES: usize = 256 << 10;

/// Millions of stretches.
const MAX_OUTLINE_BYTES: u64 = 64 << 20;

/// What a checkpoint is known by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checksum {
    /// BLAKE3, of the whole file.
    pub hash: [u8; 32],
    /// Its length.
    pub bytes: u64,
}

pub(crate) fn write(
    out: File,
    key: Option<&Key>,
    disk: &File,
    state: impl Read,
) -> io::Result<Checksum> {
    let out = Encrypting::new(Hashing::new(out), key)?;
    let mut out =
        BufWriter::with_capacity(BUFFER_BYTES, zstd::Encoder::new(out, COMPRESSION_LEVEL)?);
    let outline = Outline::of(disk)?;
    rmp_serde::encode::write_named(&mut out, &outline).map_err(io::Error::other)?;
    outline.read(disk, |_, piece| out.write_all(piece))?;
    pump(state, &mut out)?;
    Ok(out.into_inner()?.finish()?.finish()?.checksum())
}

/// Fills `disk`, which has its length already, and then feeds QEMU. Nothing may run unless this succeeds.
pub(crate) fn read(
    (file, expected): (File, Checksum),
    key: Option<&Key>,
    disk: &File,
    mut qemu: impl Write,
) -> io::Result<()> {
    let mut file = Hashing::new(file);
    let unpacked = (|| {
        let stored = BufReader::with_capacity(BUFFER_BYTES, Decrypting::new(&mut file, key)?);
        let mut content = zstd::Decoder::with_buffer(stored)?;
        let outline = rmp_serde::from_read((&mut content).take(MAX_OUTLINE_BYTES));
        let outline: Outline = outline.map_err(io::Error::other)?;
        if !outline.lies_within(disk.metadata()?.len()) {
            return Err(io::Error::other("its disk is of another size"));
        }
        outline.fill(disk, &mut content)?;
        match pump(content, &mut qemu) {
            // QEMU need not read the description that trails the state, and says if it lacks more.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
                ) =>
            {
                Ok(())
            }
            fed => fed,
        }
    })();
    pump(&mut file, &mut io::sink())?;
    if file.checksum() != expected {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not match its checksum"));
    }
    unpacked
}

/// `io::copy`, in pieces that are large enough for hashing and sockets to be fast.
fn pump(mut from: impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

/// Hashes all that passes through.
pub(crate) struct Hashing<F>(F, blake3::Hasher);

impl<F> Hashing<F> {
    pub(crate) fn new(file: F) -> Self {
        Self(file, blake3::Hasher::new())
    }

    pub(crate) fn checksum(&self) -> Checksum {
        Checksum { hash: self.1.finalize().into(), bytes: self.1.count() }
    }
}

impl<F: Read> Read for Hashing<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&length| _ = self.1.update(&out[..length]))
    }
}

impl<F: Write> Write for Hashing<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data).inspect(|&length| _ = self.1.update(&data[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn disk() -> File {
        tempfile::tempfile().inspect(|disk| disk.set_len(8 << 20).unwrap()).unwrap()
    }

    #[test]
    fn a_disk_and_a_state_come_back_unless_a_bit_has_changed() {
        for key in [None, Some(Key::from_text("key"))] {
            let (file, written, restored) = (tempfile::tempfile().unwrap(), disk(), disk());
            written.write_all_at(b"kept", 5 << 20).unwrap();
            let sum =
                write(file.try_clone().unwrap(), key.as_ref(), &written, &b"state"[..]).unwrap();
            let unpack = || {
                let (mut file, mut state) = (file.try_clone().unwrap(), Vec::new());
                file.rewind().unwrap();
                read((file, sum), key.as_ref(), &restored, &mut state).map(|()| state)
            };
            assert_eq!(unpack().unwrap(), b"state");
            let mut text = [0; 4];
            restored.read_exact_at(&mut text, 5 << 20).unwrap();
            assert_eq!(&text, b"kept");

            file.write_all_at(b"!!", sum.bytes / 2).unwrap();
            assert_eq!(unpack().unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
