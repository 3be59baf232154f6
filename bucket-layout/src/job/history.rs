//! The past of tasks that have no result yet.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Ranges;

/// A task whose VM or worker vanished this often probably causes it.
pub const MAX_LOSSES: u32 = 3;

/// What has happened to a task that has no result yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// How often it was started.
    pub attempts: u32,
    /// How many of those vanished with their VM or worker.
    pub losses: u32,
    /// How many failed by themselves, and spent one of the job's retries.
    pub failures: u32,
}

impl History {
    /// After one more attempt, which vanished.
    pub fn after_loss(self) -> Self {
        let (attempts, losses) = (self.attempts.saturating_add(1), self.losses.saturating_add(1));
        Self { attempts, losses, ..self }
    }

    /// After one more attempt, which was stopped so that its worker could leave.
    pub fn after_drain(self) -> Self {
        Self { attempts: self.attempts.saturating_add(1), ..self }
    }

    /// After one more attempt, which failed.
    pub fn after_failure(self) -> Self {
        let attempts = self.attempts.saturating_add(1);
        Self { attempts, failures: self.failures.saturating_add(1), ..self }
    }
}

/// The histories of the few tasks that have one, by position. Entries only grow, so the same news
/// may arrive twice or out of order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histories(BTreeMap<u32, History>);

impl Histories {
    /// One task's.
    pub fn of(&self, position: u32) -> History {
        self.0.get(&position).copied().unwrap_or_default()
    }

    /// Takes in news of one task.
    pub fn note(&mut self, position: u32, news: History) {
        let known = self.0.entry(position).or_default();
        known.attempts = known.attempts.max(news.attempts);
        known.losses = known.losses.max(news.losses);
        known.failures = known.failures.max(news.failures);
    }

    /// Takes in news of many.
    pub fn merge(&mut self, news: &Self) {
        news.0.iter().for_each(|(&position, &history)| self.note(position, history));
    }

    /// Those of some tasks only.
    pub fn within(&self, positions: &Ranges) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(at, _)| positions.contains(**at))
                .map(|(a, h)| (*a, *h))
                .collect(),
        )
    }

    /// The tasks that must not be started again.
    pub fn lost_too_often(&self) -> Ranges {
        self.0.iter().filter(|(_, past)| past.losses >= MAX_LOSSES).map(|(&at, _)| at).collect()
    }
}
