//! `holdfast submit`.

use std::path::PathBuf;

use bucket_layout::job::{Job, JobRecord};
use bucket_layout::{BucketError, JobName, Surroundings};
use client::job_file::{JobFile, Overrides};
use client::{CellWatcher, Client, Draft, Source, Submission};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::import::{self, KernelChoice};
use crate::output::{self, count};
use crate::{folders, signals};

#[derive(clap::Args)]
pub(crate) struct Submit {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// Use this name in place of the file's
    #[arg(long)]
    name: Option<JobName>,
    /// Use this task list in place of the file's; - is standard input
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    #[command(flatten)]
    kernel: KernelChoice,
    /// Check everything, and submit nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Submit {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let file = self.load(None)?;
        let mut draft = Draft::read(&file, folders::cache)?;
        if self.dry_run {
            return rehearse(globals, &file, &draft).await;
        }
        let client = connect(globals, &draft).await?;
        signals::interruptible(async {
            let existing = client.rehearse(&draft).await?;
            self.import(&client, &file, &mut draft, existing.as_ref().map(|it| &it.job)).await?;
            submit(globals, &client, &draft).await
        })
        .await
    }

    pub(super) fn load(&self, only: Option<String>) -> Result<JobFile, Failure> {
        let overrides = Overrides { name: self.name.clone(), tasks: self.tasks.clone(), only };
        Ok(JobFile::load(&self.file, &overrides)?)
    }

    /// Imports the images of a new job, or checks them against those of the `existing` one.
    pub(super) async fn import(
        &self,
        client: &Client,
        file: &JobFile,
        draft: &mut Draft,
        existing: Option<&Job>,
    ) -> Result<(), Failure> {
        match existing {
            Some(job) => import::check_pins(client, draft, file.folder(), job).await,
            None => import::complete(client, draft, file.folder(), &self.kernel).await,
        }
    }
}

/// A job that brings its own images may be the first thing in a bucket.
pub(super) async fn connect(globals: &Globals, draft: &Draft) -> Result<Client, Failure> {
    match (existing_client(globals, draft).await?, &draft.source) {
        (Some(client), _) => Ok(client),
        (None, Source::Images(_)) => globals.founding_client().await,
        // What such a user lacks is a template; the bucket comes with it.
        (None, Source::Template(name)) => Err(Failure::bad_input(format_args!(
            "{}: no template `{name}`, nor any other, in {}\nhelp: {}",
            draft.source_location,
            globals.bucket()?,
            Client::how_to_build(name)
        ))),
    }
}

async fn existing_client(globals: &Globals, draft: &Draft) -> Result<Option<Client>, Failure> {
    let may_be_new = globals.is_default_bucket() || matches!(draft.source, Source::Images(_));
    let bucket = globals.bucket()?;
    match bucket.fleet().await {
        Ok(fleet) => Ok(Some(Client { bucket, fleet, surroundings: Surroundings::real() })),
        Err(BucketError::NoMarker(_)) => Ok(None),
        Err(_) if may_be_new && globals.is_missing_folder()? => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// It pins the images, to check them, and stores nothing: not even a new bucket's marker.
async fn rehearse(globals: &Globals, file: &JobFile, draft: &Draft) -> Outcome {
    let existing = match (existing_client(globals, draft).await?, &draft.source) {
        (None, Source::Images(_)) => None,
        (Some(client), _) => client.rehearse(draft).await?,
        (None, Source::Template(_)) => connect(globals, draft).await?.rehearse(draft).await?,
    };
    if existing.is_none() && !draft.images().is_empty() {
        import::pin(draft, file.folder()).await?;
    }
    let (name, tasks) = (&draft.name, draft.tasks.count());
    match existing {
        _ if globals.json => output::json(
            &json!({ "job": name, "tasks": tasks, "new": existing.is_none(), "dry_run": true }),
        ),
        Some(record) => output::line(describe(&Submission { record, is_new: false })),
        None => output::line(format_args!("would submit {name}: {}", count(tasks.into(), "task"))),
    }
    .map(|()| Exit::Done)
}

pub(super) async fn submit(globals: &Globals, client: &Client, draft: &Draft) -> Outcome {
    let submission = client.submit(draft, &globals.cell).await?;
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
        && let Ok(view) = CellWatcher::new(client, &job.cell).look().await
    {
        for obstacle in view.obstacles(job) {
            output::note(format_args!("warning: {}\nhelp: {}", obstacle.problem, obstacle.remedy));
        }
    }
    Ok(Exit::Done)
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
