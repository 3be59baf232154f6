//! The latest output of running tasks. A worker keeps it in one object, however many it runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{JobId, Record, SandboxId};

/// What a worker's tasks have printed lately.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveOutput {
    /// Those that have printed anything.
    pub tasks: Vec<LiveTask>,
}

impl Record for LiveOutput {
    const KIND: [u8; 4] = *b"live";
    const MAX_BYTES: u64 = 16 << 20;
}

/// One attempt that is running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveTask {
    /// Its job.
    pub job: JobId,
    /// Its task.
    pub position: u32,
    /// Its VM.
    pub sandbox: SandboxId,
    /// Standard output and standard error.
    pub streams: [Tail; 2],
}

/// The end of a stream, so far.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    /// How many bytes came before.
    pub offset: u64,
    /// The rest.
    pub bytes: Bytes,
}

impl Tail {
    /// The length of the whole stream.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }
}
