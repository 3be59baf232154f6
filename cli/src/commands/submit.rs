//! `holdfast submit`.

use std::path::PathBuf;

use bucket_layout::job::JobRecord;
use bucket_layout::{BucketError, JobName, Surroundings};
use client::job_file::{JobFile, Overrides};
use client::{CellWatcher, Client, Draft, Submission};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, count};

#[derive(clap::Args)]
pub(crate) struct Submit {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// Use this name in place of the file's
    #[arg(long)]
    name: Option<JobName>,
    /// Use this task list in place of the file's
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    /// Check everything, and submit nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Submit {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (client, draft) = self.prepare(globals).await?;
        if self.dry_run {
            let existing = client.rehearse(&draft).await?;
            let (name, tasks) = (&draft.name, draft.tasks.count());
            return match existing {
                _ if globals.json => output::json(&json!({ "job": name, "tasks": tasks, "new": existing.is_none(), "dry_run": true })),
                Some(record) => output::line(describe(&Submission { record, is_new: false })),
                None => output::line(format_args!("would submit {name}: {}", count(tasks.into(), "task"))),
            }
            .map(|()| Exit::Done);
        }

        let submission = client.submit(&draft, &globals.cell).await?;
        let JobRecord { job, .. } = &submission.record;
        if globals.json {
            output::json(&json!({
                "job": job.name,
                "job_id": job.id,
                "cell": job.cell,
                "tasks": job.tasks.count(),
                "submitted_at": job.submitted_at,
                "new": submission.is_new,
            }))?;
        } else {
            output::line(describe(&submission))?;
        }
        // The job is in, so a failure to give advice is none of this command.
        if submission.is_new
            && let Ok(view) = CellWatcher::new(&client, &job.cell).look().await
        {
            for obstacle in view.obstacles(job) {
                output::note(format_args!(
                    "warning: {}\nhelp: {}",
                    obstacle.problem, obstacle.remedy
                ));
            }
        }
        Ok(Exit::Done)
    }

    /// Reads every task before it turns to the bucket.
    pub(super) async fn prepare(&self, globals: &Globals) -> Result<(Client, Draft), Failure> {
        let overrides = Overrides { name: self.name.clone(), tasks: self.tasks.clone() };
        let draft = Draft::read(&JobFile::load(&self.file, &overrides)?)?;
        let bucket = globals.bucket()?;
        let is_new_user = globals.is_default_bucket() && globals.is_missing_folder()?;
        match bucket.fleet().await {
            Ok(fleet) => Ok((Client { bucket, fleet, surroundings: Surroundings::real() }, draft)),
            Err(error) if !is_new_user && !matches!(error, BucketError::NoMarker(_)) => {
                Err(error.into())
            }
            // What such a user lacks is a template; the bucket comes with it.
            Err(_) => Err(Failure::bad_input(format_args!(
                "{}: no template `{}`, nor any other, in {bucket}\nhelp: {}",
                draft.template_location,
                draft.template,
                Client::how_to_build(&draft.template)
            ))),
        }
    }
}

pub(super) fn describe(submission: &Submission) -> String {
    let job = &submission.record.job;
    let (name, tasks) = (&job.name, count(job.tasks.count().into(), "task"));
    if submission.is_new {
        format!("submitted {name}: {tasks}, to cell {}", job.cell)
    } else {
        format!(
            "{name} was already submitted at {:.0}, with the same {tasks}; to run them anew, give it another --name",
            job.submitted_at
        )
    }
}
