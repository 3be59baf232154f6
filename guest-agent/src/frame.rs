//! Messages on a byte stream that can lose a stretch of bytes at any point.
//!
//! ```text
//! 0xC0 | escaped(MessagePack with named fields | CRC-32, little-endian) | 0xC0
//! ```
//!
//! The escaping is SLIP's (RFC 1055), so `0xC0` only ever marks a boundary. A length prefix would
//! not do: when the host dies in mid-frame, the guest would take its successor's first messages
//! for the rest of that frame. Here the torn frame fails its checksum and the next one is read.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

const BOUNDARY: u8 = 0xC0;
const ESCAPE: u8 = 0xDB;
const ESCAPED_BOUNDARY: u8 = 0xDC;
const ESCAPED_ESCAPE: u8 = 0xDD;
const CHECKSUM_BYTES: usize = 4;

/// Messages nest four deep. Without a limit, an unknown field could exhaust the stack.
const MAX_NESTING: usize = 16;

/// Something that travels in frames.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest encoding, before escaping and without the checksum.
    const MAX_BYTES: usize;
}

/// Why a frame was not written, or was skipped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The message is longer than [`Message::MAX_BYTES`].
    #[error("a message is over the limit of {0} bytes")]
    TooLong(usize),
    /// The frame was torn or damaged.
    #[error("a frame failed its checksum")]
    Corrupt,
    /// The frame is whole, but holds no message that this version knows.
    #[error("a frame holds no known message: {0}")]
    Unknown(String),
}

/// Appends `message` to `wire` as one frame. On an error `wire` is unchanged.
pub fn encode<M: Message>(message: &M, wire: &mut Vec<u8>) -> Result<(), FrameError> {
    let mut body =
        rmp_serde::to_vec_named(message).map_err(|error| FrameError::Unknown(error.to_string()))?;
    if body.len() > M::MAX_BYTES {
        return Err(FrameError::TooLong(M::MAX_BYTES));
    }
    body.extend(crc32fast::hash(&body).to_le_bytes());

    wire.push(BOUNDARY);
    let mut copied = 0;
    for special in memchr::memchr2_iter(BOUNDARY, ESCAPE, &body) {
        wire.extend_from_slice(&body[copied..special]);
        let code = if body[special] == BOUNDARY { ESCAPED_BOUNDARY } else { ESCAPED_ESCAPE };
        wire.extend([ESCAPE, code]);
        copied = special + 1;
    }
    wire.extend_from_slice(&body[copied..]);
    wire.push(BOUNDARY);
    Ok(())
}

/// Turns bytes into messages. It does no I/O, never panics, and holds at most one frame.
#[derive(Debug)]
pub struct Decoder<M> {
    body: Vec<u8>,
    after_escape: bool,
    /// Set when the current frame is beyond saving; its bytes are dropped up to the next boundary.
    spoiled: Option<FrameError>,
    message: PhantomData<fn() -> M>,
}

impl<M> Default for Decoder<M> {
    fn default() -> Self {
        Self { body: Vec::new(), after_escape: false, spoiled: None, message: PhantomData }
    }
}

impl<M: Message> Decoder<M> {
    /// Consumes `input` up to the end of the next frame, and returns what that frame held.
    /// `None` means that all of `input` is consumed. An error costs only that one frame.
    pub fn decode(&mut self, input: &mut &[u8]) -> Option<Result<M, FrameError>> {
        while let Some((&byte, rest)) = input.split_first() {
            let after_escape = std::mem::take(&mut self.after_escape);
            match (byte, after_escape) {
                (BOUNDARY, _) => {
                    *input = rest;
                    match self.finish_frame() {
                        Some(result) => return Some(result),
                        None => continue,
                    }
                }
                (ESCAPED_BOUNDARY, true) => self.append(&[BOUNDARY]),
                (ESCAPED_ESCAPE, true) => self.append(&[ESCAPE]),
                (_, true) => self.spoiled = Some(FrameError::Corrupt),
                (ESCAPE, false) => self.after_escape = true,
                (_, false) => {
                    let run = memchr::memchr2(BOUNDARY, ESCAPE, input).unwrap_or(input.len());
                    self.append(&input[..run]);
                    *input = &input[run..];
                    continue;
                }
            }
            *input = rest;
        }
        None
    }

    /// Bytes held of an unfinished frame: never more than [`Message::MAX_BYTES`] and a checksum.
    pub fn buffered_bytes(&self) -> usize {
        self.body.len()
    }

    fn append(&mut self, bytes: &[u8]) {
        if self.body.len() + bytes.len() > M::MAX_BYTES + CHECKSUM_BYTES {
            self.spoiled = Some(FrameError::TooLong(M::MAX_BYTES));
        }
        if self.spoiled.is_none() {
            self.body.extend_from_slice(bytes);
        }
    }

    fn finish_frame(&mut self) -> Option<Result<M, FrameError>> {
        let result = match self.spoiled.take() {
            Some(error) => Some(Err(error)),
            None if self.body.is_empty() => None,
            None => Some(parse(&self.body)),
        };
        self.body.clear();
        result
    }
}

fn parse<M: Message>(body: &[u8]) -> Result<M, FrameError> {
    let (encoded, checksum) = body.split_last_chunk().ok_or(FrameError::Corrupt)?;
    if crc32fast::hash(encoded) != u32::from_le_bytes(*checksum) {
        return Err(FrameError::Corrupt);
    }
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(encoded);
    deserializer.set_max_depth(MAX_NESTING);
    M::deserialize(&mut deserializer).map_err(|error| FrameError::Unknown(error.to_string()))
}
