//! `holdfast retry`.

use bucket_layout::JobName;
use bucket_layout::job::Outcome as TaskOutcome;
use client::Follower;

use super::run::Here;
use super::submit::submit;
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
        let (client, old) = (globals.client().await?, &self.job);
        let job = client.job(old).await?.job;
        let progress = Follower::new(&client, &job).look().await?;
        if !progress.is_complete {
            let help = format!("`holdfast wait {old}` or `holdfast cancel {old}` first");
            return Err(Failure::new(Exit::No, format_args!("{old} is unfinished\nhelp: {help}")));
        } else if progress.results.tally.count(|outcome| outcome != TaskOutcome::Succeeded) == 0 {
            output::note(format_args!(
                "every task of {old} succeeded, so there is nothing to retry"
            ));
            return Ok(Exit::Done);
        }
        let name = match self.name.clone() {
            Some(name) => name,
            None => client.name_retry(&job).await?,
        };
        let draft = client.draft_retry(&job, &progress.results, name).await?;
        let globals = &globals.in_cell(&job.cell);
        if self.run {
            self.here.run(globals, &client, draft, async |_, _| Ok(())).await
        } else {
            submit(globals, &client, &draft).await
        }
    }
}
