//! Moves the spool into the result log, one segment at a time.
//!
//! Each segment is created only if it is absent. If something is there already, it is one of three
//! things: this worker's own earlier try, a seal, or the work of a copy of this state folder.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;

use bucket_layout::report::{Manifest, Origin, Settlement};
use bucket_layout::resident::Account;
use bucket_layout::store::When;
use bucket_layout::{BucketError, Digest, JobId, Ranges, keys};
use reporter::{Attempt, Catalog, Row, Table, publish};
use tokio::time::{Instant, sleep, timeout_at};

use crate::daemon::Daemon;
use crate::introduce::confirm_bucket;
use crate::state::{Bill, Entry, Event, Recovery, Spooled, State};

/// Above this, asking whether an object exists is much cheaper than sending it again.
const LARGE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UploadError {
    #[error("{}", .0.cause())]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

pub(crate) async fn keep_uploading(daemon: &Daemon) -> Infallible {
    let mut failures = 0;
    loop {
        let (doubts_log, due) = {
            let state = daemon.state();
            (state.doubts_log, state.spool().due())
        };
        let outcome = match due {
            _ if doubts_log => find_the_end(daemon).await,
            Some(due) if due <= Instant::now() => upload_oldest(daemon).await,
            Some(due) => {
                let _ = timeout_at(due, daemon.wake.upload.notified()).await;
                continue;
            }
            None => {
                daemon.wake.upload.notified().await;
                continue;
            }
        };
        if let Err(error) = outcome {
            if failures == 0 {
                tracing::warn!("keeping reports on disk: {error}");
            }
            failures += 1;
            daemon.wake.reconcile.notify_one();
            daemon.back_off(failures).await;
        } else if !doubts_log {
            failures = 0;
            // More may finish meanwhile, and share the next segment.
            sleep(daemon.worker.bucket.pace().rewrite).await;
        }
    }
}

/// Uploads everything now.
pub(crate) async fn flush(daemon: &Daemon) -> Result<(), UploadError> {
    find_the_end(daemon).await?;
    while daemon.state().spool().due().is_some() {
        upload_oldest(daemon).await?;
    }
    Ok(())
}

/// Catches up with segments that the journal does not know of.
async fn find_the_end(daemon: &Daemon) -> Result<(), UploadError> {
    daemon.state().doubts_log = false;
    let catch_up = async {
        loop {
            let next = daemon.state().journal().next_segment;
            match daemon.log().read(next).await {
                Ok(Some(segment)) => meet(daemon, &segment.manifest)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(UploadError::from(error)),
            }
        }
    };
    let caught_up = catch_up.await;
    let mut state = daemon.state();
    let damage = match &caught_up {
        Err(UploadError::Bucket(error)) if error.is_flaw() => Some(error.to_string()),
        _ => None,
    };
    state.doubts_log |= caught_up.is_err();
    if state.recovery == Recovery::Asked && !state.doubts_log {
        state.recovery = Recovery::Answering;
        daemon.wake.heartbeat_now.notify_one();
    }
    if damage.is_some() || state.spool().due().is_none() {
        state.troubles.log = damage;
    }
    caught_up
}

async fn upload_oldest(daemon: &Daemon) -> Result<(), UploadError> {
    let (bucket, log) = (&daemon.worker.bucket, daemon.log());
    let (number, batch, sorted) = {
        let state = daemon.state();
        let batch = state.spool().oldest(None)?;
        let sorted = sort(&state, &batch);
        (state.journal().next_segment, batch, sorted)
    };
    if !has_footing(daemon, number).await? {
        return Ok(meet(daemon, &Manifest::seal())?);
    }

    for spooled in &batch {
        upload_attachments(daemon, spooled).await?;
    }
    let (usage, events) = tokio::join!(
        biased;
        publish(bucket, log.cell, Some(log.id), &sorted.bill.usage),
        publish(bucket, log.cell, Some(log.id), &sorted.bill.events)
    );
    usage.and(events)?;
    for (job, attempts) in sorted.attempts {
        let file = Attempt::encode_fresh(&attempts);
        bucket.put(&keys::attempts(log.cell, job, Digest::of(&file)), file, When::Always).await?;
    }
    if sorted.settled.is_empty() && sorted.accounts.is_empty() {
        // An earlier try may have made a segment of these, before the plan let go of them.
        match log.read(number).await? {
            Some(segment) => meet(daemon, &segment.manifest)?,
            None => daemon.state().uploaded(&batch, None)?,
        }
        daemon.wake.reconcile.notify_one();
        return Ok(());
    }
    let Sorted { settled, accounts, .. } = sorted;
    let manifest = Manifest { seal: false, settled, origin: origin(&batch), accounts };
    let created = log.create(number, manifest, &sorted.results).await;
    daemon.state().doubts_log |= created.as_ref().is_err_and(BucketError::is_flaw);
    Ok(meet(daemon, &created?)?)
}

async fn upload_attachments(daemon: &Daemon, spooled: &Spooled) -> Result<(), UploadError> {
    let (bucket, Some(row)) = (&daemon.worker.bucket, spooled.entry.row()) else { return Ok(()) };
    for (stream, digest) in (0..).zip(row.blobs()) {
        let Some(key) = digest.map(|digest| keys::output(row.job_id, digest)) else { continue };
        let Some(path) = daemon.state().spool().output(spooled.number, stream)? else { continue };
        // An earlier try may have got this far, and failed only later.
        let is_large =
            row.files().is_some_and(|it| Some(it.digest) == digest && it.bytes > LARGE_BYTES);
        if !(is_large && bucket.has(&key).await?) {
            bucket.put_file(&key, &path).await?;
        }
    }
    Ok(())
}

/// Results leave the disk once they are uploaded, so they must not go into a bucket that has been
/// emptied, replaced or rolled back. The segment before this one shows that it has not.
///
/// Returns false if that is a seal, which a recovery put where the bucket's copy of the log ended;
/// or if compaction has gone past this segment, as it does only in a log that has ended.
async fn has_footing(daemon: &Daemon, number: u32) -> Result<bool, BucketError> {
    let log = daemon.log();
    let watermark = async || match Catalog::glance(log.bucket, log.cell).await {
        Err(error) if error.is_flaw() => Ok(0),
        catalog => catalog.map(|catalog| catalog.watermark(log.id)),
    };
    let Some(previous) = number.checked_sub(1) else {
        confirm_bucket(daemon).await?;
        return Ok(watermark().await? == 0);
    };
    let is_sealed = match log.is_seal(previous).await {
        Err(error) if error.is_missing() => match watermark().await? {
            merged_below if merged_below < number => Err(error),
            merged_below => Ok(merged_below > number),
        },
        Err(error) if !error.is_flaw() => return Err(error),
        answer => answer,
    };
    let mut state = daemon.state();
    let damage = is_sealed.as_ref().err().map(ToString::to_string);
    if state.troubles.log != damage {
        state.troubles.log = damage;
        daemon.wake.heartbeat_now.notify_one();
    }
    state.doubts_log |= is_sealed.is_err();
    is_sealed.map(|is_sealed| !is_sealed)
}

/// Acts on whatever is in the log's next segment.
fn meet(daemon: &Daemon, manifest: &Manifest) -> io::Result<()> {
    let mut state = daemon.state();
    let batch = state.spool().oldest(Some(manifest.origin.map_or(0, |origin| origin.through)))?;
    if manifest.origin.is_some() && manifest.origin == origin(&batch) {
        state.uploaded(&batch, Some(manifest))?;
    } else {
        let cause = if manifest.seal {
            "this worker was declared lost"
        } else {
            "something else writes its log"
        };
        tracing::warn!("{cause}; starting a new log, and filing unreported results as superseded");
        state.begin_log(daemon.worker.surroundings.id())?;
    }
    daemon.wake.heartbeat_now.notify_one();
    daemon.wake.reconcile.notify_one();
    Ok(())
}

fn origin(batch: &[Spooled]) -> Option<Origin> {
    let digest = Digest::of_parts(batch.iter().map(|spooled| &spooled.digest.as_bytes()[..]));
    batch.last().map(|last| Origin { through: last.number, digest })
}

/// A batch of entries, by where each goes.
#[derive(Default)]
struct Sorted {
    settled: Vec<Settlement>,
    accounts: Vec<Account>,
    results: Vec<Row>,
    attempts: BTreeMap<JobId, Vec<Attempt>>,
    bill: Bill,
}

fn sort(state: &State, batch: &[Spooled]) -> Sorted {
    let (mut sorted, mut settled) = (Sorted::default(), BTreeMap::new());
    for Spooled { entry, .. } in batch {
        sorted.bill.usage.extend_from_slice(&entry.bill.usage);
        sorted.bill.events.extend_from_slice(&entry.bill.events);
        let settlement = settled.entry(entry.assignment);
        let settlement =
            settlement.or_insert_with(|| Settlement::new(Some(entry.assignment), entry.job));
        match &entry.event {
            Event::Result { position, row }
                if !held(state, entry, &Ranges::from_iter([*position])).is_empty() =>
            {
                settlement.finished.insert(*position);
                settlement.tally.add(row.outcome, 1);
                sorted.results.push(Row::clone(row));
            }
            Event::Result { row, .. } | Event::Attempt { row, .. } => {
                let superseded = matches!(entry.event, Event::Result { .. });
                let attempt = Attempt { row: Row::clone(row), superseded };
                sorted.attempts.entry(entry.job).or_default().push(attempt);
            }
            Event::GiveBack { positions, histories } => {
                settlement.given_back |= &held(state, entry, positions);
                settlement.histories.merge(histories);
            }
            Event::Account(account) if entry.log == state.journal().log => {
                sorted.accounts.push(Account::clone(account))
            }
            Event::Metered | Event::Account(_) | Event::InstanceEnded(_) => {}
        }
    }
    sorted.settled = settled
        .into_values()
        .filter(|it| !it.finished.is_empty() || !it.given_back.is_empty())
        .collect();
    sorted
}

/// Which of an entry's tasks the current log holds. Only the holder may speak for a task.
fn held(state: &State, entry: &Entry, positions: &Ranges) -> Ranges {
    match state.slice() {
        _ if entry.log != state.journal().log => Ranges::default(),
        Some(slice) => slice
            .assignments
            .get(&entry.assignment)
            .map(|it| positions & &it.open)
            .unwrap_or_default(),
        None => positions.clone(),
    }
}
