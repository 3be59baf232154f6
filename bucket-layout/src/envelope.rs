//! The wrapping of every stored record, in a bucket or a state folder.
//!
//! ```text
//! "HOLDFAST" | kind: 4 letters | version: u16 | body length: u32 | checksum: 16 bytes | body
//! ```
//!
//! Integers are little-endian. The checksum is half of the BLAKE3 hash of everything else. The body
//! is MessagePack with named fields, so a field with a default can be added within a version.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 8] = b"HOLDFAST";
const PREAMBLE_BYTES: usize = 18;
const CHECKSUM_BYTES: usize = 16;

/// All that comes before the body. It differs whenever that does.
pub(crate) const HEADER_BYTES: usize = PREAMBLE_BYTES + CHECKSUM_BYTES;

/// No record nests half this deep; an unknown field that does would exhaust the stack.
const MAX_DEPTH: usize = 32;

/// A parser's complaint quotes what it met, and ends up in logs, statuses and plans.
const MAX_COMPLAINT_CHARS: usize = 200;

/// Something that is stored whole, under a kind and a version.
pub trait Record: Serialize + DeserializeOwned {
    /// Tells it from every other record.
    const KIND: [u8; 4];
    /// Raised when an older reader would misunderstand it.
    const VERSION: u16 = 1;
    /// The largest that a reader accepts.
    const MAX_BYTES: u64;

    /// What is absurd about it, if it is something that would harm a reader who believed it.
    fn absurdity(&self) -> Option<&'static str> {
        None
    }

    /// Wraps it for storing.
    fn encode(&self) -> Bytes {
        let body = rmp_serde::to_vec_named(self).expect("records are plain data");
        let length = u32::try_from(body.len()).unwrap_or(u32::MAX).to_le_bytes();
        let preamble = [&MAGIC[..], &Self::KIND, &Self::VERSION.to_le_bytes(), &length].concat();
        [&preamble[..], &checksum(&preamble, &body), &body].concat().into()
    }

    /// Checks and unwraps it.
    fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let (preamble, rest) = match bytes.split_first_chunk::<PREAMBLE_BYTES>() {
            _ if bytes.is_empty() => return Err(Flaw::Empty),
            _ if bytes.len() as u64 > Self::MAX_BYTES => return Err(Flaw::Oversized),
            _ if !MAGIC.iter().zip(bytes).all(|(a, b)| a == b) => return Err(Flaw::WrongKind),
            parts => parts.ok_or(Flaw::Truncated)?,
        };
        let [.., k0, k1, k2, k3, v0, v1, l0, l1, l2, l3] = *preamble;
        let (sum, body) = rest.split_first_chunk::<CHECKSUM_BYTES>().ok_or(Flaw::Truncated)?;
        if body.len() < u32::from_le_bytes([l0, l1, l2, l3]) as usize {
            return Err(Flaw::Truncated);
        }
        if *sum != checksum(preamble, body) {
            return Err(Flaw::Checksum);
        }
        if [k0, k1, k2, k3] != Self::KIND {
            return Err(Flaw::WrongKind);
        }
        let version = u16::from_le_bytes([v0, v1]);
        if version > Self::VERSION {
            return Err(Flaw::NewerFormat { found: version, known: Self::VERSION });
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(body);
        reader.set_max_depth(MAX_DEPTH);
        let record = Self::deserialize(&mut reader).map_err(Flaw::malformed)?;
        record.absurdity().map_or(Ok(record), |absurdity| Err(Flaw::malformed(absurdity)))
    }
}

fn checksum(preamble: &[u8], body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    crate::Digest::of_parts([preamble, body]).shorten()
}

/// Why stored bytes cannot be believed. Each reads as the end of "the object …".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// Something else says that it exists.
    #[error("is missing")]
    Missing,
    /// It has no bytes.
    #[error("is empty")]
    Empty,
    /// It ends too soon.
    #[error("is truncated")]
    Truncated,
    /// It is above its kind's limit.
    #[error("is larger than anything that Holdfast writes there")]
    Oversized,
    /// A bit of it changed.
    #[error("does not match its checksum")]
    Checksum,
    /// It is another record, or none.
    #[error("is not the kind of object that belongs there")]
    WrongKind,
    /// A later release wrote it.
    #[error("has format version {found}, and this Holdfast reads up to {known}: upgrade it")]
    NewerFormat {
        /// The object's version.
        found: u16,
        /// The newest that this release reads.
        known: u16,
    },
    /// It is intact, but was written for another place.
    #[error("belongs to another {0}")]
    Foreign(&'static str),
    /// It is intact, but the reader has seen a later one.
    #[error("is older than one that was already seen")]
    Older,
    /// It is intact, but makes no sense.
    #[error("is malformed: {0}")]
    Malformed(String),
}

impl Flaw {
    /// [`Flaw::Malformed`], with no more of the complaint than a person would read.
    pub fn malformed(complaint: impl ToString) -> Self {
        Self::Malformed(complaint.to_string().chars().take(MAX_COMPLAINT_CHARS).collect())
    }
}
