//! One task, with every placeholder replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A task is held in memory whole, by its worker and by its guest.
pub const MAX_TASK_BYTES: usize = 16 << 20;

/// Submitting keeps a hash of each id in memory, to find duplicates.
pub const MAX_TASKS: u64 = 10_000_000;

/// What one sandbox is to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// Its row in the user's file, from 0.
    pub index: u64,
    /// Unique within its job.
    pub id: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Variables, over the template's.
    pub env: BTreeMap<String, String>,
    /// All of standard input.
    pub stdin: String,
    /// Text to write before the start, by absolute path.
    pub files: BTreeMap<String, String>,
    /// How long it may run.
    pub timeout: Duration,
}

impl Task {
    /// The size of all its text, which [`MAX_TASK_BYTES`] limits.
    pub fn text_bytes(&self) -> usize {
        let pairs = self.env.iter().chain(&self.files).flat_map(|(key, value)| [key, value]);
        pairs.chain(&self.command).chain([&self.id, &self.stdin]).map(String::len).sum()
    }
}
