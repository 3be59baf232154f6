//! `holdfast remove`.

use bucket_layout::JobName;
use client::{Client, Follower};
use serde_json::json;

use super::cancel::see_it_through;
use super::wait::indexed;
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
        let (client, name) = (globals.client().await?, &self.job);
        if !client.remove(name).await? {
            self.await_index(globals, &client).await?;
            if !client.remove(name).await? {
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
    async fn await_index(&self, globals: &Globals, client: &Client) -> Result<(), Failure> {
        let (name, job) = (&self.job, client.job(&self.job).await?.job);
        let progress = Follower::new(client, &job).look().await?;
        if !progress.is_complete {
            let help = format!("`holdfast cancel {name}` first");
            return Err(Failure::new(Exit::No, format_args!("{name} is unfinished\nhelp: {help}")));
        }
        see_it_through(globals, client, &job).await?;
        indexed(client, &job).await;
        Ok(())
    }
}
