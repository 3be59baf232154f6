//! `holdfast logs`.

use std::pin::pin;

use bucket_layout::JobName;
use bucket_layout::job::JobRecord;
use bucket_layout::live::{LiveTask, Tail};
use client::job_file::closest;
use client::{Client, Fleet, Overview, Unread};
use futures::TryStreamExt;
use reporter::Row;
use serde_json::json;

use super::wait::{Looks, demand_sight};
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::streams::{Sink, Streams};

#[derive(clap::Args)]
pub(crate) struct Logs {
    /// The job's name
    job: JobName,
    /// The task's id
    task: String,
    /// Show the task's output while it runs, until it has a result
    #[arg(long, short, conflicts_with = "attempt")]
    follow: bool,
    /// This attempt's output, in place of the result's
    #[arg(long, value_name = "NUMBER")]
    attempt: Option<u32>,
}

impl Logs {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let record = fleet.job(&self.job).await?;
        let fields = json!({ "job": self.job, "task": self.task });
        let mut streams = Streams::new(if globals.json { Sink::Json(fields) } else { Sink::Apart });
        let (client, row) = match self.other_attempt(&fleet, &record).await? {
            Some(found) => found,
            None => self.result(&fleet, &record, &mut streams).await?,
        };
        if let Some(wanted) = self.attempt.filter(|&wanted| wanted != row.attempt) {
            let help = format!("`holdfast results {} --all-attempts` lists them", self.job);
            return Err(Failure::bad_input(format_args!(
                "task `{}` has no attempt {wanted}\nhelp: {help}",
                self.task
            )));
        }
        let whole = client.outputs(&row).await?.map(|bytes| Tail { offset: 0, bytes });
        streams.print(&whole)?;
        if let Some(reason) = row.reason.filter(|_| !globals.json && streams.printed == [0; 2]) {
            output::note(format_args!("no output; {}: {reason}", row.outcome));
        }
        Ok(Exit::Done)
    }

    async fn other_attempt(
        &self,
        fleet: &Fleet,
        record: &JobRecord,
    ) -> Result<Option<Found>, Failure> {
        let Some(wanted) = self.attempt else { return Ok(None) };
        let seen = fleet.look(record).await?;
        let mut files = pin!(seen.attempts());
        while let Some((region, attempts)) = files.try_next().await? {
            let mut rows = attempts.into_iter().map(|attempt| attempt.row);
            if let Some(row) = rows.find(|row| row.task == self.task && row.attempt == wanted) {
                return Ok(Some((region.client.clone(), row)));
            }
        }
        Ok(None)
    }

    /// With `--follow`, it prints what the task writes while it waits.
    async fn result(
        &self,
        fleet: &Fleet,
        record: &JobRecord,
        streams: &mut Streams,
    ) -> Result<Found, Failure> {
        let (mut looks, mut search) = (Looks::new(fleet, record)?, Search::new(&self.task));
        let (mut shown, mut has_said) = (None, false);
        let mut switch_to = |sandbox, streams: &mut Streams| {
            if std::mem::replace(&mut shown, sandbox).is_some_and(|before| Some(before) != sandbox)
            {
                output::note("that attempt is over; this is the next");
                streams.printed = [0; 2];
            }
        };
        loop {
            let seen = looks.next().await?;
            if let Some((client, row)) = search.look(&seen).await? {
                switch_to(row.sandbox_id, streams);
                return Ok((client, row));
            } else if !self.follow {
                return Err(search.not_yet(&seen));
            }
            let Some(live) = seen.live_output(&self.task).await else {
                if !std::mem::replace(&mut has_said, true) {
                    output::note(format_args!("waiting for task `{}` to start", self.task));
                }
                continue;
            };
            has_said = true;
            if let Some(LiveTask { sandbox, streams: tails, .. }) = live
                && (tails.iter().zip(streams.printed).any(|(tail, printed)| tail.end() != printed))
            {
                switch_to(Some(sandbox), streams);
                streams.print(&tails)?;
            }
        }
    }
}

/// A row, and the bucket that has its output.
type Found = (Client, Row);

/// Looks for one task's result, and reads no segment twice.
pub(super) struct Search<'a> {
    task: &'a str,
    unread: Unread,
    nearest: Option<String>,
}

impl<'a> Search<'a> {
    pub(super) fn new(task: &'a str) -> Self {
        Self { task, unread: Unread::default(), nearest: None }
    }

    /// None while it may yet come.
    pub(super) async fn look(&mut self, seen: &Overview) -> Result<Option<Found>, Failure> {
        let (name, task) = (&seen.record.job.name, self.task);
        let mut segments = pin!(seen.rows(&mut self.unread));
        while let Some((region, mut rows)) = segments.try_next().await? {
            if let Some(at) = rows.iter().position(|row| row.task == task) {
                return Ok(Some((region.client.clone(), rows.swap_remove(at))));
            }
            let ids =
                self.nearest.as_deref().into_iter().chain(rows.iter().map(|row| row.task.as_str()));
            self.nearest = closest(task, ids).map(str::to_owned);
        }
        if !seen.is_complete() {
            return Ok(None);
        }
        let help = self
            .nearest
            .as_ref()
            .map_or(format!("`holdfast results {name}` lists the tasks"), |id| {
                format!("did you mean `{id}`?")
            });
        Err(Failure::bad_input(format_args!("{name} has no task `{task}`\nhelp: {help}")))
    }

    pub(super) fn not_yet(&self, seen: &Overview) -> Failure {
        let (name, task) = (&seen.record.job.name, self.task);
        let text = format!(
            "{name} is unfinished, and none of its results so far is for `{task}`\n\
             help: see `holdfast status {name}`, or watch the task with `holdfast logs --follow`"
        );
        demand_sight(seen).err().unwrap_or(Failure::new(Exit::No, text))
    }
}
