//! `holdfast remove`.

use bucket_layout::JobName;
use client::Fleet;
use futures::future::join_all;
use serde_json::json;

use super::cancel::see_it_through;
use super::wait::{demand_sight, indexed};
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Remove {
    /// The job's name
    job: JobName,
}

impl Remove {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (fleet, name) = (globals.fleet().await?, &self.job);
        if !fleet.remove(name).await? {
            self.await_index(globals, &fleet).await?;
            if !fleet.remove(name).await? {
                return Err(Failure::unable(format_args!(
                    "no planner has seen {name} finish\nhelp: start `holdfast planner`, and try again"
                )));
            }
        }
        if globals.json {
            output::json(&json!({ "job": name, "removed": true }))?;
        } else {
            output::line(format_args!("removed {name}, with its results and files"))?;
        }
        Ok(Exit::Done)
    }

    /// `wait` ends with a job's last result, which is a moment before its planner has seen that.
    async fn await_index(&self, globals: &Globals, fleet: &Fleet) -> Result<(), Failure> {
        let (name, seen) = (&self.job, fleet.look(&fleet.job(&self.job).await?).await?);
        demand_sight(&seen)?;
        if !seen.is_complete() {
            let help = format!("`holdfast cancel {name}` first");
            return Err(Failure::new(Exit::No, format_args!("{name} is unfinished\nhelp: {help}")));
        }
        see_it_through(globals, fleet, &seen).await?;
        join_all((0..seen.portions.len()).map(|at| indexed(fleet, &seen.record, at))).await;
        Ok(())
    }
}
