//! Measures how long each worker has been silent, while the planner was there to hear it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bucket_layout::head::Timing;
use bucket_layout::report::Status;
use bucket_layout::{LogId, Surroundings};
use tokio::time::Instant;

use crate::inputs::Silence;

/// Starts afresh with each term, so a new planner watches a full period before it judges anyone.
#[derive(Debug, Default)]
pub(crate) struct Stopwatches {
    watches: BTreeMap<LogId, Watch>,
    last_look: Option<Instant>,
    losses: Vec<Instant>,
}

#[derive(Debug, Clone, Copy)]
struct Watch {
    since: Instant,
    has_moved: bool,
    /// When it last ended a quiet spell.
    came_back: Option<Instant>,
}

/// One listing of the statuses.
pub(crate) struct Look<'a> {
    /// When it was asked for. A heartbeat before this is in it.
    pub(crate) began: Instant,
    /// Every log that is in the plan or has a status.
    pub(crate) logs: BTreeSet<LogId>,
    pub(crate) rewritten: Vec<LogId>,
    pub(crate) statuses: &'a BTreeMap<LogId, Arc<Status>>,
}

impl Stopwatches {
    /// The planner could not see the bucket, so the workers probably could not either.
    pub(crate) fn reset(&mut self) {
        self.watches.clear();
    }

    pub(crate) fn observe(
        &mut self,
        look: Look<'_>,
        timing: &Timing,
        surroundings: &Surroundings,
    ) -> BTreeMap<LogId, Silence> {
        let now = Instant::now();
        // A planner that was paused, or hung on a request, may have missed an outage.
        if self.last_look.replace(look.began).is_some_and(|last| now - last > timing.quiet_after())
        {
            self.reset();
        }
        self.losses.retain(|&loss| now - loss < timing.lost_after);
        self.watches.retain(|log, _| look.logs.contains(log));
        for log in look.rewritten {
            let came_back = self.watches.get(&log).and_then(|watch| {
                if now - watch.since >= timing.quiet_after() { Some(now) } else { watch.came_back }
            });
            self.watches.insert(log, Watch { since: now, has_moved: true, came_back });
        }

        let silence = |log: &LogId| {
            let watch = self.watches.entry(*log).or_insert(Watch {
                since: now,
                has_moved: false,
                came_back: None,
            });
            let age = look.statuses.get(log).map(|status| surroundings.age(status.written_at));
            let silence = Silence {
                watched_for: look.began.saturating_duration_since(watch.since),
                looks_old: !watch.has_moved && age.is_none_or(|age| age >= timing.quiet_after()),
                is_just_back: watch.came_back.is_some_and(|at| now - at < timing.quiet_after()),
            };
            (*log, silence)
        };
        look.logs.iter().map(silence).collect()
    }

    pub(crate) fn note_losses(&mut self, count: usize) {
        self.losses.extend(std::iter::repeat_n(Instant::now(), count));
    }

    pub(crate) fn recently_lost(&self) -> usize {
        self.losses.len()
    }
}
