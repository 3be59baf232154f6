//! Shows what running tasks have printed lately, for `holdfast logs --follow`.
//!
//! Nothing depends on it, so a failure only delays the next try.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::live::{LiveOutput, LiveTask};
use bucket_layout::store::When;
use bucket_layout::{Record, SandboxId, keys};
use tokio::time::sleep;

use crate::daemon::Daemon;

/// On a store that would take writes more often.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Of one stream, and of all together. A task that prints more between two looks is shown with gaps.
const MAX_TAIL_BYTES: u64 = 256 << 10;
const MAX_TOTAL_BYTES: u64 = 2 << 20;

pub(crate) async fn keep_showing(daemon: &Daemon) -> Infallible {
    let worker = &daemon.worker;
    let interval = worker.bucket.pace().coalesce.max(SHORTEST_INTERVAL);
    let mut seen = BTreeSet::new();
    // Tasks that were adopted may have been shown before.
    let mut shown = daemon.state().running().is_empty().then(LiveOutput::default);
    let mut failures = 0;
    loop {
        sleep(worker.surroundings.jitter(interval)).await;
        let output = look(daemon, &mut seen);
        if shown.as_ref() == Some(&output) || daemon.state().troubles.plan.is_some() {
            continue;
        }
        let key = keys::live_output(&worker.config.cell, daemon.log().id);
        if worker.bucket.put(&key, output.encode(), When::Always).await.is_ok() {
            (shown, failures) = (Some(output), 0);
        } else {
            (shown, failures) = (None, failures + 1);
            daemon.back_off(failures).await;
        }
    }
}

/// Only the tasks that were `seen` at the last look too, so that short ones cost no request.
fn look(daemon: &Daemon, seen: &mut BTreeSet<SandboxId>) -> LiveOutput {
    let state = daemon.state();
    let before = std::mem::replace(seen, state.running().keys().copied().collect());
    let lasting: Vec<_> = state.running().iter().filter(|(id, _)| before.contains(id)).collect();
    let max_bytes = MAX_TAIL_BYTES.min(MAX_TOTAL_BYTES / (2 * lasting.len().max(1) as u64));
    let tasks = lasting.into_iter().map(|(&sandbox, running)| LiveTask {
        job: running.task.job,
        position: running.task.position,
        sandbox,
        streams: daemon.worker.sandboxes.tails(sandbox, [0; 2], max_bytes),
    });
    LiveOutput { tasks: tasks.filter(|it| it.streams.iter().any(|tail| tail.end() > 0)).collect() }
}
