//! Starts a worker's loops, and stops them.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bucket_layout::Vital;
use reporter::Log;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::heartbeat::Heartbeat;
use crate::load::History;
use crate::lobby::Lobby;
use crate::meter;
use crate::printed::Printed;
use crate::reconcile::Reconciler;
use crate::signers::Signers;
use crate::state::{Identity, State};
use crate::{Notice, Stopped, Worker, WorkerError, introduce, live, poll, upload};

/// Far above a busy worker's needs, and low enough that a thousand cannot swamp a store.
const MAX_REQUESTS_PER_SECOND: u32 = 100;

/// The longest that a stopping worker spends on its last requests, or its last uploads. What is left waits on its disk.
const FAREWELL: Duration = Duration::from_secs(5);

/// What the loops share.
pub(crate) struct Daemon {
    pub(crate) worker: Worker,
    pub(crate) identity: Identity,
    state: Mutex<State>,
    pub(crate) wake: Wake,
    pub(crate) signers: Signers,
    /// The state's, for those who must not wait for that.
    pub(crate) lobby: Arc<Lobby>,
    pub(crate) printed: Printed,
}

/// Each means "look at the state again", and carries nothing.
#[derive(Default)]
pub(crate) struct Wake {
    pub(crate) reconcile: Notify,
    pub(crate) upload: Notify,
    /// The planner should hear at once.
    pub(crate) heartbeat_now: Notify,
    /// The usage in the status is old. That is no news to the planner.
    pub(crate) heartbeat_due: Notify,
    /// The planner should hear before long.
    pub(crate) heartbeat_soon: Notify,
    /// For all who wait at the desk.
    pub(crate) users: Notify,
}

impl Daemon {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn log(&self) -> Log<'_> {
        Log {
            bucket: &self.worker.bucket,
            cell: &self.identity.cell,
            id: self.state().journal().log,
        }
    }

    fn tell_vitals(&self) {
        let (surroundings, state) = (&self.worker.surroundings, self.state());
        let status = &state.status(&self.worker, 0);
        surroundings.tell(Vital::Worker { status, spool_bytes: state.spool().bytes() });
    }

    async fn heed_notice(&self) -> Infallible {
        let Notice { given, period, ends_the_cell } = &self.worker.notice;
        given.cancelled().await;
        tracing::info!("given notice; its tasks have {period:?}");
        if *ends_the_cell {
            self.state().residents.values_mut().for_each(|held| held.want(false));
        }
        self.state().drain_within(*period);
        self.wake.reconcile.notify_one();
        self.wake.heartbeat_now.notify_one();
        std::future::pending().await
    }

    /// Waits after so many failures in a row, but never so long as to be taken for lost.
    pub(crate) async fn back_off(&self, failures: u32) {
        let timing = self.state().journal().timing;
        sleep(self.worker.surroundings.back_off(failures, 4 * timing.poll, timing.heartbeat()))
            .await;
    }
}

/// Runs a worker until `stop`, or until it is drained.
pub async fn run(mut worker: Worker, stop: CancellationToken) -> Result<Stopped, WorkerError> {
    worker.bucket = worker.bucket.limited_to(MAX_REQUESTS_PER_SECOND);
    let Some(identity) = stop.run_until_cancelled(introduce::identity(&worker)).await else {
        return Ok(Stopped::Asked);
    };
    let identity = identity?;
    let (state, signers) = (State::open(&worker, identity.clone())?, Signers::open(&worker)?);
    let (lobby, state, (wake, printed)) = (state.lobby.clone(), state.into(), Default::default());
    let daemon = Arc::new(Daemon { worker, identity, state, wake, signers, lobby, printed });
    let mut reconciler = Reconciler::adopting(&daemon)?;
    daemon.worker.lodging.iter().for_each(|lodging| lodging.desk.open(&daemon));
    let mut heartbeat = Heartbeat::new(&daemon);
    let history = History::open(&daemon)?;
    let talk_to_the_bucket = async {
        introduce::to_the_bucket(&daemon).await?;
        tokio::select! {
            biased;
            never = poll::keep_polling(&daemon) => match never {},
            never = upload::keep_uploading(&daemon) => match never {},
            never = history.keep_uploading() => match never {},
            never = live::keep_showing(&daemon) => match never {},
            never = daemon.printed.keep_uploading(&daemon) => match never {},
            never = daemon.signers.keep_reading(&daemon) => match never {},
            refusal = heartbeat.keep_beating() => Err(refusal),
        }
    };
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(Stopped::Asked),
        never = daemon.heed_notice() => match never {},
        outcome = reconciler.keep_reconciling() => outcome,
        never = meter::keep_metering(&daemon) => match never {},
        never = history.keep_sampling() => match never {},
        never = daemon.worker.surroundings.while_observed(|| daemon.tell_vitals()) => match never {},
        refused = talk_to_the_bucket => return refused,
    };

    daemon.lobby.close();
    let _ = timeout(FAREWELL, daemon.lobby.until_unused()).await;
    let is_drained = matches!(outcome, Ok(Stopped::Drained));
    let is_leaving = is_drained || daemon.worker.config.embedded_for.is_some();
    if is_leaving {
        reconciler.end_every_sandbox().await;
    }
    reconciler.empty_pools().await;
    history.close();
    if heartbeat.has_beaten() {
        let _ = timeout(
            FAREWELL,
            futures::future::join(history.upload(), daemon.printed.flush(&daemon)),
        )
        .await;
    }
    if is_drained {
        let left = stop.run_until_cancelled(leave(&daemon, &mut heartbeat)).await;
        return Ok(left.map_or(Stopped::Asked, |()| Stopped::Drained));
    } else if heartbeat.has_beaten() {
        let _ = timeout(FAREWELL, say_farewell(&daemon, &mut heartbeat, is_leaving)).await;
    }
    outcome
}

/// Tries for as long as it takes, since a worker that only fell silent would look lost.
async fn leave(daemon: &Daemon, heartbeat: &mut Heartbeat<'_>) {
    let mut failures = 0;
    while say_farewell(daemon, heartbeat, true).await.is_none() {
        failures += 1;
        daemon.back_off(failures).await;
    }
}

async fn say_farewell(
    daemon: &Daemon,
    heartbeat: &mut Heartbeat<'_>,
    is_leaving: bool,
) -> Option<()> {
    // An upload may have been cut off after it was sent.
    daemon.state().doubts_log = true;
    upload::flush(daemon).await.ok()?;
    heartbeat.last().await.ok()?;
    if is_leaving {
        // Sealing its own log returns its tasks at once, with no loss counted against any.
        let end = daemon.state().journal().next_segment;
        daemon.log().seal(end).await.ok().filter(|manifest| manifest.seal)?;
        daemon.state().begin_log(daemon.worker.surroundings.id()).ok()?;
    }
    Some(())
}
