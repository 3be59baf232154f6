//! `holdfast run --only`.

use std::path::PathBuf;

use client::job_file::JobFile;
use client::{Destination, Draft, Fleet, Region, Source};
use sandbox::Collect;
use serde_json::json;
use worker_daemon::{Ending, Launch};

use super::download;
use super::submit::Submit;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::lone_task::{Namespaces, Runner};
use crate::machine::{self, Machine};
use crate::output;
use crate::streams::{Sink, Streams};

#[derive(clap::Args)]
pub(super) struct Only {
    /// Run just this task, on this machine, and show its output; no result is recorded
    #[arg(long = "only", value_name = "TASK", conflicts_with_all = ["dry_run", "timeout"])]
    pub(super) task: Option<String>,
    /// With --only: write the task's `outputs` into a folder here
    #[arg(long, value_name = "DIR", requires = "task")]
    to: Option<PathBuf>,
    /// With --to: replace the task's folder if it is there
    #[arg(long, requires = "to")]
    overwrite: bool,
}

impl Only {
    /// The draft holds only that task.
    pub(super) async fn run(
        &self,
        globals: &Globals,
        fleet: &Fleet,
        mut draft: Draft,
        (submit, file): (&Submit, &JobFile),
        machine: &Machine,
    ) -> Outcome {
        machine.check(&draft)?;
        machine::check_arch_of(fleet, &draft).await?;
        // The pinned images of the job of that name make this a true rerun.
        if matches!(draft.source, Source::Images(_))
            && let Ok(record) = fleet.job(file.name()).await
        {
            fleet.adopt_images(&mut draft, &record).await?;
            output::note(format_args!(
                "using the images that job {} pinned at {:.0}; for the current ones, pass another --name",
                record.job.name, record.job.submitted_at
            ));
        }
        let Region { name: region, client } = &fleet.origin(&mut draft).await?;
        let here = machine.place(region.as_ref(), &globals.cell);
        let mut namespaces = Namespaces::fetch(client, &draft.terms.config, here).await?;
        let runner = Runner::open(client, machine)?;
        submit.import(fleet, file, &mut draft, None).await?;
        let (task, resources) = draft.first_task()?;
        let template = match &draft.source {
            Source::Template(_) => fleet.template_of(&draft).await?,
            Source::Images(catalogue) => catalogue.get(task.image.as_deref()).cloned(),
        };
        let template =
            template.ok_or_else(|| Failure::unable("the task's image was not imported"))?;

        let (id, wants_files) = (task.id.clone(), self.to.is_some() && !task.outputs.is_empty());
        let place =
            self.to.as_ref().map(|to| Destination::new(to, &id, self.overwrite)).transpose()?;
        if let Some(place) = place.as_ref().filter(|place| wants_files && place.is_in_the_way()) {
            return Err(Failure::bad_input(download::in_the_way(&place.folder())));
        }
        let collect =
            if wants_files { Collect::Globs(task.outputs.clone()) } else { Collect::Nothing };
        let (terms, inputs) = (draft.terms.clone(), client.store_inputs(&draft).await?);
        let launch = Launch {
            job: None,
            template,
            resources,
            task,
            terms,
            inputs,
            config: namespaces.files(),
        };
        let streams = Streams::new(if globals.json { Sink::Progress } else { Sink::Apart });
        let conclude = |end: Result<worker_daemon::Exit, _>| {
            let exit = end.map_err(|error| {
                Failure::unable(format_args!("task `{id}` did not run: {error}"))
            })?;
            if let Some((files, place)) = exit.files.as_ref().zip(place) {
                output::note(download::describe(
                    &place.unpack(&files.path, client.surroundings.now())?,
                ));
            }
            exit.files_trouble.inspect(|trouble| tracing::warn!("{trouble}"));
            let (outcome, exit_code, reason) = worker_daemon::read_ending(&exit.ending);
            if globals.json {
                output::json(
                    &json!({ "job": draft.name, "task": id, "outcome": outcome, "exit_code": exit_code, "reason": reason }),
                )?;
            } else {
                output::note(format_args!(
                    "{id}: {outcome} in {}; {}",
                    output::span(exit.duration),
                    exit.ending
                ));
            }
            Ok(if exit.ending == Ending::Exited(0) { Exit::Done } else { Exit::No })
        };
        tokio::select! {
            outcome = runner.run(launch, collect, streams, conclude) => outcome,
            never = namespaces.keep_following() => match never {},
        }
    }
}
