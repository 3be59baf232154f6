//! One task, with every placeholder replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Mebibytes;

/// A task is held in memory whole, by its worker and by its guest.
pub const MAX_TASK_BYTES: usize = 16 << 20;

/// Submitting keeps a hash of each id in memory, to find duplicates.
pub const MAX_TASKS: u64 = 10_000_000;

/// What one sandbox is to run. What is empty is not stored, since a job has millions.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Its row in the user's file, from 0.
    pub index: u64,
    /// Unique within its job.
    pub id: String,
    /// Its image as the user wrote it, in a job that names no template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// In place of the template's entry point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<Vec<String>>,
    /// What follows the entry point. If it is empty, the template's own command does.
    pub command: Vec<String>,
    /// In place of the template's working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// In place of the template's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Variables, over the template's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// All of standard input.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stdin: String,
    /// Text to write before the start, by absolute path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// Globs of the files to keep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// The size of its writable layer.
    pub disk: Mebibytes,
    /// How long it may run.
    pub timeout: Duration,
}

impl Task {
    /// The size of all its text, which [`MAX_TASK_BYTES`] limits.
    pub fn text_bytes(&self) -> usize {
        let pairs = self.env.iter().chain(&self.files).flat_map(|(key, value)| [key, value]);
        let lists = self.entrypoint.iter().flatten().chain(&self.command).chain(&self.outputs);
        let optional = [&self.image, &self.workdir, &self.user].into_iter().flatten();
        pairs.chain(lists).chain(optional).chain([&self.id, &self.stdin]).map(String::len).sum()
    }
}
