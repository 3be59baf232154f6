//! Routes HTTP requests to the workers that run their services, whatever becomes of the planner or the
//! bucket. Gateways know nothing of each other, and agree because they compute the same order.
//!
//! | Module | Job |
//! |---|---|
//! | `follow` | The last known good directory and roster |
//! | `routes` | From a host and a path to a service, and its order of workers |
//! | `lanes` | Which of those gets a request. It decides only. |
//! | `worker` | Links to one worker, and whether it answers |
//! | `listen` | Clients' connections, and the limits on them |
//! | `request`, `forward` | One request: made fit to pass on, and then tried |

mod follow;
mod forward;
mod lanes;
mod listen;
mod request;
mod routes;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bucket_layout::{Bucket, CellName, Disk, Surroundings, Vital};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::follow::Follower;
use crate::listen::Porter;
use crate::routes::Routes;

/// How long a new gateway waits for its routes, before it answers that it has none.
const FIRST_LOOK: Duration = Duration::from_secs(5);

/// All that a gateway is given.
pub struct Config {
    /// Its cell's bucket.
    pub bucket: Bucket,
    /// Whose services it serves.
    pub cell: CellName,
    /// Its state folder.
    pub disk: Arc<dyn Disk>,
    /// What it shows to workers. Without one it makes a key, and puts that in the bucket.
    pub token: Option<String>,
    /// Whether its clients are proxies, whose `X-Forwarded-` headers are true.
    pub is_behind_proxy: bool,
    /// Whether an answer says which worker gave it, and whether that was a cold start.
    pub shows_workers: bool,
    /// Its clock and randomness.
    pub surroundings: Surroundings,
}

/// Why a gateway refuses to run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state folder cannot be read or set up.
    #[error("cannot use the state folder: {0}\nhelp: check --state-dir, and the space on its disk")]
    Disk(#[from] io::Error),
    /// The state folder is another cell's.
    #[error(
        "the state folder has the routes of cell {0}\nhelp: pass `--cell {0}`, or another --state-dir"
    )]
    OtherCells(CellName),
}

/// What every request shares.
struct Gateway {
    config: Config,
    routes: ArcSwap<Routes>,
}

/// Serves until `stop`, and then finishes the requests that are under way.
pub async fn run(
    config: Config,
    listener: TcpListener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let gateway = Arc::new(Gateway { config, routes: ArcSwap::default() });
    let (mut follower, porter) = (Follower::open(&gateway)?, Porter::new());
    let tell_vitals = || {
        let (routes, connections) = (gateway.routes.load(), porter.connections());
        let workers_up = routes.workers.values().filter(|it| it.is_up()).count() as u64;
        let (services, workers_down) =
            (routes.services.len() as u64, routes.workers.len() as u64 - workers_up);
        gateway.config.surroundings.tell(Vital::Gateway {
            services,
            workers_up,
            workers_down,
            connections,
        });
    };
    // Connections wait meanwhile. One with routes on its disk serves at once.
    if !gateway.routes.load().is_known {
        stop.run_until_cancelled(timeout(FIRST_LOOK, follower.poll())).await;
    }
    tokio::select! {
        () = porter.serve(&gateway, listener, stop) => Ok(()),
        never = follower.keep_following() => match never {},
        never = gateway.config.surroundings.while_observed(tell_vitals) => match never {},
    }
}
