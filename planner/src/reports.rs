//! The planner's part in the reports: submits, the end of a worker's usage, and compaction.

use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::request::Request;
use bucket_layout::{BucketError, LogId, Vital, keys};
use reporter::{Compactor, Event, kind, publish};
use tokio::time::sleep;

use crate::Cell;

/// A fresh file waits about this long. Readers of the last stretch pay by the file.
const COMPACT_EVERY: Duration = Duration::from_secs(15 * 60);

/// Far longer than a query's listing, or a client's look at a job.
const LINGER: Duration = Duration::from_secs(20);

/// Half of what a process may make, so that planning never waits for it.
const REQUESTS_PER_SECOND: u32 = 1_000;

impl Cell {
    /// Its reports' compactor.
    pub fn compactor(&self, linger: Duration) -> Compactor {
        let Self { bucket, fleet, name, surroundings } = self.clone();
        Compactor { bucket, fleet, cell: name, surroundings, linger }
    }
}

/// None of it needs the lease.
pub(crate) async fn keep_compacting(cell: &Cell) -> Infallible {
    let compactor =
        Compactor { bucket: cell.bucket.share_of(REQUESTS_PER_SECOND), ..cell.compactor(LINGER) };
    let mut is_prepared = false;
    loop {
        sleep(cell.surroundings.jitter(COMPACT_EVERY)).await;
        is_prepared = is_prepared || reporter::views::prepare(&cell.bucket).await.is_ok();
        let compacted = compactor.run(false).await;
        cell.surroundings.tell(Vital::Compacted(compacted.as_ref().ok().map(|it| it.merged_files)));
        match compacted {
            Ok(done) => done.set_aside.iter().for_each(|it| tracing::warn!("set aside: {it}")),
            Err(error) => tracing::warn!("could not compact the reports: {}", error.cause()),
        }
    }
}

/// Tells of the jobs that requests bring. Until this has worked, the requests must stay.
pub(crate) async fn note_submits(cell: &Cell, requests: &[Request]) -> Result<(), BucketError> {
    let jobs = requests.iter().filter_map(Request::job);
    let events =
        Vec::from_iter(jobs.map(|job| Event::of_job(kind::JOB_SUBMITTED, job, job.submitted_at)));
    publish(&cell.bucket, &cell.name, None, &events).await
}

/// Deletes what a worker that is gone kept overwriting, once the usage in its status is in the
/// table. So a host that crashed is billed to its last heartbeat.
pub(crate) async fn retire(cell: &Cell, log: LogId) -> Result<(), BucketError> {
    let Cell { bucket, name, .. } = cell;
    let mut last = reporter::read_open_usage(bucket, name, log).await;
    for _ in 1..reporter::READS_BEFORE_GIVING_UP {
        if last.as_ref().is_err_and(BucketError::is_flaw) {
            last = reporter::read_open_usage(bucket, name, log).await;
        }
    }
    match last {
        Ok(Some((status, usage))) => {
            let runs = usage.iter().map(|row| Event::of_sandbox(kind::SANDBOX_RUNNING, row, None));
            let events = Vec::from_iter(runs.chain([Event::of_departure(name, &status)]));
            publish(bucket, name, Some(log), &usage).await?;
            publish(bucket, name, Some(log), &events).await?;
        }
        Err(error) if error.is_flaw() => {
            tracing::warn!("the last usage of a worker is lost: {error}")
        }
        other => drop(other?),
    }
    bucket.delete(&keys::live_output(name, log)).await?;
    bucket.delete(&keys::status(name, log)).await
}
