//! `holdfast gateway`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use metrics::Monitor;
use tokio::net::{TcpListener, TcpSocket};

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::monitoring::{self, Monitoring};
use crate::{machine, signals};

/// Connections that the kernel holds while the gateway is busy, if its own limit allows as many.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub(crate) struct Gateway {
    /// Where to take requests, in plain HTTP; a port alone is on loopback
    #[arg(long, env = "HOLDFAST_GATEWAY_LISTEN", value_parser = monitoring::address, value_name = "[IP:]PORT")]
    listen: SocketAddr,
    /// Where it keeps its last known good routes, and its key
    #[arg(long, env = "HOLDFAST_GATEWAY_STATE_DIR", value_name = "DIR")]
    state_dir: PathBuf,
    /// Believe the X-Forwarded- headers of its clients, as behind a load balancer
    #[arg(long, env = "HOLDFAST_BEHIND_PROXY", value_parser = BoolishValueParser::new())]
    behind_proxy: bool,
    /// Say in each answer's headers which worker gave it, and whether it waited for a start
    #[arg(long, env = "HOLDFAST_SHOW_WORKERS", value_parser = BoolishValueParser::new())]
    show_workers: bool,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Gateway {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        self.monitoring.serve(Monitor::of_gateway(&globals.cell_address()?)).await?;
        let (bucket, stop) = (globals.bucket()?, signals::stop_token()?);
        let disk = machine::lock(&self.state_dir)?.ok_or_else(|| {
            Failure::bad_input(format_args!(
                "another daemon is running on the state folder {}\nhelp: give each its own --state-dir",
                self.state_dir.display()
            ))
        })?;
        sandbox::allow_more_open_files();
        let listener = bind(self.listen).map_err(|error| {
            Failure::bad_input(format_args!(
                "cannot listen on {}: {error}\n\
                 help: give --listen an address of this machine, and a port that nothing else uses",
                self.listen
            ))
        })?;
        let address = listener.local_addr().map_err(Failure::unable)?;
        tracing::info!(%address, "serving the services of cell {} at http://{address}", globals.cell);
        let config = gateway::Config {
            bucket,
            cell: globals.cell.clone(),
            disk,
            token: crate::sandboxes::given_token(),
            is_behind_proxy: self.behind_proxy,
            shows_workers: self.show_workers,
            surroundings: monitoring::surroundings(),
        };
        gateway::run(config, listener, stop).await?;
        Ok(Exit::Done)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
