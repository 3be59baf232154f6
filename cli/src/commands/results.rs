//! `holdfast results`.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use bucket_layout::job::Outcome as TaskOutcome;
use bucket_layout::{JobName, RegionName};
use client::{Region, Unread};
use futures::TryStreamExt;
use reporter::{Export, Row};
use serde::Serialize;

use super::wait::{Looks, demand_sight};
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::replacement::Replacement;
use crate::table::{Table, or_dash, shorten};
use crate::{output, signals};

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
    /// Write them to this Parquet file, instead of printing them
    #[arg(long, value_name = "FILE", conflicts_with_all = ["all_attempts", "follow"])]
    parquet: Option<PathBuf>,
}

impl Results {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let printing = self.print(globals);
        if self.follow { signals::while_read(printing).await } else { printing.await }
    }

    async fn print(&self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let mut looks = Looks::new(&fleet, &fleet.job(&self.job).await?)?;
        let header = ["TASK", "OUTCOME", "EXIT", "TIME", "WORKER", "LAST LINE"];
        let form = match &self.parquet {
            Some(path) => {
                let file = Replacement::of(path).map_err(|error| {
                    Failure::bad_input(format_args!(
                        "cannot write {}: {error}\nhelp: give --parquet another path",
                        path.display()
                    ))
                })?;
                let export = Export::to(file);
                Form::Parquet(export.map_err(|error| self.unwritable(error))?.into())
            }
            None if globals.json => Form::Json,
            None => Form::Table(Table::new(header)),
        };
        let mut printer = Printer { form, wanted: self, lines: Vec::new(), bytes: 0 };
        let (mut seen, mut unread, mut told) = (looks.next().await?, Unread::default(), Vec::new());
        if self.all_attempts {
            let (mut files, mut sandboxes) = (pin!(seen.attempts()), BTreeSet::new());
            while let Some((region, mut attempts)) = files.try_next().await? {
                attempts.retain(|attempt| sandboxes.insert(attempt.row.sandbox_id));
                printer
                    .add(region, attempts.into_iter().map(|it| (it.row, Some(it.superseded))))?;
            }
        }
        loop {
            let mut segments = Box::pin(seen.rows(&mut unread));
            while let Some((region, rows)) = segments.try_next().await? {
                printer.add(region, rows.into_iter().map(|row| (row, None)))?;
            }
            drop(segments);
            printer.flush()?;
            if seen.is_complete() {
                return printer.finish();
            } else if !self.follow {
                let (done, all) = (seen.tally().total(), output::count(seen.tasks(), "task"));
                demand_sight(&seen)?;
                output::note(format_args!("{done} of {all} done so far"));
                return printer.finish();
            }
            let outages = seen.outages();
            for outage in outages.iter().filter(|it| !told.contains(&it.region)) {
                tracing::warn!("still waiting: {}", outage.cause());
            }
            told = outages.iter().map(|it| it.region.clone()).collect();
            seen = looks.next().await?;
        }
    }

    fn unwritable(&self, error: io::Error) -> Failure {
        Failure::unable(format_args!(
            "cannot write {}: {error}\nhelp: check the space on its disk",
            self.parquet.clone().unwrap_or_default().display()
        ))
    }
}

enum Form {
    Table(Table<6>),
    Json,
    Parquet(Box<Export<Replacement>>),
}

struct Printer<'a> {
    form: Form,
    wanted: &'a Results,
    /// With, for an attempt that is not the result, whether it was superseded.
    lines: Vec<(Row, Option<bool>, Option<RegionName>)>,
    bytes: usize,
}

/// A line of `--json`.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    row: Row,
    /// No row has this: a bucket does not know what a fleet file calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<RegionName>,
    #[serde(flatten)]
    standing: Option<Standing>,
}

/// What `--all-attempts` adds.
#[derive(Serialize)]
struct Standing {
    accepted: bool,
    superseded: bool,
}

impl Printer<'_> {
    fn add(
        &mut self,
        region: &Region,
        lines: impl Iterator<Item = (Row, Option<bool>)>,
    ) -> Result<(), Failure> {
        for (row, other) in
            lines.filter(|(row, _)| !self.wanted.failed || row.outcome != TaskOutcome::Succeeded)
        {
            self.bytes += ROW_BYTES + row.stdout.len() + row.stderr.len();
            self.lines.push((row, other, region.name.clone()));
        }
        if self.bytes >= MAX_SORTED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.lines
            .sort_unstable_by_key(|(row, other, _)| (row.task_index, other.is_none(), row.attempt));
        self.bytes = 0;
        let (mut lines, is_all) = (self.lines.drain(..), self.wanted.all_attempts);
        let table = match &mut self.form {
            Form::Table(table) => table,
            Form::Json => {
                return lines.try_for_each(|(row, other, region)| {
                    let standing =
                        Standing { accepted: other.is_none(), superseded: other == Some(true) };
                    output::json(&Line { row, region, standing: is_all.then_some(standing) })
                });
            }
            Form::Parquet(export) => {
                let added = export.add(lines.map(|(row, _, region)| (row, region)));
                return added.map_err(|error| self.wanted.unwritable(error));
            }
        };
        for (row, other, _) in lines {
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

    fn finish(self) -> Outcome {
        if let Form::Parquet(export) = self.form {
            export
                .finish()
                .and_then(Replacement::commit)
                .map_err(|error| self.wanted.unwritable(error))?;
        }
        Ok(Exit::Done)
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
