//! What services have printed lately.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Record, SandboxId};

/// The end of what one service's instances have printed on one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// Oldest first.
    pub lines: Vec<Line>,
}

impl Record for Output {
    const KIND: [u8; 4] = *b"slog";
    const MAX_BYTES: u64 = 1 << 20;
}

/// One line of an [`Output`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// By its worker's clock.
    pub at: Timestamp,
    /// Which VM.
    pub instance: SandboxId,
    /// Who said it.
    pub source: Source,
    /// Without its line break.
    pub text: Bytes,
}

/// Who said a [`Line`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the server's two streams, and its worker")]
pub enum Source {
    Stdout,
    Stderr,
    Holdfast,
}
