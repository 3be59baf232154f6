//! Keeps a broken host from burning through a job: when its starts fail, it rests.
//!
//! While it is benched the planner gives its tasks to any worker that is not.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::{JobId, Surroundings};
use sandbox::RunError;
use tokio::time::Instant;

use crate::Exit;

/// One failure may be chance, and costs only a pause.
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// The first rest is long enough for a planner to notice; each next one is twice as long.
const FIRST_REST: Duration = Duration::from_secs(8);
const LONGEST_REST: Duration = Duration::from_secs(5 * 60);

/// A template that no worker can boot would otherwise be passed round for ever.
const MAX_DOUBTS: u32 = 5;

/// Doubts are dropped wholesale above this, which at worst costs a job one more rest.
const MAX_DOUBTED_JOBS: usize = 1024;

/// Whose fault it is that a template did not boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    /// The task ends as `template_error`.
    Template,
    /// It counts as a loss, since the template has booted elsewhere.
    Attempt,
    /// Too early to say: this host has booted nothing yet. The task waits again.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Bench {
    /// Failures in a row. Those of sandboxes that were started together count as one.
    strikes: u32,
    rest: Option<(Instant, String)>,
    has_booted: bool,
    doubts: BTreeMap<JobId, Doubt>,
}

#[derive(Debug, Default)]
struct Doubt {
    rests: u32,
    /// Whether another worker was there to take the job over.
    was_relieved: bool,
}

impl Bench {
    pub(super) fn rests_until(&self) -> Option<Instant> {
        self.rest.as_ref().map(|(until, _)| *until).filter(|&until| until > Instant::now())
    }

    pub(super) fn cause(&self) -> Option<String> {
        self.rests_until()
            .filter(|_| self.strikes > 1)
            .and(self.rest.as_ref())
            .map(|(_, cause)| cause.clone())
    }

    pub(super) fn note_give_back(&mut self, job: JobId) {
        self.doubts.entry(job).and_modify(|doubt| doubt.was_relieved = true);
    }

    /// Takes in how a sandbox ended. What was lost while the daemon was away is no strike.
    pub(super) fn judge(
        &mut self,
        end: &Result<Exit, RunError>,
        was_adopted: bool,
        job: JobId,
        is_proven: bool,
        surroundings: &Surroundings,
    ) -> Blame {
        let (blame, strikes) = match end {
            Ok(_) => {
                (self.strikes, self.has_booted) = (0, true);
                return Blame::Attempt;
            }
            Err(RunError::Template(_) | RunError::Warm(_)) if is_proven => (Blame::Attempt, 1),
            Err(RunError::Warm(_)) => return Blame::Template,
            Err(RunError::Template(_)) if self.has_booted || self.has_doubted_enough(job) => {
                return Blame::Template;
            }
            Err(RunError::Template(_)) => (Blame::Unknown, 2),
            Err(_) if was_adopted => return Blame::Attempt,
            Err(RunError::Host(_) | RunError::Lost(_)) => (Blame::Attempt, 1),
        };
        if let (Err(error), None) = (end, self.rests_until()) {
            if blame == Blame::Unknown {
                if self.doubts.len() >= MAX_DOUBTED_JOBS {
                    self.doubts.clear();
                }
                self.doubts.entry(job).or_default().rests += 1;
            }
            self.strikes = self.strikes.saturating_add(1).max(strikes);
            let rest = match self.strikes - 1 {
                0 => FIRST_PAUSE,
                rests => {
                    FIRST_REST.saturating_mul(2u32.saturating_pow(rests - 1)).min(LONGEST_REST)
                }
            };
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            tracing::warn!("a sandbox failed: {error}");
            self.rest = Some((Instant::now() + surroundings.jitter(rest), cause));
        }
        blame
    }

    fn has_doubted_enough(&self, job: JobId) -> bool {
        let is_enough = |doubt: &Doubt| !doubt.was_relieved || doubt.rests >= MAX_DOUBTS;
        self.rests_until().is_none() && self.doubts.get(&job).is_some_and(is_enough)
    }
}
