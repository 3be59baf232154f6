//! Workers' statuses: a row for each job that a worker holds, or one row with no job.

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::report::Status;
use bucket_layout::{Bucket, BucketError, CellName, JobId, JobName, LogId, Record, WorkerName};
use bucket_layout::{Flaw, keys};
use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use crate::columns::{batch, table};
use crate::file::{self, Verified};

/// Enough to hide a cloud's latency from a reader of thousands.
const CONCURRENT_READS: usize = 64;

table! {
    struct StatusRow {
        cell: CellName,
        worker: WorkerName,
        log: LogId,
        written_at: Timestamp,
        generation: Option<u64>,
        last_segment: Option<u32>,
        total_cpus: u32,
        total_memory_mib: u32,
        troubles: Option<String>,
        job: Option<JobName>,
        job_id: Option<JobId>,
        running: u64,
        queued: u64,
    }
}

/// Lays out a status's file.
pub fn encode_status(cell: &CellName, status: &Status) -> Bytes {
    let troubles: Vec<_> = status.troubles.iter().map(ToString::to_string).collect();
    let row = |job: Option<JobId>| {
        let progress = job.and_then(|job| status.jobs.get(&job));
        StatusRow {
            cell: cell.clone(),
            worker: status.worker.clone(),
            log: status.log,
            written_at: status.written_at,
            generation: status.revision.map(|revision| revision.generation),
            last_segment: status.next_segment.checked_sub(1),
            total_cpus: status.offer.capacity.cpus.0,
            total_memory_mib: status.offer.capacity.memory.0,
            troubles: (!troubles.is_empty()).then(|| troubles.join("; ")),
            job: progress.map(|progress| progress.name.clone()),
            job_id: job,
            running: status.running.iter().filter(|task| Some(task.job) == job).count() as u64,
            queued: progress.map_or(0, |progress| progress.queued),
        }
    };
    let jobs = status.jobs.keys().copied().map(Some).chain(status.jobs.is_empty().then_some(None));
    file::encode(&batch(StatusRow::columns(&jobs.map(row).collect::<Vec<_>>())), status)
}

/// Checks a status's file, and reads it.
pub fn decode_status(bytes: Bytes) -> Result<Status, Flaw> {
    Verified::new(bytes)?.record()
}

/// Reads the status of the worker that writes a log.
pub async fn read_status(
    bucket: &Bucket,
    cell: &CellName,
    log: LogId,
) -> Result<Option<Status>, BucketError> {
    let key = keys::status(cell, log);
    let Some(object) = bucket.get(&key, 2 * Status::MAX_BYTES).await? else { return Ok(None) };
    match decode_status(object.bytes) {
        Ok(status) if status.log == log => Ok(Some(status)),
        Ok(_) => Err(Flaw::Foreign("worker").at(&key)),
        Err(flaw) => Err(flaw.at(&key)),
    }
}

/// The latest statuses of a cell, kept current with one listing and a read of each that changed.
#[derive(Debug, Default)]
pub struct Statuses {
    seen: BTreeMap<LogId, Seen>,
    has_listed: bool,
}

#[derive(Debug, Default)]
struct Seen {
    listed_tag: String,
    is_read: bool,
    status: Option<Arc<Status>>,
    flaw: Option<BucketError>,
}

impl Statuses {
    /// Catches up, and returns the logs whose status was written, readably or not, since the
    /// last listing. Only the listing can fail: a status that cannot be read stays as it was.
    pub async fn refresh(
        &mut self,
        bucket: &Bucket,
        cell: &CellName,
    ) -> Result<Vec<LogId>, BucketError> {
        let listing = bucket.list(&keys::statuses(cell)).await?;
        let mut before = std::mem::take(&mut self.seen);
        let (mut rewritten, has_listed) =
            (Vec::new(), std::mem::replace(&mut self.has_listed, true));
        for listed in listing {
            let Some(log) = keys::status_log(cell, &listed.key) else { continue };
            let earlier = before.remove(&log);
            if earlier.as_ref().map_or(has_listed, |seen| seen.listed_tag != listed.change_tag) {
                rewritten.push(log);
            }
            let mut seen = earlier.unwrap_or_default();
            seen.is_read &= seen.listed_tag == listed.change_tag;
            seen.listed_tag = listed.change_tag;
            self.seen.insert(log, seen);
        }

        let unread = self.seen.iter_mut().filter(|(_, seen)| !seen.is_read);
        let reads = unread.map(|(&log, seen)| seen.read(bucket, cell, log)).collect::<Vec<_>>();
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect::<()>().await;
        Ok(rewritten)
    }

    /// The latest readable status of each log that has had one.
    pub fn readable(&self) -> BTreeMap<LogId, Arc<Status>> {
        self.seen.iter().filter_map(|(&log, seen)| Some((log, seen.status.clone()?))).collect()
    }

    /// Why the latest status of some logs could not be read.
    pub fn unreadable(&self) -> impl Iterator<Item = (LogId, &BucketError)> {
        self.seen.iter().filter_map(|(&log, seen)| Some((log, seen.flaw.as_ref()?)))
    }
}

impl Seen {
    async fn read(&mut self, bucket: &Bucket, cell: &CellName, log: LogId) {
        match read_status(bucket, cell, log).await {
            Ok(status) => {
                self.status = status.map(Arc::new).or(self.status.take());
                (self.is_read, self.flaw) = (true, None);
            }
            Err(error) => self.flaw = Some(error),
        }
    }
}
