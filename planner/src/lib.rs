//! Decides which worker holds which task, and which long-lived sandbox.
//!
//! [`decide::plan`] is a pure function, [`audit::audit`] checks its answer without sharing its code,
//! and [`run`] is the loop that feeds one and publishes what passes the other. Everything else that
//! a planner does to the bucket follows from a plan that is already committed, so it is harmless
//! when it is done twice, or late, or by a planner that has been deposed.

mod audit;
mod blob_sweep;
mod bulletin;
mod capacity;
mod carry_out;
mod daemon;
mod decide;
mod hand_over;
mod inbox;
mod inputs;
mod lease;
mod narrate;
mod observe;
pub mod placement;
mod plan_sweep;
mod read_logs;
mod recover;
mod reports;
mod residents;
mod services;
mod silence;
mod tick;
mod write_plan;

use std::time::Duration;

use bucket_layout::head::{Holder, Timing};
use bucket_layout::keys::Key;
use bucket_layout::{Bucket, CellName, FleetId, Surroundings};
use futures::{StreamExt, stream};

pub use daemon::run;
pub use decide::BRAKE_HOLD;
pub use hand_over::{HandOverError, hand_over};
pub use recover::{RecoverError, Recovered, recover};

/// Enough to hide a cloud's latency in a cell of thousands.
const CONCURRENT_REQUESTS: usize = 64;

/// The cell that is planned, and the way to it.
#[derive(Clone)]
pub struct Cell {
    /// Its bucket.
    pub bucket: Bucket,
    /// That bucket's fleet.
    pub fleet: FleetId,
    /// Its name.
    pub name: CellName,
    /// The planner's clock and randomness.
    pub surroundings: Surroundings,
}

impl Cell {
    /// Whatever fails here is found, and deleted, again later.
    async fn discard(&self, keys: Vec<Key>) {
        let deletes = Vec::from_iter(keys.iter().map(|key| self.bucket.delete(key)));
        stream::iter(deletes).buffer_unordered(CONCURRENT_REQUESTS).count().await;
    }
}

/// How a planner behaves.
#[derive(Debug, Clone, Copy)]
pub struct Config {
    /// Within this, a standby takes over.
    pub lease: Duration,
    /// A worker that is silent this long is lost.
    pub lost_after: Duration,
    /// Whether it plans only while some command runs. The caller has then made sure that the last
    /// holder is gone, so it does not wait for the lease.
    pub embedded: bool,
    /// How often it moves long-lived sandboxes to empty workers, if it does.
    pub consolidate_every: Option<Duration>,
}

impl Config {
    /// S3 throttles a prefix at 5,500; the rest is headroom for retries.
    const MAX_CELL_READS_PER_SECOND: u32 = 2_500;

    /// The head, an index entry and a slice; and jitter may shorten a wait by a quarter.
    const READS_PER_POLL: u32 = 4;

    fn holder(&self) -> Holder {
        if self.embedded { Holder::Command } else { Holder::Planner }
    }

    fn timing(&self, bucket: &Bucket, workers: usize) -> Timing {
        let reads = u32::try_from(workers).unwrap_or(u32::MAX).saturating_mul(Self::READS_PER_POLL);
        let spread = Duration::from_secs(reads.into()) / Self::MAX_CELL_READS_PER_SECOND;
        Timing {
            poll: bucket.pace().poll.max(spread),
            lease: self.lease,
            lost_after: self.lost_after,
        }
    }
}
