//! `holdfast run`.

use std::pin::pin;
use std::time::Duration;

use bucket_layout::job::Job;
use client::{Client, Draft, Follower, Progress};

use super::only::Only;
use super::submit::{Submit, connect, describe};
use super::wait::{Terms, indexed};
use crate::connect::Globals;
use crate::embedded::Seat;
use crate::failure::{Exit, Failure, Outcome};
use crate::machine::Machine;
use crate::{folders, local, output, signals};

/// That a cell has no planner or worker is not worth a warning while its own are starting.
const START_UP: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    submit: Submit,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    here: Here,
}

/// How to wait for a job, and how to run it if nobody else does.
#[derive(clap::Args)]
pub(super) struct Here {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten, next_help_heading = "Options of its own worker, if it starts one")]
    machine: Machine,
}

impl Run {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        if self.submit.dry_run {
            return self.submit.run(globals).await;
        }
        let file = self.submit.load(self.only.task.clone())?;
        let draft = Draft::read(&file, folders::cache)?;
        let client = connect(globals, &draft).await?;
        if self.only.task.is_some() {
            let only =
                self.only.run(globals, &client, draft, (&self.submit, &file), &self.here.machine);
            return signals::interruptible(only).await;
        }
        let import = async |draft: &mut Draft, existing: Option<&Job>| {
            self.submit.import(&client, &file, draft, existing).await
        };
        self.here.run(globals, &client, draft, import).await
    }
}

impl Here {
    /// `import` completes the draft, and is shown the same job if that exists.
    pub(super) async fn run(
        &self,
        globals: &Globals,
        client: &Client,
        mut draft: Draft,
        import: impl AsyncFnOnce(&mut Draft, Option<&Job>) -> Result<(), Failure>,
    ) -> Outcome {
        let existing = client.rehearse(&draft).await?;
        let is_over = match &existing {
            Some(record) => Follower::new(client, &record.job).look().await?.finished_at.is_some(),
            None => false,
        };
        // Before the submit, so that a machine with no QEMU leaves no job behind.
        let cell = existing.as_ref().map_or(&globals.cell, |record| &record.job.cell);
        let mut seat =
            Seat::new(client, &globals.location()?, cell, &self.machine)?.filter(|_| !is_over);
        let embedded = match &mut seat {
            Some(seat) => seat.try_take().await?,
            None => None,
        };
        if embedded.is_some() {
            self.machine.check(&draft)?;
            local::check_draft(client, &draft).await?;
        } else if self.machine.grants_secrets()
            && !is_over
            && !seat.as_ref().is_some_and(Seat::is_taken)
        {
            tracing::warn!("cell {cell} has workers of its own, and only their secrets count");
        }

        let stop = signals::stop_token()?;
        let submit = async {
            import(&mut draft, existing.as_ref().map(|record| &record.job)).await?;
            Ok::<_, Failure>(client.submit(&draft, &globals.cell).await?)
        };
        let submission =
            stop.run_until_cancelled(submit).await.ok_or_else(Failure::interrupted)??;
        // Its packed inputs may be large.
        drop(draft);
        let job = &submission.record.job;
        if submission.is_new || is_over {
            output::note(describe(&submission));
        } else {
            output::note(format_args!(
                "resuming {}, which was already submitted at {:.0}",
                job.name, job.submitted_at
            ));
        }
        if seat.as_ref().is_some_and(Seat::is_taken) {
            output::note("another `holdfast run` is using this cell; this one goes next");
        }
        let patience = if embedded.is_some() || seat.as_ref().is_some_and(Seat::is_taken) {
            START_UP
        } else {
            Duration::ZERO
        };
        let mut waiting = pin!(stop.run_until_cancelled(self.terms.wait(client, job, patience)));
        let is_embedded = embedded.is_some();
        let progress = match (embedded, seat) {
            (Some(embedded), _) => {
                embedded.check_cache(job)?;
                embedded.serve(job.id, until_indexed(client, job, waiting)).await?
            }
            (None, None) => waiting.await,
            (None, Some(mut seat)) => tokio::select! {
                biased;
                progress = &mut waiting => progress,
                embedded = seat.take() => {
                    local::check_arch(job.arch)?;
                    output::note("running the rest of the job here");
                    embedded?.serve(job.id, until_indexed(client, job, waiting)).await?
                }
            },
        };
        let Some(progress) = progress else {
            let help =
                format!("run it again to resume, or end it with `holdfast cancel {}`", job.name);
            return Err(Failure::new(
                Exit::Interrupted,
                format_args!("interrupted; the results so far are kept\nhelp: {help}"),
            ));
        };
        let progress = progress?;
        if is_embedded && !progress.is_complete {
            output::note("its own worker has stopped with it; run it again to resume");
        }
        self.terms.conclude(globals, &submission.record, &progress)
    }
}

/// An embedded planner stays until it has seen the job finish, since no other will.
async fn until_indexed(
    client: &Client,
    job: &Job,
    waiting: impl Future<Output = Option<Result<Progress, Failure>>>,
) -> Option<Result<Progress, Failure>> {
    match waiting.await? {
        Ok(progress) if progress.is_complete => {
            Some(Ok(indexed(client, job).await.unwrap_or(progress)))
        }
        other => Some(other),
    }
}
