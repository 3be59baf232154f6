//! `holdfast relay`, which a worker runs for each sandbox that has a network.

use network::Rule;

use crate::failure::{Exit, Failure, Outcome};

#[derive(clap::Args)]
pub(crate) struct Relay {
    /// Become the user whose id is this plus the pid
    #[arg(long)]
    first_uid: Option<u32>,
    /// What the sandbox may reach
    rules: Vec<Rule>,
}

impl Relay {
    /// Blocks, and needs no runtime: there is a relay for each sandbox, so idle threads add up.
    pub(crate) fn run(self) -> Outcome {
        network::relay(self.rules, self.first_uid).map_err(Failure::unable)?;
        Ok(Exit::Done)
    }
}
