//! `holdfast download`.

use std::path::PathBuf;
use std::pin::pin;

use bucket_layout::JobName;
use client::{Client, Downloaded, Follower};
use futures::{StreamExt, TryStreamExt, stream};
use reporter::Row;
use serde_json::json;

use super::logs::Search;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, count, harmless};
use crate::signals;

/// Enough to hide a cloud's latency when the files are small.
const CONCURRENT_TASKS: usize = 4;

#[derive(clap::Args)]
pub(crate) struct Download {
    /// The job's name
    job: JobName,
    /// Only this task's files
    task: Option<String>,
    /// Each task's files go into a new folder here, named after the task
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl Download {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let job = client.job(&self.job).await?.job;
        let progress = Follower::new(&client, &job).look().await?;
        let download = async {
            if let Some(task) = &self.task {
                let mut search = Search::new(&client, &job, task);
                let row = search.look(&progress).await?.ok_or_else(|| search.not_yet())?;
                return self.download(globals, &client, vec![row]).await;
            }
            let (mut segments, mut tasks) = (pin!(client.rows(&job, &progress.results)), 0);
            while let Some(rows) = segments.try_next().await? {
                tasks += self.download(globals, &client, rows).await?;
            }
            Ok(tasks)
        };
        let tasks = signals::interruptible(download).await?;

        if self.task.is_none() && !progress.is_complete {
            let done = progress.results.tally.total();
            output::note(format_args!(
                "{done} of {} done so far",
                count(job.tasks.count().into(), "task")
            ));
        }
        if tasks == 0 {
            output::note(
                "no files to download\nhelp: `outputs` in the job file names those to keep",
            );
        }
        Ok(Exit::Done)
    }

    /// Returns how many of the rows have files.
    async fn download(
        &self,
        globals: &Globals,
        client: &Client,
        rows: Vec<Row>,
    ) -> Result<u64, Failure> {
        let download = async |row: Row| client.download(&row, &self.to).await.map(|it| (row, it));
        let (mut done, mut tasks) =
            (pin!(stream::iter(rows).map(download).buffered(CONCURRENT_TASKS)), 0);
        while let Some((row, downloaded)) = done.try_next().await? {
            row.files_error.inspect(|error| tracing::warn!("task `{}`: {error}", row.task));
            let Some(downloaded) = downloaded else { continue };
            tasks += 1;
            if globals.json {
                let Downloaded { folder, files, refused } = downloaded;
                output::json(
                    &json!({ "task": row.task, "folder": folder.to_string_lossy(), "files": files, "refused": refused }),
                )?;
            } else {
                output::line(describe(&downloaded))?;
            }
        }
        Ok(tasks)
    }
}

pub(super) fn describe(Downloaded { folder, files, refused }: &Downloaded) -> String {
    let folder = harmless(&folder.to_string_lossy());
    match (files, refused) {
        (None, _) => format!("{folder}: there already, and left as it is"),
        (Some(files), 0) => format!("{folder}: {}", count(*files, "file")),
        (Some(files), _) => format!(
            "{folder}: {}; left out {refused} that would lead outside it or are not files",
            count(*files, "file")
        ),
    }
}
