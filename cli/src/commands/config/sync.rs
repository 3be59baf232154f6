//! `holdfast config sync`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::config::Node;
use bucket_layout::{LocalDisk, NamespaceName, NodeName, RegionName};
use config::{Agent, Hook, LocalFile, Namespace};
use metrics::Monitor;

use super::{Poll, place};
use crate::commands::planner::period;
use crate::connect::{self, Globals};
use crate::failure::{Exit, Failure, Outcome};
use crate::monitoring::{self, Monitoring};
use crate::nudges::Nudges;
use crate::signals;

#[derive(clap::Args)]
pub(crate) struct Sync {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// The JSON file to keep, best on shared memory
    #[arg(long, env = "HOLDFAST_OUT", value_name = "FILE")]
    out: PathBuf,
    /// What `drift` calls this node
    #[arg(long, env = "HOLDFAST_NAME", value_name = "NODE")]
    name: NodeName,
    /// Where it keeps its last known good copy, on a disk
    #[arg(long, env = "HOLDFAST_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    /// The region whose overrides it gets; with a fleet file, also whose bucket it reads
    #[arg(long, env = "HOLDFAST_REGION")]
    region: Option<RegionName>,
    /// A shell line that must accept new values first; it gets their file as $1 and as input
    #[arg(long, env = "HOLDFAST_CHECK", value_name = "COMMAND")]
    check: Option<String>,
    /// A shell line to run after the file has changed
    #[arg(long, env = "HOLDFAST_RELOAD", value_name = "COMMAND")]
    reload: Option<String>,
    /// Either command has failed if it takes longer
    #[arg(long, env = "HOLDFAST_COMMAND_TIMEOUT", default_value = "30s", value_parser = period, value_name = "DURATION")]
    command_timeout: Duration,
    /// The file's permissions, in octal
    #[arg(long, env = "HOLDFAST_MODE", default_value = "644", value_parser = mode)]
    mode: u32,
    #[command(flatten)]
    poll: Poll,
    #[command(flatten)]
    nudges: Nudges,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Sync {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        self.monitoring.serve(Monitor::of_agent(&self.namespace)).await?;
        let mut place = place(globals.address.clone(), self.region)?;
        let access =
            globals.region_named(place.region.as_ref().filter(|_| globals.has_fleet_file()))?;
        place.region = place.region.or(access.name.clone());
        let bucket = connect::open(access)?.listening_on(self.nudges.listen().await?);

        let (out, state) =
            (self.out.display(), self.state_dir.join("config").join(self.namespace.as_str()));
        let unusable = |error| {
            Failure::unable(format_args!(
                "cannot use {}: {error}\nhelp: give --state-dir a folder that you can write",
                state.display()
            ))
        };
        let disk = LocalDisk::lock(&state).map_err(unusable)?.ok_or_else(|| {
            Failure::bad_input(format_args!(
                "another agent is running on {}\nhelp: give each its own --state-dir",
                state.display()
            ))
        })?;
        let file = LocalFile::lock(&self.out, self.mode).map_err(|error| {
            Failure::bad_input(format_args!(
                "cannot keep {out}: {error}\nhelp: give --out a file in a folder that you can write"
            ))
        })?;
        let mut file = file.ok_or_else(|| {
            Failure::bad_input(format_args!(
                "another agent keeps {out}\nhelp: give each its own --out"
            ))
        })?;
        let hook = |line| Hook { line, timeout: self.command_timeout };
        (file.check, file.reload) = (self.check.map(hook), self.reload.map(hook));

        let node = Node { name: self.name, place };
        tracing::info!("{node} keeps {out} equal to {} in {bucket}", self.namespace);
        let agent = Agent {
            namespace: Namespace {
                bucket,
                name: self.namespace,
                surroundings: monitoring::surroundings(),
            },
            node,
            disk: Arc::new(disk),
            application: Arc::new(file),
            poll: self.poll.interval(),
        };
        agent.run(signals::stop_token()?).await.map_err(unusable)?;
        tracing::info!("stopped; {out} stays as it is");
        Ok(Exit::Done)
    }
}

fn mode(text: &str) -> Result<u32, &'static str> {
    let mode =
        u32::from_str_radix(text, 8).ok().filter(|mode| mode & !0o777 == 0 && mode & 0o400 != 0);
    mode.ok_or("give three octal digits that let the owner read, such as 640")
}
