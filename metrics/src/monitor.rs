//! All that one process shows: what every daemon has, and what its own kind adds.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bucket_layout::{Bucket, CellAddress, NamespaceName, Vital};
use tokio::time::Instant;

use crate::daemon::{Agent, Daemon, Feed, Gateway, Mirror, Plain, Planner, Worker};
use crate::instruments::{Gauge, Instruments};
use crate::requests::Requests;
use crate::{Latest, lock};

/// A slow disk holds a daemon up for seconds. One that has not run for this long is stuck.
const STALLED_AFTER: Duration = Duration::from_secs(120);

/// The metrics and the health of this process.
pub struct Monitor {
    instruments: Instruments,
    requests: Requests,
    healthy: Gauge,
    pulse: Mutex<Instant>,
    daemon: Arc<dyn Daemon>,
}

impl Monitor {
    /// How often to call [`Self::beat`]: many times within the longest stall.
    pub const PULSE: Duration = Duration::from_secs(5);

    /// Of `holdfast planner`.
    pub fn of_planner(cell: &CellAddress) -> Self {
        Self::new("planner", |it| Arc::new(Planner::new(&it.of_cell(cell))))
    }

    /// Of `holdfast worker`.
    pub fn of_worker(cell: &CellAddress) -> Self {
        Self::new("worker", |it| Arc::new(Worker::new(&it.of_cell(cell))))
    }

    /// Of `holdfast gateway`.
    pub fn of_gateway(cell: &CellAddress) -> Self {
        Self::new("gateway", |it| Arc::new(Gateway::new(&it.of_cell(cell))))
    }

    /// Of `holdfast config sync`.
    pub fn of_agent(namespace: &NamespaceName) -> Self {
        Self::new("config_sync", |it| Arc::new(Agent::new(&it.with("ns", namespace))))
    }

    /// Of `holdfast config mirror`.
    pub fn of_mirror() -> Self {
        Self::new("config_mirror", |it| Arc::new(Mirror::new(it)))
    }

    /// Of `holdfast events --follow`.
    pub fn of_feed() -> Self {
        Self::new("events", |it| Arc::new(Feed::new(it)))
    }

    /// Of `holdfast dashboard`.
    pub fn of_dashboard() -> Self {
        Self::new("dashboard", |_| Arc::new(Plain))
    }

    /// Of `holdfast autoscale`.
    pub fn of_autoscaler() -> Self {
        Self::new("autoscale", |_| Arc::new(Plain))
    }

    /// Of `holdfast metrics`, with the place for its surveys.
    pub fn of_fleet(refresh: Duration) -> (Self, Arc<Latest>) {
        let latest = Arc::new(Latest::new(refresh));
        (Self::new("metrics", |_| latest.clone()), latest)
    }

    fn new(name: &str, daemon: impl FnOnce(&Instruments) -> Arc<dyn Daemon>) -> Self {
        let instruments = Instruments::default();
        let named = instruments.with("daemon", name);
        (named.with("version", env!("CARGO_PKG_VERSION")))
            .gauge("holdfast_daemon_info", "Always 1. The labels say what runs.")
            .set(1);
        Self {
            requests: Requests::new(&instruments),
            healthy: named.gauge("holdfast_daemon_healthy", "Whether /healthz answers with 200."),
            pulse: Mutex::new(Instant::now()),
            daemon: daemon(&instruments),
            instruments,
        }
    }

    /// The same bucket, whose requests are counted and timed.
    pub fn measure(&self, bucket: Bucket) -> Bucket {
        bucket.wrapped(|store| Arc::new(self.requests.around(store)))
    }

    /// Takes in what the daemon tells.
    pub fn note(&self, vital: Vital<'_>) {
        self.daemon.note(vital);
    }

    /// Says that the daemon's task still gets to run.
    pub fn beat(&self) {
        *lock(&self.pulse) = Instant::now();
    }

    /// Why the process is unhealthy, if it is.
    pub(crate) fn ailment(&self) -> Option<String> {
        let still = lock(&self.pulse).elapsed();
        (still >= STALLED_AFTER)
            .then(|| format!("it has been blocked for {} s", still.as_secs()))
            .or_else(|| self.daemon.ailment())
    }

    pub(crate) fn text(&self) -> String {
        self.healthy.set(self.ailment().is_none().into());
        self.instruments.text() + &self.daemon.more_text()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_daemon_is_unhealthy_while_its_pulse_is_gone() {
        let monitor = Monitor::of_mirror();
        advance(STALLED_AFTER).await;
        assert_eq!(monitor.ailment().unwrap(), "it has been blocked for 120 s");
        assert!(monitor.text().contains("holdfast_daemon_healthy{daemon=\"config_mirror\"} 0"));
        monitor.beat();
        assert_eq!(monitor.ailment(), None);
    }
}
