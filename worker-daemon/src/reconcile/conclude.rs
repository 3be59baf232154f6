//! Turns the end of a sandbox into a spool entry.

use bucket_layout::SandboxId;
use bucket_layout::job::{MAX_LOSSES, Outcome};
use bytes::Bytes;
use reporter::{Captured, Row};
use sandbox::{Ending, RunError};

use super::bench::Blame;
use crate::state::{Entry, Event, Running};
use crate::{Exit, Worker};

/// What shells add to a signal's number.
const SIGNAL_EXIT_BASE: i32 = 128;

pub(super) enum Conclusion {
    /// The task waits again, and nothing is held against it.
    NeverStarted,
    /// With the standard output and error that the row cannot hold exactly.
    Report { entry: Box<Entry>, outputs: [Option<Bytes>; 2] },
}

pub(super) fn conclude(
    worker: &Worker,
    id: SandboxId,
    running: &Running,
    end: Result<Exit, RunError>,
    blame: Blame,
) -> Conclusion {
    let Running { job, task, task_id, task_index, .. } = running;
    let row = |outcome, reason| Row {
        attempt: task.history.attempts.saturating_add(1),
        reason,
        worker: Some(worker.config.name.clone()),
        sandbox_id: Some(id),
        ..Row::new(job, task_id, *task_index, outcome, worker.surroundings.now())
    };
    let (position, history) = (task.position, task.history.after_loss());
    let result = |row: Row| Event::Result { position, row: row.into() };
    let loss = |row: Row| match history.losses {
        MAX_LOSSES.. => result(row),
        _ => Event::Loss { position, history, row: row.into() },
    };
    let mut outputs = [None, None];
    let event = match (end, blame) {
        (Err(RunError::Host(_)), _) | (Err(RunError::Template(_)), Blame::Unknown) => {
            return Conclusion::NeverStarted;
        }
        (Err(RunError::Warm(cause)), Blame::Template | Blame::Unknown)
        | (Err(RunError::Template(cause)), Blame::Template) => {
            result(row(Outcome::TemplateError, Some(cause)))
        }
        (Err(RunError::Template(cause) | RunError::Warm(cause)), Blame::Attempt) => {
            loss(row(Outcome::TemplateError, Some(cause)))
        }
        (Err(RunError::Lost(cause)), _) => loss(row(Outcome::WorkerLost, Some(cause))),
        (Ok(exit), _) => {
            let (outcome, exit_code, reason) = read_ending(&exit.ending);
            let row = describe(&exit, Row { exit_code, ..row(outcome, reason) });
            outputs = [
                row.stdout_blob.and(Some(exit.stdout.bytes)),
                row.stderr_blob.and(Some(exit.stderr.bytes)),
            ];
            result(row)
        }
    };
    let entry = Entry { log: running.log, assignment: task.assignment, job: job.id, event };
    Conclusion::Report { entry: entry.into(), outputs }
}

fn read_ending(ending: &Ending) -> (Outcome, Option<i32>, Option<String>) {
    let reason = Some(ending.to_string());
    match *ending {
        Ending::Exited(0) => (Outcome::Succeeded, Some(0), None),
        Ending::Exited(code) => (Outcome::Failed, Some(code), None),
        Ending::Signalled(signal) => {
            (Outcome::Failed, Some(SIGNAL_EXIT_BASE.saturating_add(signal)), reason)
        }
        Ending::NotRunnable(_) | Ending::GuestCrashed(_) => (Outcome::Failed, None, reason),
        Ending::OutOfMemory => {
            (Outcome::OutOfMemory, None, Some("it needed more than its `memory`".to_owned()))
        }
        Ending::TimedOut => (Outcome::TimedOut, None, Some("it ran past its `timeout`".to_owned())),
        Ending::Stopped => (Outcome::Cancelled, None, Some("the job was cancelled".to_owned())),
    }
}

fn describe(exit: &Exit, row: Row) -> Row {
    let (stdout, stderr) = (Captured::of(&exit.stdout.bytes), Captured::of(&exit.stderr.bytes));
    Row {
        stdout: stdout.text,
        stdout_truncated: stdout.truncated || exit.stdout.truncated,
        stdout_blob: stdout.blob,
        stderr: stderr.text,
        stderr_truncated: stderr.truncated || exit.stderr.truncated,
        stderr_blob: stderr.blob,
        accel: Some(exit.accel.clone()),
        started_at: Some(exit.started_at),
        finished_at: exit.started_at.checked_add(exit.duration).unwrap_or(row.finished_at),
        duration_ms: exit.duration.as_millis().try_into().ok(),
        cpu_used_seconds: Some(exit.cpu_used.as_secs_f64()),
        peak_memory_bytes: exit.peak_memory_bytes,
        ..row
    }
}
