//! Follows the head, and replaces the last known good slice only with a valid, newer one.

use std::convert::Infallible;
use std::io;

use bucket_layout::head::{Head, Holder, PlanId, PlanRef, Timing};
use bucket_layout::plan::VerifiedSlice;
use bucket_layout::{BucketError, Digest, Flaw, LogId, RateLimit, Record, keys};
use tokio::time::{Instant, timeout};

use crate::daemon::Daemon;
use crate::state::Recovery;

/// However many hints arrive.
const MAX_POLLS_PER_SECOND: u32 = 20;

#[derive(Debug, thiserror::Error)]
enum PollError {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

pub(crate) async fn keep_polling(daemon: &Daemon) -> Infallible {
    let hint = daemon.worker.bucket.watch([&keys::cell(&daemon.identity.cell)]);
    let limit = RateLimit::per_second(MAX_POLLS_PER_SECOND);
    let (mut read_already, mut failures) = (None::<Read>, 0);
    let mut latest = (None, Instant::now());
    loop {
        limit.admit().await;
        match poll(daemon, &mut read_already).await {
            Ok(()) => set_rejection(daemon, None),
            Err(PollError::Bucket(error)) if error.is_flaw() => {
                set_rejection(daemon, Some(error.to_string()))
            }
            Err(error) => {
                if let (0, PollError::Bucket(error)) = (failures, &error) {
                    tracing::warn!("running on the last known good plan: {}", error.cause());
                }
                failures += 1;
                daemon.wake.reconcile.notify_one();
                daemon.back_off(failures).await;
                continue;
            }
        }
        failures = 0;
        let plan = read_already.map(|read| read.plan);
        if plan != latest.0 {
            latest = (plan, Instant::now());
        }
        let interval = {
            let state = daemon.state();
            let is_idle = latest.1.elapsed() >= Timing::IDLE_AFTER
                && state.slice().is_some_and(|it| it.jobs.is_empty());
            let timing = state.journal().timing;
            if is_idle { timing.idle_poll() } else { timing.poll }
        };
        let _ = timeout(daemon.worker.surroundings.jitter(interval), hint.notified()).await;
    }
}

/// What the last good poll read, and need not be read again.
#[derive(Clone, Copy)]
struct Read {
    plan: PlanId,
    log: LogId,
    slice: Option<Digest>,
}

async fn poll(daemon: &Daemon, read_already: &mut Option<Read>) -> Result<(), PollError> {
    let (bucket, cell) = (&daemon.worker.bucket, &daemon.identity.cell);
    let (seen, log) = {
        let state = daemon.state();
        (state.journal().revision, state.journal().log)
    };
    let head = match (bucket.head(daemon.identity.fleet, cell).await?, seen) {
        (None, None) => return Ok(()),
        (None, Some(_)) => return Err(Flaw::Missing.at(&keys::head(cell)).into()),
        (Some(head), Some(seen)) if !head.record.follows(&seen) => {
            return Err(Flaw::Older.at(&keys::head(cell)).into());
        }
        (Some(head), _) => head.record,
    };
    let read = read_already.filter(|read| read.log == log);
    let known = read.and_then(|read| read.slice);
    let (news, slice) = match head.plan.filter(|plan| read.is_none_or(|it| it.plan != plan.id)) {
        Some(plan) => read_slice(daemon, &plan, log, known).await?,
        None => (News::Same, known),
    };
    if accept(daemon, &head, log, news)? {
        *read_already = head.plan.map(|plan| Read { plan: plan.id, log, slice });
    }
    Ok(())
}

/// What a plan says to one log.
enum News {
    Same,
    Changed(Box<VerifiedSlice>),
    /// The log is not in it: not yet, or no longer. That is not an order to do anything.
    Absent,
}

/// `known` is the hash of the stored slice that the worker's own was made from.
async fn read_slice(
    daemon: &Daemon,
    plan: &PlanRef,
    log: LogId,
    known: Option<Digest>,
) -> Result<(News, Option<Digest>), BucketError> {
    let (bucket, cell) = (&daemon.worker.bucket, &daemon.identity.cell);
    let Some(place) = bucket.slice_place(cell, plan, log).await? else {
        return Ok((News::Absent, None));
    };
    if known == Some(place.section.digest) {
        return Ok((News::Same, known));
    }
    let held = daemon.state().slice().cloned();
    let bytes = bucket.slice(cell, place, held.as_deref()).await?.encode();
    let news = if held.is_some_and(|held| *held.bytes() == bytes) {
        News::Same
    } else {
        let slice = VerifiedSlice::new(bytes, daemon.identity.fleet, cell, log);
        News::Changed(slice.map_err(|flaw| flaw.at(&keys::plan(cell, place.plan)))?.into())
    };
    Ok((news, Some(place.section.digest)))
}

/// Returns false if the log changed while the plan was being read.
fn accept(daemon: &Daemon, head: &Head, log: LogId, news: News) -> io::Result<bool> {
    let mut state = daemon.state();
    if state.journal().log != log {
        return Ok(false);
    }
    let (lost_after, revision) = (state.journal().timing.lost_after, state.journal().revision);
    match news {
        News::Same => state.accept(head, None)?,
        News::Changed(slice) => {
            state.accept(head, Some(*slice))?;
            daemon.wake.reconcile.notify_one();
            daemon.wake.heartbeat_soon.notify_one();
        }
        News::Absent => {
            state.accept(head, None)?;
            state.doubts_log = true;
        }
    }
    state.planner = head.listener;
    if head.holder != Holder::Recovery {
        state.recovery = Recovery::None;
        state.retell_in(head.revision.era)?;
        if state.has_resident_news {
            daemon.wake.reconcile.notify_one();
        }
    } else if state.recovery == Recovery::None || revision != Some(head.revision) {
        (state.recovery, state.doubts_log) = (Recovery::Asked, true);
    }
    if state.doubts_log {
        daemon.wake.upload.notify_one();
    }
    if lost_after != head.timing.lost_after {
        daemon.wake.heartbeat_now.notify_one();
    }
    Ok(true)
}

fn set_rejection(daemon: &Daemon, cause: Option<String>) {
    let mut state = daemon.state();
    if state.troubles.plan != cause {
        match &cause {
            Some(cause) => tracing::warn!("running on the last known good plan: {cause}"),
            None => tracing::info!("the plan is good again"),
        }
        state.troubles.plan = cause;
        daemon.wake.heartbeat_now.notify_one();
    }
}
