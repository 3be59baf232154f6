//! One attempt at one task: a row of `reports/results/` or `reports/attempts/`.

use bucket_layout::job::{Job, Outcome};
use bucket_layout::{CellName, Digest, JobId, JobName, SandboxId, WorkerName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::columns::table;

/// A row holds this much of each stream, so that a table of many stays quick to scan.
pub const INLINE_OUTPUT_BYTES: usize = 64 << 10;

/// Whom a job belongs to when it names nobody.
const DEFAULT_TENANT: &str = "default";

table! {
    /// The fields are the columns. They are only ever added, and then as optional ones.
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    pub struct Row {
        /// The job's name.
        pub job: JobName,
        /// The job's id.
        pub job_id: JobId,
        /// The task's id.
        pub task: String,
        /// The task's row in its list, from 0.
        pub task_index: u64,
        /// From 1; 0 if the task never started.
        pub attempt: u32,
        /// How it ended.
        pub outcome: Outcome,
        /// Why, where the exit code does not say.
        pub reason: Option<String>,
        /// The main process's; 128 plus the number if a signal ended it.
        pub exit_code: Option<i32>,
        /// The start of standard output, as text.
        pub stdout: String,
        /// Whether the task wrote more than `stdout` holds.
        pub stdout_truncated: bool,
        /// The start of standard error, as text.
        pub stderr: String,
        /// Whether the task wrote more than `stderr` holds.
        pub stderr_truncated: bool,
        /// Whom the job belongs to.
        pub tenant: String,
        /// Where it ran.
        pub cell: CellName,
        /// Who ran it.
        pub worker: Option<WorkerName>,
        /// `kvm` or `tcg`.
        pub accel: Option<String>,
        /// What it ran on.
        pub template_digest: Digest,
        /// By the submitter's clock.
        pub submitted_at: Timestamp,
        /// By the worker's clock.
        pub started_at: Option<Timestamp>,
        /// By the clock of whoever decided the outcome.
        pub finished_at: Timestamp,
        /// From the command's start to its end.
        pub duration_ms: Option<u64>,
        /// As the guest counted it.
        pub cpu_used_seconds: Option<f64>,
        /// As the guest counted it.
        pub peak_memory_bytes: Option<u64>,
        /// The VM. It tells replays of a row of `reports/attempts/` apart from other attempts.
        pub sandbox_id: Option<SandboxId>,
        /// Names the exact bytes under `outputs/`, if `stdout` is not all of them.
        pub stdout_blob: Option<Digest>,
        /// Names the exact bytes under `outputs/`, if `stderr` is not all of them.
        pub stderr_blob: Option<Digest>,
    }
}

impl Row {
    /// The row of a task that has not run; a worker fills in the rest.
    pub fn new(job: &Job, task: &str, task_index: u64, outcome: Outcome, at: Timestamp) -> Self {
        Self {
            job: job.name.clone(),
            job_id: job.id,
            task: task.to_owned(),
            task_index,
            attempt: 0,
            outcome,
            reason: None,
            exit_code: None,
            stdout: String::new(),
            stdout_truncated: false,
            stderr: String::new(),
            stderr_truncated: false,
            tenant: DEFAULT_TENANT.to_owned(),
            cell: job.cell.clone(),
            worker: None,
            accel: None,
            template_digest: job.template.digest(),
            submitted_at: job.submitted_at,
            started_at: None,
            finished_at: at,
            duration_ms: None,
            cpu_used_seconds: None,
            peak_memory_bytes: None,
            sandbox_id: None,
            stdout_blob: None,
            stderr_blob: None,
        }
    }

    /// The outputs that are stored beside the row.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> + use<> {
        self.stdout_blob.into_iter().chain(self.stderr_blob)
    }
}

/// What a row keeps of a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    /// Its start, with anything that is not UTF-8 replaced.
    pub text: String,
    /// Whether there is more.
    pub truncated: bool,
    /// The hash of the exact bytes, if the text is not them.
    pub blob: Option<Digest>,
}

impl Captured {
    /// Cuts between characters, never through one.
    pub fn of(bytes: &[u8]) -> Self {
        let is_continuation = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
        let limit = bytes.len().min(INLINE_OUTPUT_BYTES);
        let cut =
            (limit.saturating_sub(3)..=limit).rfind(|at| !is_continuation(at)).unwrap_or(limit);
        let text = String::from_utf8_lossy(&bytes[..cut]).into_owned();
        let blob = (text.as_bytes() != bytes).then(|| Digest::of(bytes));
        Self { text, truncated: cut < bytes.len(), blob }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_text_needs_no_blob() {
        let expected = Captured { text: "héllo\0".to_owned(), truncated: false, blob: None };
        assert_eq!(Captured::of("héllo\0".as_bytes()), expected);
    }

    #[test]
    fn binary_output_keeps_its_exact_bytes_beside_the_row() {
        let captured = Captured::of(b"a\xffb");
        assert_eq!((captured.text.as_str(), captured.truncated), ("a\u{fffd}b", false));
        assert_eq!(captured.blob, Some(Digest::of(b"a\xffb")));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let text = "€".repeat(INLINE_OUTPUT_BYTES);
        let captured = Captured::of(text.as_bytes());
        assert_eq!(captured.text, "€".repeat(INLINE_OUTPUT_BYTES / 3));
        assert!(captured.truncated && captured.blob.is_some());
    }
}
