//! `holdfast move`.

use bucket_layout::job::{Job, Stage};
use bucket_layout::{CellAddress, JobName};
use client::{Fleet, Outage, Region};
use planner::HandOverError;
use serde_json::json;

use super::submit::submit;
use crate::connect::{Globals, planned_cell};
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::CellShare;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Move {
    /// The job's name
    job: JobName,
    /// The cell, which must have no live planner
    #[arg(long, value_name = "[REGION/]CELL")]
    from: CellAddress,
    /// Where its unfinished tasks go [default: as for a new job]
    #[arg(long, value_name = "[REGION/]CELL")]
    to: Option<CellAddress>,
    /// Leave the job as it is, and submit all that cell's tasks as a new one; they may run in both
    #[arg(long, value_name = "NAME")]
    new_job: Option<JobName>,
}

impl Move {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (fleet, name) = (globals.fleet().await?, &self.job);
        let planned = fleet.plan_move(name, &self.from, self.to.clone()).await?;
        if let Some(new_name) = self.new_job {
            if planned.record().stage == Stage::Cancelled {
                tracing::warn!("{name} was cancelled; {new_name} runs those tasks all the same");
            }
            return submit(globals, &fleet, &planned.draft_instead(new_name).await?).await;
        } else if let Some(outage) = planned.outage() {
            return Err(self.refusal(&fleet, &planned, &outage).await);
        }

        let from = planned.source();
        let hand_over = async |region: &Region, job: Job| {
            output::note(format_args!(
                "taking the lease of cell {from}, unless a planner renews it"
            ));
            match planner::hand_over(&planned_cell(&region.client, &from.cell), job).await {
                Ok(moved) => Ok(Some(moved)),
                Err(HandOverError::PlannerAlive) => Ok(None),
                Err(error) => Err(Failure::unable(format_args!(
                    "cannot take {name} out of cell {from}: {error}"
                ))),
            }
        };
        let Some(portions) = planned.make(hand_over).await? else {
            let text = format!(
                "cell {from} has a live planner, so its tasks stay\n\
                 help: see `holdfast status {name}`; to move them all the same, stop its planners first"
            );
            return Err(Failure::new(Exit::No, text));
        };
        let mut cells = portions.iter().map(|it| fleet.address(&it.site, &it.cell));
        if let Some(to) = &self.to
            && let Some(other) = cells.next_back().filter(|cell| !to.covers(cell))
        {
            let text = format!(
                "the tasks of {name} in cell {from} were already moved, to cell {other}\n\
                 help: if that is dead too, run `holdfast move {name} --from {other} --to {to}`"
            );
            return Err(Failure::new(Exit::No, text));
        }
        let shares = CellShare::of(
            portions.iter().map(|it| (fleet.address(&it.site, &it.cell), it.positions.len())),
        );
        let moved: u64 = shares.iter().map(|it| it.tasks).sum();
        match moved {
            _ if globals.json => output::json(
                &json!({ "job": name, "from": from, "tasks": moved, "cells": shares }),
            )?,
            0 => output::line(format_args!("{name} has no unfinished task in cell {from}"))?,
            _ => output::line(format_args!(
                "moved {} of {name} from cell {from} to {}",
                output::count(moved, "task"),
                CellShare::describe(&shares)
            ))?,
        }
        Ok(Exit::Done)
    }

    async fn refusal(&self, fleet: &Fleet, planned: &client::Move<'_>, outage: &Outage) -> Failure {
        let (name, from) = (&self.job, planned.source());
        let offer = match fleet.find_copy(planned.record()).await {
            Ok(_) => format!("`holdfast move {name} --from {from} --new-job {name}-2`"),
            Err(_) => format!("`holdfast submit JOB.toml --name {name}-2`"),
        };
        Failure::unable(format_args!(
            "cannot move {name}, since its tasks could then get two results: {}\n\
             help: wait for that region, or run them as a new job with {offer}",
            outage.cause()
        ))
    }
}
