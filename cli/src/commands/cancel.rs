//! `holdfast cancel`.

use bucket_layout::JobName;
use client::{Fleet, Overview};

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
        let (fleet, name) = (globals.fleet().await?, &self.job);
        let mut seen = fleet.look(&fleet.job(name).await?).await?;
        let was_over = seen.is_complete();
        if !was_over {
            let record = fleet.cancel(name).await?;
            // The request stands whatever comes of this, and what is left is reported below.
            let _ = see_it_through(globals, &fleet, &seen).await;
            seen = fleet.look(&record).await?;
        }

        let tally = seen.tally();
        match seen.is_complete() {
            _ if globals.json => output::json(&JobReport::new(&seen))?,
            true if was_over => output::line(format_args!("{name} was already over: {tally}"))?,
            true => output::line(format_args!("cancelled {name}: {tally}"))?,
            false => output::line(format_args!(
                "cancelling {name}; `holdfast wait {name}` ends when it has stopped"
            ))?,
        }
        warn_of_dead_planners(&seen, "the job runs on until it has one");
        Ok(Exit::Done)
    }
}

pub(super) fn warn_of_dead_planners(seen: &Overview, consequence: &str) {
    for (portion, _) in seen.unfinished().filter(|(_, view)| view.live_head().is_none()) {
        tracing::warn!("cell {} has no live planner; {consequence}", portion.address);
    }
}

/// Someone who only ever uses `run` has no planner that would act on the request.
pub(super) async fn see_it_through(
    globals: &Globals,
    fleet: &Fleet,
    seen: &Overview,
) -> Result<(), Failure> {
    let machine = Machine::default();
    for (at, portion) in seen.portions.iter().enumerate() {
        if let (Ok(region), None) = (&portion.region, portion.progress.finished_at)
            && let Some(mut seat) = Seat::new(globals, region, &portion.job.cell, &machine)?
            && let Some(embedded) = seat.try_take().await?
        {
            embedded.serve(portion.job.id, indexed(fleet, &seen.record, at)).await?;
        }
    }
    Ok(())
}
