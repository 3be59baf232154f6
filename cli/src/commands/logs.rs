//! `holdfast logs`.

use std::pin::pin;

use bucket_layout::JobName;
use bucket_layout::job::Job;
use bucket_layout::live::{LiveTask, Tail};
use client::job_file::closest;
use client::{Client, Progress, Unread};
use futures::TryStreamExt;
use reporter::Row;
use serde_json::json;

use super::wait::Looks;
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
        let client = globals.client().await?;
        let job = client.job(&self.job).await?.job;
        let fields = json!({ "job": self.job, "task": self.task });
        let mut streams = Streams::new(if globals.json { Sink::Json(fields) } else { Sink::Apart });
        let row = match self.other_attempt(&client, &job).await? {
            Some(row) => row,
            None => self.result(&client, &job, &mut streams).await?,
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

    async fn other_attempt(&self, client: &Client, job: &Job) -> Result<Option<Row>, Failure> {
        let Some(wanted) = self.attempt else { return Ok(None) };
        let mut files = pin!(client.attempts(job).await?);
        while let Some(attempts) = files.try_next().await? {
            let mut rows = attempts.into_iter().map(|attempt| attempt.row);
            if let Some(row) = rows.find(|row| row.task == self.task && row.attempt == wanted) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// With `--follow`, it prints what the task writes while it waits.
    async fn result(
        &self,
        client: &Client,
        job: &Job,
        streams: &mut Streams,
    ) -> Result<Row, Failure> {
        let (mut looks, mut search) =
            (Looks::new(client, job), Search::new(client, job, &self.task));
        let (mut shown, mut has_said) = (None, false);
        let mut switch_to = |sandbox, streams: &mut Streams| {
            if std::mem::replace(&mut shown, sandbox).is_some_and(|before| Some(before) != sandbox)
            {
                output::note("that attempt is over; this is the next");
                streams.printed = [0; 2];
            }
        };
        loop {
            let progress = looks.next().await?;
            if let Some(row) = search.look(&progress).await? {
                switch_to(row.sandbox_id, streams);
                return Ok(row);
            } else if !self.follow {
                return Err(search.not_yet());
            }
            let Some(place) = progress.cell.and_then(|view| view.whereabouts(job, &self.task))
            else {
                if !std::mem::replace(&mut has_said, true) {
                    output::note(format_args!("waiting for task `{}` to start", self.task));
                }
                continue;
            };
            has_said = true;
            // A look that fails is only a moment's delay.
            if let Ok(Some(LiveTask { sandbox, streams: tails, .. })) =
                client.live_output(job, place).await
                && (tails.iter().zip(streams.printed).any(|(tail, printed)| tail.end() != printed))
            {
                switch_to(Some(sandbox), streams);
                streams.print(&tails)?;
            }
        }
    }
}

/// Looks for one task's result, and reads no segment twice.
pub(super) struct Search<'a> {
    client: &'a Client,
    job: &'a Job,
    task: &'a str,
    unread: Unread,
    nearest: Option<String>,
}

impl<'a> Search<'a> {
    pub(super) fn new(client: &'a Client, job: &'a Job, task: &'a str) -> Self {
        Self { client, job, task, unread: Unread::default(), nearest: None }
    }

    /// None while it may yet come.
    pub(super) async fn look(&mut self, progress: &Progress) -> Result<Option<Row>, Failure> {
        let (name, task) = (&self.job.name, self.task);
        let mut segments = pin!(self.client.rows(self.job, &self.unread.of(&progress.results)));
        while let Some(mut rows) = segments.try_next().await? {
            if let Some(at) = rows.iter().position(|row| row.task == task) {
                return Ok(Some(rows.swap_remove(at)));
            }
            let ids =
                self.nearest.as_deref().into_iter().chain(rows.iter().map(|row| row.task.as_str()));
            self.nearest = closest(task, ids).map(str::to_owned);
        }
        if !progress.is_complete {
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

    pub(super) fn not_yet(&self) -> Failure {
        let (name, task) = (&self.job.name, self.task);
        let text = format!(
            "{name} is unfinished, and none of its results so far is for `{task}`\n\
             help: see `holdfast status {name}`, or watch the task with `holdfast logs --follow`"
        );
        Failure::new(Exit::No, text)
    }
}
