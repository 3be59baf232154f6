//! `holdfast cancel`.

use bucket_layout::JobName;
use bucket_layout::job::Job;
use client::{Client, Follower};

use super::wait::indexed;
use crate::connect::Globals;
use crate::embedded::Seat;
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::JobReport;
use crate::machine::Machine;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Cancel {
    /// The job's name
    job: JobName,
}

impl Cancel {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let mut record = client.job(&self.job).await?;
        let mut follower = Follower::new(&client, &record.job);
        let was_over = follower.look().await?.is_complete;
        if !was_over {
            record = client.cancel(&self.job).await?;
            // The request stands whatever comes of this, and what is left is reported below.
            let _ = see_it_through(globals, &client, &record.job).await;
        }

        let (name, progress) = (&self.job, follower.look().await?);
        let tally = &progress.results.tally;
        match progress.is_complete {
            _ if globals.json => output::json(&JobReport::new(&record, &progress))?,
            true if was_over => output::line(format_args!("{name} was already over: {tally}"))?,
            true => output::line(format_args!("cancelled {name}: {tally}"))?,
            false => output::line(format_args!(
                "cancelling {name}; `holdfast wait {name}` ends when it has stopped"
            ))?,
        }
        if !progress.is_complete && progress.cell.is_some_and(|view| view.live_head().is_none()) {
            tracing::warn!(
                "cell {} has no live planner; the job runs on until it has one",
                record.job.cell
            );
        }
        Ok(Exit::Done)
    }
}

/// Someone who only ever uses `run` has no planner that would act on the request.
pub(super) async fn see_it_through(
    globals: &Globals,
    client: &Client,
    job: &Job,
) -> Result<(), Failure> {
    let machine = Machine::default();
    let Some(mut seat) = Seat::new(client, &globals.location()?, &job.cell, &machine)? else {
        return Ok(());
    };
    let Some(embedded) = seat.try_take().await? else { return Ok(()) };
    embedded.serve(job.id, indexed(client, job)).await.map(drop)
}
