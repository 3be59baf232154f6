//! `holdfast results`.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bucket_layout::JobName;
use bucket_layout::job::{Job, Outcome as TaskOutcome, ResultIndex};
use client::Client;
use futures::TryStreamExt;
use reporter::Row;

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
}

impl Results {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let job = client.job(&self.job).await?.job;
        let table = (!globals.json)
            .then(|| Table::new(["TASK", "OUTCOME", "EXIT", "TIME", "WORKER", "LAST LINE"]));
        let mut printer = Printer { table, only_failed: self.failed, rows: Vec::new(), bytes: 0 };
        let (mut looks, mut printed) = (Looks::new(&client, &job), BTreeMap::new());
        loop {
            let progress = looks.next().await?;
            let (done, mut news) = (progress.results.tally.total(), progress.results);
            for (log, segments) in &mut news.segments {
                let printed = printed.entry(*log).or_default();
                *segments -= printed;
                *printed |= segments;
            }
            printer.print(&client, &job, &news).await?;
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

struct Printer {
    /// None for JSON.
    table: Option<Table<6>>,
    only_failed: bool,
    rows: Vec<Row>,
    bytes: usize,
}

impl Printer {
    async fn print(
        &mut self,
        client: &Client,
        job: &Job,
        index: &ResultIndex,
    ) -> Result<(), Failure> {
        let mut segments = pin!(client.rows(job, index));
        while let Some(mut rows) = segments.try_next().await? {
            rows.retain(|row| !self.only_failed || row.outcome != TaskOutcome::Succeeded);
            self.bytes += rows
                .iter()
                .map(|row| ROW_BYTES + row.stdout.len() + row.stderr.len())
                .sum::<usize>();
            self.rows.append(&mut rows);
            if self.bytes >= MAX_SORTED_BYTES {
                self.flush()?;
            }
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.rows.sort_unstable_by_key(|row| row.task_index);
        self.bytes = 0;
        let mut rows = self.rows.drain(..);
        let Some(table) = &mut self.table else {
            return rows.try_for_each(|row| output::json(&row));
        };
        for row in rows {
            let (time, gist) =
                (row.duration_ms.map(Duration::from_millis).map(output::span), gist(&row));
            table.push([
                row.task,
                row.outcome.to_string(),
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
