//! `holdfast pause` and `holdfast resume`.

use bucket_layout::JobName;
use bucket_layout::job::Stage;

use super::cancel::warn_of_dead_planners;
use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::job_report::JobReport;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Pause {
    /// The job's name
    job: JobName,
}

impl Pause {
    pub(super) async fn run(self, globals: &Globals, is_paused: bool) -> Outcome {
        let (fleet, name) = (globals.fleet().await?, &self.job);
        let mut seen = fleet.look(&fleet.job(name).await?).await?;
        let is_over = seen.is_complete() || seen.record.stage == Stage::Cancelled;
        if !is_over {
            seen.record.pause = fleet.set_paused(name, is_paused).await?.pause;
        }
        match is_paused {
            _ if globals.json => output::json(&JobReport::new(&seen))?,
            _ if is_over => output::line(format_args!("{name} has no task left to start"))?,
            true => {
                output::line(format_args!("paused {name}; its running tasks go on to their end"))?
            }
            false => output::line(format_args!("resumed {name}"))?,
        }
        if !is_over {
            warn_of_dead_planners(&seen, "this takes effect when it has one");
        }
        Ok(Exit::Done)
    }
}
