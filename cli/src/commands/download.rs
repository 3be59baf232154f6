//! `holdfast download`.

use std::path::{Path, PathBuf};
use std::pin::pin;

use bucket_layout::JobName;
use client::{Client, Destination, Downloaded, FolderState, Unread};
use futures::{StreamExt, TryStreamExt, stream};
use reporter::Row;
use serde_json::json;

use super::logs::Search;
use super::wait::demand_sight;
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
    /// Replace a task's folder if it is there
    #[arg(long)]
    overwrite: bool,
}

impl Download {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let job = fleet.look(&fleet.job(&self.job).await?).await?;
        let mut seen = Seen::default();
        let download = async {
            if let Some(task) = &self.task {
                let mut search = Search::new(task);
                let (client, row) = search.look(&job).await?.ok_or_else(|| search.not_yet(&job))?;
                return self.download(globals, &client, vec![row], &mut seen).await;
            }
            let mut segments = pin!(job.rows(&mut Unread::default()));
            while let Some((region, rows)) = segments.try_next().await? {
                self.download(globals, &region.client, rows, &mut seen).await?;
            }
            demand_sight(&job)
        };
        signals::interruptible(download).await?;

        if self.task.is_none() && !job.is_complete() {
            let (done, all) = (job.tally().total(), count(job.tasks(), "task"));
            output::note(format_args!("{done} of {all} done so far"));
        }
        if !seen.has_files {
            output::note("no files to download: the job has no `outputs`, or none matched");
        }
        seen.in_the_way
            .map_or(Ok(Exit::Done), |folder| Err(Failure::new(Exit::No, in_the_way(&folder))))
    }

    async fn download(
        &self,
        globals: &Globals,
        client: &Client,
        rows: Vec<Row>,
        seen: &mut Seen,
    ) -> Result<(), Failure> {
        let download = async |row: Row| {
            let place = Destination::new(&self.to, &row.task, self.overwrite)?;
            client.download(&row, place).await.map(|it| (row, it))
        };
        let mut done = pin!(stream::iter(rows).map(download).buffered(CONCURRENT_TASKS));
        while let Some((row, downloaded)) = done.try_next().await? {
            row.files_error.inspect(|error| tracing::warn!("task `{}`: {error}", row.task));
            let Some(downloaded) = downloaded else { continue };
            let Downloaded { folder, state, files, refused } = &downloaded;
            seen.has_files = true;
            if *state == FolderState::InTheWay {
                seen.in_the_way.get_or_insert(folder.clone());
            }
            if globals.json {
                let folder = folder.to_string_lossy();
                output::json(
                    &json!({ "task": row.task, "folder": folder, "state": state, "files": files, "refused": refused }),
                )?;
            } else {
                output::line(describe(&downloaded))?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Seen {
    has_files: bool,
    /// The first such folder.
    in_the_way: Option<PathBuf>,
}

pub(super) fn in_the_way(folder: &Path) -> String {
    format!(
        "{} holds other files, or has been changed\nhelp: pass --overwrite, or another --to",
        folder.display()
    )
}

pub(super) fn describe(Downloaded { folder, state, files, refused }: &Downloaded) -> String {
    let (folder, files) = (harmless(&folder.to_string_lossy()), count(*files, "file"));
    match (state, refused) {
        (FolderState::Present, _) => format!("{folder}: there already"),
        (FolderState::InTheWay, _) => {
            format!("{folder}: something else is there, and is left as it is")
        }
        (FolderState::Written, 0) => format!("{folder}: {files}"),
        (FolderState::Written, _) => {
            format!("{folder}: {files}; left out {refused}, such as links that lead outside it")
        }
    }
}
