//! `holdfast pause` and `holdfast resume`.

use bucket_layout::JobName;
use bucket_layout::job::Stage;
use client::Follower;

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
        let (client, name) = (globals.client().await?, &self.job);
        let mut record = client.job(name).await?;
        let progress = Follower::new(&client, &record.job).look().await?;
        let is_over = progress.is_complete || record.stage == Stage::Cancelled;
        if !is_over {
            record = client.set_paused(name, is_paused).await?;
        }
        match is_paused {
            _ if globals.json => output::json(&JobReport::new(&record, &progress))?,
            _ if is_over => output::line(format_args!("{name} has no task left to start"))?,
            true => {
                output::line(format_args!("paused {name}; its running tasks go on to their end"))?
            }
            false => output::line(format_args!("resumed {name}"))?,
        }
        if !is_over && progress.cell.is_some_and(|view| view.live_head().is_none()) {
            tracing::warn!(
                "cell {} has no live planner; this takes effect when it has one",
                record.job.cell
            );
        }
        Ok(Exit::Done)
    }
}
