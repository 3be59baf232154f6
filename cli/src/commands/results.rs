//! `holdfast results`.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use bucket_layout::JobName;
use bucket_layout::job::Outcome as TaskOutcome;
use client::Unread;
use futures::TryStreamExt;
use reporter::Row;
use serde::Serialize;

use super::wait::Looks;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash, shorten};

/// Rows are sorted in memory. More than this come as several sorted runs.
const MAX_SORTED_BYTES: usize = 256 << 20;

/// What a row costs besides its output.
const ROW_BYTES: usize = 1 << 10;

const GIST_CHARS: usize = 80;

#[derive(clap::Args)]
pub(crate) struct Results {
    /// The job's name
    job: JobName,
    /// Keep printing results as they arrive, until the job is over
    #[arg(long, short)]
    follow: bool,
    /// Only the tasks that did not succeed
    #[arg(long)]
    failed: bool,
    /// Also the attempts that were retried, lost or superseded
    #[arg(long, conflicts_with = "follow")]
    all_attempts: bool,
}

impl Results {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let job = client.job(&self.job).await?.job;
        let header = ["TASK", "OUTCOME", "EXIT", "TIME", "WORKER", "LAST LINE"];
        let table = (!globals.json).then(|| Table::new(header));
        let mut printer = Printer { table, wanted: &self, lines: Vec::new(), bytes: 0 };
        if self.all_attempts {
            let (mut files, mut seen) = (pin!(client.attempts(&job).await?), BTreeSet::new());
            while let Some(mut attempts) = files.try_next().await? {
                attempts.retain(|attempt| seen.insert(attempt.row.sandbox_id));
                printer.add(attempts.into_iter().map(|it| (it.row, Some(it.superseded))))?;
            }
        }
        let (mut looks, mut unread) = (Looks::new(&client, &job), Unread::default());
        loop {
            let progress = looks.next().await?;
            let mut segments = pin!(client.rows(&job, &unread.of(&progress.results)));
            while let Some(rows) = segments.try_next().await? {
                printer.add(rows.into_iter().map(|row| (row, None)))?;
            }
            printer.flush()?;
            let done = progress.results.tally.total();
            if progress.is_complete {
                return Ok(Exit::Done);
            } else if !self.follow {
                output::note(format_args!(
                    "{done} of {} done so far",
                    output::count(job.tasks.count().into(), "task")
                ));
                return Ok(Exit::Done);
            }
        }
    }
}

struct Printer<'a> {
    /// None for JSON.
    table: Option<Table<6>>,
    wanted: &'a Results,
    /// With, for an attempt that is not the result, whether it was superseded.
    lines: Vec<(Row, Option<bool>)>,
    bytes: usize,
}

/// A line of `--all-attempts --json`.
#[derive(Serialize)]
struct AnyAttempt {
    #[serde(flatten)]
    row: Row,
    accepted: bool,
    superseded: bool,
}

impl Printer<'_> {
    fn add(&mut self, lines: impl Iterator<Item = (Row, Option<bool>)>) -> Result<(), Failure> {
        for line in
            lines.filter(|(row, _)| !self.wanted.failed || row.outcome != TaskOutcome::Succeeded)
        {
            self.bytes += ROW_BYTES + line.0.stdout.len() + line.0.stderr.len();
            self.lines.push(line);
        }
        if self.bytes >= MAX_SORTED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.lines
            .sort_unstable_by_key(|(row, other)| (row.task_index, other.is_none(), row.attempt));
        self.bytes = 0;
        let (mut lines, is_all) = (self.lines.drain(..), self.wanted.all_attempts);
        let Some(table) = &mut self.table else {
            return lines.try_for_each(|(row, other)| match is_all {
                true => output::json(&AnyAttempt {
                    row,
                    accepted: other.is_none(),
                    superseded: other == Some(true),
                }),
                false => output::json(&row),
            });
        };
        for (row, other) in lines {
            let outcome = match other {
                _ if !is_all => row.outcome.to_string(),
                None => format!("{} (attempt {}, the result)", row.outcome, row.attempt),
                Some(true) => format!("{} (attempt {}, superseded)", row.outcome, row.attempt),
                Some(false) => format!("{} (attempt {})", row.outcome, row.attempt),
            };
            let (time, gist) =
                (row.duration_ms.map(Duration::from_millis).map(output::span), gist(&row));
            table.push([
                row.task,
                outcome,
                or_dash(row.exit_code),
                or_dash(time),
                or_dash(row.worker),
                gist,
            ])?;
        }
        table.flush()
    }
}

/// The one line that most likely says what happened.
fn gist(row: &Row) -> String {
    let (stdout, stderr) =
        ((&row.stdout, row.stdout_truncated), (&row.stderr, row.stderr_truncated));
    let streams =
        if row.outcome == TaskOutcome::Succeeded { [stdout, stderr] } else { [stderr, stdout] };
    let reason = row.reason.as_deref().and_then(|reason| reason.lines().next());
    let line = reason.or_else(|| {
        streams.into_iter().find_map(|(text, is_cut)| {
            if is_cut {
                Some("(long output; see `holdfast logs`)")
            } else {
                text.trim_end().lines().next_back()
            }
        })
    });
    shorten(line.unwrap_or_default().trim(), GIST_CHARS)
}
