//! Writes a worker's status: soon after anything changes, and regularly when nothing does.

use std::time::Duration;

use bucket_layout::report::Status;
use bucket_layout::store::When;
use bucket_layout::{BucketError, LogId, Resources, keys, nudge};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::WorkerError;
use crate::daemon::Daemon;
use crate::introduce::{claim_name, confirm_bucket};

/// While anything runs, so that `status` and the count of losses are never far behind. The meter's
/// heartbeat mostly comes first.
const BUSY_INTERVAL: Duration = Duration::from_secs(13);

pub(crate) struct Heartbeat<'a> {
    daemon: &'a Daemon,
    count: u64,
    /// The log that the name is claimed for.
    claimed: Option<LogId>,
    /// When the status may be written again.
    rested: Instant,
}

impl<'a> Heartbeat<'a> {
    pub(crate) fn new(daemon: &'a Daemon) -> Self {
        Self { daemon, count: 0, claimed: None, rested: Instant::now() }
    }

    pub(crate) fn has_beaten(&self) -> bool {
        self.count > 0
    }

    /// Returns only if the worker's name turns out to be another's.
    pub(crate) async fn keep_beating(&mut self) -> WorkerError {
        let (mut failures, mut has_news) = (0, true);
        loop {
            match self.beat(failures > 0).await {
                Ok(true) => {
                    failures = 0;
                    let planner = self.daemon.state().planner.filter(|_| has_news);
                    nudge::send(&keys::statuses(&self.daemon.identity.cell), planner).await;
                    has_news = self.until_due().await;
                }
                Ok(false) => return WorkerError::NameTaken(self.daemon.identity.name.clone()),
                Err(_) => {
                    failures += 1;
                    self.daemon.back_off(failures).await;
                }
            }
        }
    }

    /// Says that the daemon is stopping.
    pub(crate) async fn last(&mut self) -> Result<(), BucketError> {
        confirm_bucket(self.daemon).await?;
        self.write(|status| status.stopped = true).await
    }

    /// Returns whether the name is this worker's.
    async fn beat(&mut self, has_failed: bool) -> Result<bool, BucketError> {
        if has_failed || self.daemon.state().troubles.plan.is_some() {
            confirm_bucket(self.daemon).await?;
        }
        let log = self.daemon.log().id;
        if self.claimed != Some(log) && !claim_name(self.daemon, log).await? {
            return Ok(false);
        }
        self.claimed = Some(log);
        self.write(|_| {}).await.map(|()| true)
    }

    async fn write(&mut self, amend: impl FnOnce(&mut Status)) -> Result<(), BucketError> {
        let worker = &self.daemon.worker;
        sleep_until(self.rested).await;
        self.count += 1;
        let (mut status, usage) = {
            let state = self.daemon.state();
            (state.status(worker, self.count), state.open_usage())
        };
        status.listener = worker.bucket.listener();
        amend(&mut status);
        let (key, file) = (
            keys::status(&worker.config.cell, status.log),
            reporter::encode_status(&worker.config.cell, &status, &usage),
        );
        let written = worker.bucket.put(&key, file, When::Always).await;
        self.rested = Instant::now() + worker.bucket.pace().rewrite;
        written.map(drop)
    }

    /// Returns whether there is news, and not only a heartbeat to give.
    async fn until_due(&self) -> bool {
        let Daemon { worker, wake, .. } = self.daemon;
        let interval = {
            let state = self.daemon.state();
            let idle = state.journal().timing.heartbeat();
            if state.running().is_empty()
                && state.lodged() + state.serving() == Resources::default()
            {
                idle
            } else {
                idle.min(BUSY_INTERVAL)
            }
        };
        let due = async {
            tokio::select! {
                biased;
                () = wake.heartbeat_now.notified() => true,
                () = async { wake.heartbeat_soon.notified().await; sleep(worker.bucket.pace().coalesce).await } => true,
                () = wake.heartbeat_due.notified() => false,
            }
        };
        timeout(worker.surroundings.jitter(interval), due).await.unwrap_or(false)
    }
}
