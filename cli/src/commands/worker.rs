//! `holdfast worker`.

use std::path::PathBuf;
use std::time::Duration;

use bucket_layout::{Mebibytes, WorkerName};
use metrics::Monitor;
use worker_daemon::{Notice, Stopped};

use super::drain::deadline;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::lodging::Api;
use crate::machine::{self, Machine, Vms};
use crate::monitoring::{self, Monitoring};
use crate::nudges::Nudges;
use crate::signals;

#[derive(clap::Args)]
pub(crate) struct Worker {
    /// Its name, which no other live worker of the cell may have
    #[arg(long, env = "HOLDFAST_NAME")]
    name: WorkerName,
    /// Where it keeps its plan, reports, images and VMs
    #[arg(long, env = "HOLDFAST_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    machine: Machine,
    /// Start no more tasks while this much waits to be uploaded [default: 4GiB]
    #[arg(long, env = "HOLDFAST_SPOOL_SIZE", value_name = "SIZE")]
    spool_size: Option<Mebibytes>,
    /// On SIGUSR1 it drains, and stops the tasks that still run after this long
    #[arg(long, env = "HOLDFAST_NOTICE_PERIOD", default_value = "20s", value_parser = deadline, value_name = "DURATION")]
    notice_period: Duration,
    #[command(flatten)]
    api: Api,
    #[command(flatten)]
    nudges: Nudges,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Worker {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { name, state_dir, machine, spool_size, notice_period, api, nudges, monitoring } =
            self;
        let notice =
            Notice { given: signals::notice_token()?, period: notice_period, ends_the_cell: false };
        monitoring.serve(Monitor::of_worker(&globals.cell_address()?)).await?;
        let bucket = globals.bucket()?.listening_on(nudges.listen().await?);
        let Some(disk) = machine::lock(&state_dir)? else {
            return Err(Failure::bad_input(format_args!(
                "another worker is running on the state folder {}\nhelp: give each worker its own --state-dir",
                state_dir.display()
            )));
        };
        let sandboxes = machine.sandboxes(&state_dir, Vms::OutliveThisProcess)?;
        let mut config =
            machine.config(globals.region()?.name.as_ref(), &globals.cell, name, &state_dir)?;
        config.max_spool_bytes = spool_size.map_or(config.max_spool_bytes, Mebibytes::bytes);
        tracing::info!(
            "{} offers {} to cell {} of {bucket}",
            config.name,
            config.offer.capacity,
            config.cell
        );
        let lodging = api.serve(&state_dir, sandboxes.clone(), config.offer.cache_bytes).await?;
        let url = &lodging.door.url;
        tracing::info!(%url, "serving its sandboxes at {url}");
        let worker = worker_daemon::Worker {
            config,
            bucket,
            disk,
            lodging: Some(lodging),
            sandboxes,
            surroundings: monitoring::surroundings(),
            notice,
        };
        match worker_daemon::run(worker, signals::stop_token()?).await? {
            Stopped::Asked => {
                tracing::info!("stopped; any VMs run on, and the next start adopts them")
            }
            Stopped::Drained => {
                tracing::info!("drained, and left the cell; the next start joins it again")
            }
        }
        Ok(Exit::Done)
    }
}
