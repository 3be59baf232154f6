//! Waiting for a condition instead of for a time.

use std::thread;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Returns as soon as `condition` holds; panics, naming `what`, if it does not within `deadline`.
#[track_caller]
pub fn wait_until(what: &str, deadline: Duration, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < deadline, "gave up after {deadline:?} waiting for: {what}");
        thread::sleep(POLL_INTERVAL);
    }
}
