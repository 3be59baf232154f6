//! `holdfast submit`.

use std::path::PathBuf;

use bucket_layout::JobName;
use bucket_layout::job::JobRecord;
use client::job_file::{JobFile, Overrides};
use client::{Client, Draft, Finding, Fleet, Outage, Overview, Source, Submission};
use serde_json::json;

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::import::{self, KernelChoice};
use crate::job_report::CellShare;
use crate::output::{self, count};
use crate::{folders, signals};

#[derive(clap::Args)]
pub(crate) struct Submit {
    /// The job file; - is standard input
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
        let file = self.load(globals, None)?;
        let mut draft = Draft::read(&file, folders::cache)?;
        if self.dry_run {
            return rehearse(globals, &file, &draft).await;
        }
        let fleet = connect(globals, &draft).await?;
        signals::interruptible(async {
            let existing = fleet.rehearse(&draft).await?;
            self.import(&fleet, &file, &mut draft, existing.as_ref()).await?;
            submit(globals, &fleet, &draft).await
        })
        .await
    }

    pub(super) fn load(&self, globals: &Globals, only: Option<String>) -> Result<JobFile, Failure> {
        let (name, tasks, cell) = (self.name.clone(), self.tasks.clone(), globals.address.clone());
        Ok(JobFile::load(&self.file, &Overrides { name, tasks, cell, only })?)
    }

    /// Imports the images of a new job, or checks them against those of the `existing` one.
    pub(super) async fn import(
        &self,
        fleet: &Fleet,
        file: &JobFile,
        draft: &mut Draft,
        existing: Option<&JobRecord>,
    ) -> Result<(), Failure> {
        match existing {
            Some(record) => import::check_pins(fleet, draft, file.folder(), record).await,
            None => import::complete(fleet, draft, file.folder(), &self.kernel).await,
        }
    }
}

/// A job that brings its own images may be the first thing in a bucket.
pub(super) async fn connect(globals: &Globals, draft: &Draft) -> Result<Fleet, Failure> {
    match (existing_fleet(globals, draft).await?, &draft.source) {
        (Some(fleet), _) => Ok(fleet),
        (None, Source::Images(_)) => globals.founding_fleet().await,
        // What such a user lacks is a template; the bucket comes with it.
        (None, Source::Template(name)) => {
            let buckets: Vec<_> =
                globals.regions()?.iter().map(|it| it.location.to_string()).collect();
            Err(Failure::bad_input(format_args!(
                "{}: no template `{name}`, nor any other, in {}\nhelp: {}",
                draft.source_location,
                buckets.join(" or "),
                Client::how_to_build(name)
            )))
        }
    }
}

/// None if no bucket is set up yet.
async fn existing_fleet(globals: &Globals, draft: &Draft) -> Result<Option<Fleet>, Failure> {
    let may_be_new = globals.is_default_bucket() || matches!(draft.source, Source::Images(_));
    let fleet = globals.any_fleet().await?;
    match fleet.first() {
        Ok(_) => Ok(Some(fleet)),
        Err(_) if fleet.outages().iter().all(Outage::is_new_bucket) => Ok(None),
        Err(_) if may_be_new && globals.is_missing_folder()? => Ok(None),
        Err(outage) => Err(outage.into()),
    }
}

/// It pins the images, to check them, and stores nothing: not even a new bucket's marker.
async fn rehearse(globals: &Globals, file: &JobFile, draft: &Draft) -> Outcome {
    let fleet = match (existing_fleet(globals, draft).await?, &draft.source) {
        (None, Source::Template(_)) => Some(connect(globals, draft).await?),
        (fleet, _) => fleet,
    };
    let mut existing = None;
    if let Some(fleet) = &fleet {
        match fleet.rehearse(draft).await? {
            Some(record) => existing = Some(describe(fleet, &Submission { record, is_new: false })),
            None => drop(fleet.foresee(draft).await?),
        }
    } else if let Some(name) = draft.terms.config.first() {
        return Err(Failure::bad_input(format_args!(
            "the job's `config` names `{name}`, and no bucket is set up yet\nhelp: {}",
            client::how_to_get_namespace(name)
        )));
    }
    if existing.is_none() && !draft.images().is_empty() {
        import::pin(draft, file.folder()).await?;
    }
    let (name, tasks) = (&draft.name, draft.tasks.count());
    match existing {
        _ if globals.json => output::json(
            &json!({ "job": name, "tasks": tasks, "new": existing.is_none(), "dry_run": true }),
        ),
        Some(description) => output::line(description),
        None => output::line(format_args!("would submit {name}: {}", count(tasks.into(), "task"))),
    }
    .map(|()| Exit::Done)
}

pub(super) async fn submit(globals: &Globals, fleet: &Fleet, draft: &Draft) -> Outcome {
    let submission = fleet.submit(draft).await?;
    let (record, job) = (&submission.record, &submission.record.job);
    // The job is in, so a failure to give advice is none of this command.
    let seen = if submission.is_new { fleet.look(record).await.ok() } else { None };
    let problems = seen.as_ref().map(Overview::obstacles).unwrap_or_default();
    if globals.json {
        let cells = shares(fleet, record);
        output::json(&json!({
            "job": job.name,
            "job_id": job.id,
            "cell": cells.first().map(|it| &it.cell),
            "cells": cells,
            "tasks": job.tasks.count(),
            "submitted_at": job.submitted_at,
            "new": submission.is_new,
            "problems": problems,
        }))?;
    } else {
        output::line(describe(fleet, &submission))?;
    }
    if seen.is_some() {
        warn_of_outages(fleet, "it gets none of this job");
    }
    for Finding { problem, remedy, .. } in problems {
        tracing::warn!("{problem}\nhelp: {remedy}");
    }
    Ok(Exit::Done)
}

fn shares(fleet: &Fleet, record: &JobRecord) -> Vec<CellShare> {
    CellShare::of_job(record, record.portions.iter().map(|it| fleet.address(&it.site, &it.cell)))
}

pub(super) fn describe(fleet: &Fleet, Submission { record, is_new }: &Submission) -> String {
    let job = &record.job;
    let (name, tasks) = (&job.name, count(job.tasks.count().into(), "task"));
    if *is_new {
        format!("submitted {name}: {tasks}, to {}", CellShare::describe(&shares(fleet, record)))
    } else {
        format!(
            "{name} was already submitted at {:.0}, with the same {tasks}; to run them anew, give it another --name",
            job.submitted_at
        )
    }
}
