//! Collects the bucket's garbage now and then. None of it needs the lease.

use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::Sweep;
use tokio::time::sleep;

use crate::{Cell, residents, services};

/// Soon enough that a planner which is restarted daily still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(10 * 60);

/// An upload that spans two sweeps is presumed abandoned, so this is far above any real one.
const SWEEP_INTERVAL: Duration = Duration::from_secs(4 * 3600);

/// Background work must not compete with planning.
const REQUESTS_PER_SECOND: u32 = 20;

pub(crate) async fn keep_sweeping(cell: &Cell) -> Infallible {
    let cell = &Cell { bucket: cell.bucket.limited_to(REQUESTS_PER_SECOND), ..cell.clone() };
    let mut sweep = Sweep::new(cell.bucket.clone(), cell.surroundings.clone());
    sleep(cell.surroundings.jitter(FIRST_SWEEP)).await;
    loop {
        let strays = residents::delete_strays(cell).await.and(services::delete_strays(cell).await);
        if let Err(error) = strays.and(sweep.once().await) {
            tracing::warn!("could not collect unused blobs: {}", error.cause());
        }
        sleep(cell.surroundings.jitter(SWEEP_INTERVAL)).await;
    }
}
