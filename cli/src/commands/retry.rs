//! `holdfast retry`.

use bucket_layout::JobName;
use bucket_layout::job::Outcome as TaskOutcome;

use super::run::Here;
use super::submit::submit;
use super::wait::demand_sight;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Retry {
    /// The job's name
    job: JobName,
    /// The new job's name [default: JOB-retry, then JOB-retry2]
    #[arg(long)]
    name: Option<JobName>,
    /// Wait for it, as `run` does; on a folder with no live cell, run it here
    #[arg(long)]
    run: bool,
    #[command(flatten)]
    here: Here,
}

impl Retry {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (fleet, old) = (globals.fleet().await?, &self.job);
        let seen = fleet.look(&fleet.job(old).await?).await?;
        demand_sight(&seen)?;
        if !seen.is_complete() {
            let help = format!("`holdfast wait {old}` or `holdfast cancel {old}` first");
            return Err(Failure::new(Exit::No, format_args!("{old} is unfinished\nhelp: {help}")));
        } else if seen.tally().count(|outcome| outcome != TaskOutcome::Succeeded) == 0 {
            output::note(format_args!(
                "every task of {old} succeeded, so there is nothing to retry"
            ));
            return Ok(Exit::Done);
        }
        let name = match self.name.clone() {
            Some(name) => name,
            None => fleet.name_retry(&seen.record.job).await?,
        };
        let mut draft = fleet.draft_retry(&seen, name).await?;
        if let Some(cell) = &globals.address {
            draft.bounds.cells = vec![cell.clone()];
        }
        if self.run {
            self.here.run(globals, &fleet, draft, async |_, _| Ok(())).await
        } else {
            submit(globals, &fleet, &draft).await
        }
    }
}
