//! `holdfast dashboard`.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use bucket_layout::Surroundings;
use dashboard::Guard;
use metrics::Monitor;
use tokio::net::TcpListener;

use crate::connect::{Globals, open};
use crate::failure::{Exit, Failure, Outcome};
use crate::monitoring::Monitoring;
use crate::signals::stop_token;

/// It is no flag, since other users can read a process's arguments.
const TOKEN_VARIABLE: &str = "HOLDFAST_DASHBOARD_TOKEN";

#[derive(clap::Args)]
pub(crate) struct Dashboard {
    /// Where to serve; any address but loopback needs a token
    #[arg(
        long,
        env = "HOLDFAST_DASHBOARD_LISTEN",
        default_value = "127.0.0.1:7420",
        value_parser = crate::monitoring::address,
        value_name = "[IP:]PORT"
    )]
    listen: SocketAddr,
    /// A file with the token that viewers must give [default: the value of HOLDFAST_DASHBOARD_TOKEN]
    #[arg(long, env = "HOLDFAST_DASHBOARD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A host name to answer to, besides addresses and localhost; several may be given
    #[arg(long, env = "HOLDFAST_DASHBOARD_ALLOW_HOST", value_delimiter = ',', value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Dashboard {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let guard = Guard::new(self.listen, self.token()?.as_deref(), &self.allow_host);
        let guard = guard.map_err(Failure::bad_input)?;
        self.monitoring.serve(Monitor::of_dashboard()).await?;
        let regions = globals.regions()?.iter().map(|it| (it.name.clone(), open(it))).collect();
        let stop = stop_token()?;
        let listener = TcpListener::bind(self.listen).await.map_err(|error| {
            Failure::unable(format_args!(
                "cannot listen on {}: {error}\nhelp: pass another address or port to --listen",
                self.listen
            ))
        })?;
        tracing::info!(
            "the dashboard is at http://{}/",
            listener.local_addr().map_err(Failure::unable)?
        );
        let serving = dashboard::serve(listener, guard, regions, Surroundings::real());
        stop.run_until_cancelled(serving).await.transpose().map_err(Failure::unable)?;
        Ok(Exit::Done)
    }

    fn token(&self) -> Result<Option<String>, Failure> {
        Ok(match &self.token_file {
            Some(file) => Some(client::read_key(file)?),
            None => env::var_os(TOKEN_VARIABLE).map(|it| it.to_string_lossy().into_owned()),
        })
    }
}
