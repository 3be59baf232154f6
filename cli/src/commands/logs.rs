//! `holdfast logs`.

use std::io;
use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use bucket_layout::JobName;
use bucket_layout::job::Job;
use client::job_file::closest;
use client::{Client, Follower};
use futures::TryStreamExt;
use reporter::Row;
use sandbox::MAX_OUTPUT_BYTES;
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Logs {
    /// The job's name
    job: JobName,
    /// The task's id
    task: String,
}

impl Logs {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let row = self.find(&client, &client.job(&self.job).await?.job).await?;
        let [stdout, stderr] = client.outputs(&row).await?;
        if globals.json {
            let [stdout, stderr] = [stdout, stderr].map(|bytes| BASE64_STANDARD.encode(bytes));
            output::json(
                &json!({ "job": row.job, "task": row.task, "stdout_base64": stdout, "stderr_base64": stderr }),
            )?;
            return Ok(Exit::Done);
        }
        output::bytes(io::stdout(), &stdout)?;
        output::bytes(io::stderr(), &stderr)?;
        if [&stdout, &stderr].iter().any(|stream| stream.len() as u64 >= MAX_OUTPUT_BYTES) {
            tracing::warn!("only the first {} MiB of each stream are kept", MAX_OUTPUT_BYTES >> 20);
        } else if let Some(reason) = row.reason.filter(|_| stdout.is_empty() && stderr.is_empty()) {
            output::note(format_args!("no output; {}: {reason}", row.outcome));
        }
        Ok(Exit::Done)
    }

    async fn find(&self, client: &Client, job: &Job) -> Result<Row, Failure> {
        let Self { job: name, task } = self;
        let progress = Follower::new(client, job).look().await?;
        let (mut segments, mut nearest) =
            (pin!(client.rows(job, &progress.results)), None::<String>);
        while let Some(mut rows) = segments.try_next().await? {
            if let Some(at) = rows.iter().position(|row| row.task == *task) {
                return Ok(rows.swap_remove(at));
            }
            let ids =
                nearest.as_deref().into_iter().chain(rows.iter().map(|row| row.task.as_str()));
            nearest = closest(task, ids).map(str::to_owned);
        }
        if !progress.is_complete {
            let text = format!(
                "{name} is unfinished, and none of its results so far is for `{task}`\nhelp: see `holdfast status {name}`"
            );
            return Err(Failure::new(Exit::No, text));
        }
        let help = nearest.map_or(format!("`holdfast results {name}` lists the tasks"), |id| {
            format!("did you mean `{id}`?")
        });
        Err(Failure::bad_input(format_args!("{name} has no task `{task}`\nhelp: {help}")))
    }
}
