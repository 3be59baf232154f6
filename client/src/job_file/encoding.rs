//! Opens a file as UTF-8, however it was compressed or encoded. Its content decides, not its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::error::Problem;

const BUFFER_BYTES: usize = 64 << 10;

const GZIP: &[u8] = b"\x1f\x8b";

/// The first bytes of what people may hold tasks in, but Holdfast does not read.
const UNREADABLE: [(&[u8], &str); 8] = [
    (b"PAR1", "Parquet"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zX", "compressed with xz"),
    (b"BZh", "compressed with bzip2"),
    (GZIP, "gzipped twice"),
    (b"\xff\xfe\0\0", "UTF-32"),
    (b"\0\0\xfe\xff", "UTF-32"),
];

type Stream = Box<dyn Read + Send>;

/// The bytes are still to be checked with [`as_text`]. Never seeks, so a pipe will do.
pub(super) fn open(path: &Path) -> Result<BufReader<Stream>, Problem> {
    let file = File::open(path).map_err(unreadable)?;
    let (mut start, mut stream) = peek(Box::new(file))?;
    if start.starts_with(GZIP) {
        (start, stream) = peek(Box::new(MultiGzDecoder::new(stream)))?;
    }
    if let Some((_, format)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
        let help = "save it as UTF-8 text, plain or gzipped; a task list is JSON Lines";
        return Err(Problem::new(format!("the file is {format}"), help));
    }
    let stream = match start[..] {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => Utf16::decode(stream, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => Utf16::decode(stream, u16::from_be_bytes),
        _ => stream,
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, stream))
}

/// Without its byte-order mark. A failure comes with the offset of the first bad byte.
pub(super) fn as_text(bytes: &[u8]) -> Result<&str, (usize, Problem)> {
    str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')).map_err(|error| {
        let cause = format!("the byte {:#04x} is not valid UTF-8", bytes[error.valid_up_to()]);
        (error.valid_up_to(), Problem::new(cause, "save the file as UTF-8"))
    })
}

pub(super) fn unreadable(error: io::Error) -> Problem {
    const COPY_AGAIN: &str = "copy or write it again";
    match error.kind() {
        ErrorKind::NotFound => Problem::new("no such file", "check the path"),
        ErrorKind::IsADirectory => Problem::new("this is a folder", "name a file"),
        ErrorKind::UnexpectedEof => Problem::new("the file is cut short", COPY_AGAIN),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => {
            Problem::new(format!("the file is damaged: {error}"), COPY_AGAIN)
        }
        _ => Problem::new(format!("cannot read it: {error}"), "check the path and its permissions"),
    }
}

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Stream) -> Result<(Vec<u8>, Stream), Problem> {
    let mut start = Vec::new();
    stream.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

/// UTF-16, as Windows PowerShell writes it, read as UTF-8.
struct Utf16 {
    source: BufReader<Stream>,
    to_unit: fn([u8; 2]) -> u16,
    decoded: Cursor<String>,
}

impl Utf16 {
    fn decode(source: Stream, to_unit: fn([u8; 2]) -> u16) -> Stream {
        Box::new(Self { source: BufReader::new(source), to_unit, decoded: Cursor::default() })
    }

    /// Decodes a buffer's worth, and never stops inside a surrogate pair.
    fn refill(&mut self) -> io::Result<()> {
        let mut units = Vec::new();
        while !self.source.fill_buf()?.is_empty() {
            let mut pair = [0; 2];
            self.source.read_exact(&mut pair)?;
            let unit = (self.to_unit)(pair);
            units.push(unit);
            let starts_a_pair = (0xd800..0xdc00).contains(&unit);
            if units.len() >= BUFFER_BYTES + usize::from(starts_a_pair) {
                break;
            }
        }
        let text = String::from_utf16(&units);
        self.decoded = Cursor::new(text.map_err(|e| io::Error::new(ErrorKind::InvalidData, e))?);
        Ok(())
    }
}

impl Read for Utf16 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.decoded.read(buffer)
    }
}
