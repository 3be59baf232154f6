//! Why tasks went to a worker.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What spoke for a worker when it was chosen. With nothing set, it was empty and as good as any.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub struct Reason {
    /// Some of the tasks that were dealt together found no room, and were levelled over queues.
    pub is_queued: bool,
    /// It was in use already, so emptier ones stay so.
    pub is_packed: bool,
    /// It held the template warm.
    pub is_warm: bool,
    /// It had the tenant's caches.
    pub is_near_tenant: bool,
    /// The job has a tier, and the worker held nothing of the other.
    pub is_apart: bool,
}

impl From<u8> for Reason {
    fn from(bits: u8) -> Self {
        let [is_queued, is_packed, is_warm, is_near_tenant, is_apart] =
            std::array::from_fn(|bit| bits >> bit & 1 == 1);
        Self { is_queued, is_packed, is_warm, is_near_tenant, is_apart }
    }
}

impl From<Reason> for u8 {
    fn from(Reason { is_queued, is_packed, is_warm, is_near_tenant, is_apart }: Reason) -> Self {
        let flags = [is_queued, is_packed, is_warm, is_near_tenant, is_apart];
        flags.into_iter().rfold(0, |bits, flag| bits << 1 | Self::from(flag))
    }
}

/// Reads as the end of "it went to that worker because …".
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = [
            (
                self.is_queued,
                "not all the tasks could start at once, and this was its share by size and queue",
            ),
            (self.is_packed, "it had room and was in use already"),
            (!self.is_queued && !self.is_packed, "it was idle"),
            (self.is_warm, "it held the template warm"),
            (self.is_near_tenant, "it had the tenant's caches"),
            (self.is_apart, "it ran nothing of the other tier"),
        ];
        let reasons = reasons.into_iter().filter_map(|(holds, text)| holds.then_some(text));
        f.write_str(&reasons.collect::<Vec<_>>().join("; "))
    }
}
