//! What a worker's status says of each service.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::part::Part;
use crate::{Resources, TenantName};

/// One service on one worker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// The [serial](super::DeploymentRef::serial) of the latest deployment that it has been told of.
    pub serial: u64,
    /// Its VMs, with those that are starting or finishing their requests.
    pub instances: u32,
    /// The spec of the oldest that takes requests.
    pub oldest: Option<Part>,
    /// Whose they are, and what they have reserved.
    pub reserved: Option<(TenantName, Resources)>,
    /// The serial of the deployment that it was asked to try, and what came of that.
    pub verdict: Option<(u64, Verdict)>,
    /// Why its last instance failed, or why it cannot have one.
    pub trouble: Option<String>,
    /// Since the daemon started, or the service came back after a day unused.
    pub traffic: Traffic,
}

/// What came of a trial on one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It listened.
    Ready,
    /// It did not, by its own fault.
    Failed(String),
    /// This worker cannot try it now, and goes on trying. Another might do better.
    Stuck(String),
}

/// Counts of requests.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Those that were answered after a wait for a start.
    pub cold: Latencies,
    /// The others that were answered.
    pub warm: Latencies,
    /// Those that the service did not answer.
    pub failed: u64,
    /// Those that found no place.
    pub refused: u64,
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        for (ours, theirs) in [(&mut self.cold, &other.cold), (&mut self.warm, &other.warm)] {
            theirs.0.iter().enumerate().for_each(|(step, &count)| ours.add(step, count));
        }
        self.failed = self.failed.saturating_add(other.failed);
        self.refused = self.refused.saturating_add(other.refused);
    }
}

/// How many answers began within each of a series of times, which double in two steps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies(Vec<u64>);

impl Latencies {
    const FIRST: Duration = Duration::from_micros(500);
    /// Some nine minutes.
    const LAST_STEP: usize = 40;

    /// Counts one.
    pub fn note(&mut self, took: Duration) {
        self.add((2.0 * took.div_duration_f64(Self::FIRST).log2()).ceil() as usize, 1);
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// What that share of them took, to within a fifth.
    pub fn percentile(&self, share: f64) -> Option<Duration> {
        let mut left = (self.count() as f64 * share).ceil().max(1.0) as u64;
        let step = self.0.iter().position(|&count| {
            left = left.saturating_sub(count);
            left == 0
        });
        Some(Self::FIRST.mul_f64(((step?.min(Self::LAST_STEP) as f64 - 0.5) / 2.0).exp2()))
    }

    fn add(&mut self, step: usize, count: u64) {
        let step = step.min(Self::LAST_STEP);
        self.0.resize(self.0.len().max(step + 1), 0);
        self.0[step] = self.0[step].saturating_add(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_within_a_fifth() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.percentile(0.5), None);
        (1..=1000).for_each(|ms| latencies.note(Duration::from_millis(ms)));
        for (share, ms) in [(0.001, 1.0), (0.5, 500.0), (0.99, 990.0)] {
            let ratio = latencies.percentile(share).unwrap().as_secs_f64() * 1000.0 / ms;
            assert!((0.8..1.2).contains(&ratio), "{share}: {ratio}");
        }
    }
}
