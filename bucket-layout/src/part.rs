//! Parts: layers, kernels and inputs, each stored once however many templates and jobs use it.
//!
//! A part is collected only by a compare-and-swap of its record, made after a look at every
//! template and job. So whoever wants to keep one does three things, in this order:
//!
//! 1. It names the part in a record of its own, as staged.
//! 2. It *holds* the part: it checks that this is still the current copy, and rewrites the record.
//! 3. It commits its own record.
//!
//! A sweep that looked before the first step loses its swap to the second, or else the second fails.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Blob, CopyId, Digest, Record, WriteId};

/// One copy of a part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    /// What it is known by before it is made, so that it need not be made twice.
    pub id: Digest,
    /// A part that was collected and is stored again gets a new key.
    pub copy: CopyId,
    /// Its content.
    pub blob: Blob,
}

impl Part {
    /// The id of a part that is known only by its content.
    pub fn id_of(blob: Blob) -> Digest {
        Digest::of_parts([b"content", &blob.digest.as_bytes()[..]])
    }
}

/// What a part's id stands for. It is changed by compare-and-swap, and never deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartRecord {
    /// None once it is collected.
    pub current: Option<Part>,
    /// When it was stored, if nothing has held it since. It is spared for a while, so that an
    /// import may take long, or be interrupted and resumed.
    pub loose_since: Option<Timestamp>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for PartRecord {
    const KIND: [u8; 4] = *b"part";
    const MAX_BYTES: u64 = 4 << 10;
}
