//! Recognises compressed data by its first bytes, whatever the file is called.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

/// Four times what `xz -9` needs; a forged header could otherwise ask for any amount.
const MAX_XZ_MEMORY_BYTES: u64 = 256 << 20;

/// As long as the longest signature.
const SIGNATURE_BYTES: u64 = 7;

/// The content of the file `path`, as by [`decompress`].
pub(crate) fn open_decompressed(path: &Path) -> io::Result<Box<dyn Read>> {
    decompress(BufReader::new(File::open(path)?))
}

/// Whether decompressing the file `path` would change it.
pub(crate) fn is_compressed(path: &Path) -> io::Result<bool> {
    Ok(signature(File::open(path)?)? != signature(open_decompressed(path)?)?)
}

/// The content of `input`, which is gzip, zstd, xz, LZ4 or not compressed.
pub(crate) fn decompress<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let signature = signature(&mut input)?;
    let input = Cursor::new(signature.clone()).chain(input);
    Ok(match signature[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        // Parallel zstd begins with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            use liblzma::stream::{CONCATENATED, Stream};
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        // Kernels use the legacy framing.
        [0x02, 0x21, 0x4c, 0x18, ..] | [0x04, 0x22, 0x4d, 0x18, ..] => {
            Box::new(lz4_flex::frame::FrameDecoder::new(input))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => {
            return Err(io::Error::other("bzip2 is not supported; gzip, zstd and xz are"));
        }
        _ => Box::new(input),
    })
}

/// The first bytes of `input`. One read from a pipe or a socket may return fewer.
fn signature(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(SIGNATURE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

/// All of `input`, unless it is longer than `max_bytes`.
pub(crate) fn read_at_most(input: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}
