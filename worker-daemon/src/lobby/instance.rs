//! One VM of a service.
//!
//! ```text
//!            it listens             it is spent, replaced, unneeded or in the way
//! Starting ─────────────▶ Serving ───────────────────────────────────────────────▶ Retiring ──▶ gone
//!     └──────────────────────┴── its server or its VM ends ─────────────────────────────────────▲
//! ```

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::SandboxId;
use bucket_layout::part::Part;
use bucket_layout::service::Spec;
use tokio::time::Instant;
use worker_api::proxy::Spares;

/// A successor is started so long before it is needed. A restore takes a fraction of it.
const LEAD: Duration = Duration::from_secs(5);

pub(crate) struct Instance {
    pub(crate) vm: SandboxId,
    pub(crate) spec: Arc<Spec>,
    /// Where that spec is stored, which stands for it.
    pub(crate) part: Part,
    /// It ends as soon as it listens.
    pub(crate) is_trial: bool,
    pub(crate) phase: Phase,
    pub(crate) born: Instant,
    pub(crate) last_used: Instant,
    /// Its seats that are taken.
    pub(crate) busy: u32,
    pub(crate) served: u64,
    /// It is near its `max_requests`.
    pub(crate) is_nearly_spent: bool,
    /// In a row.
    pub(crate) unanswered: u32,
    pub(crate) spares: Arc<Spares>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Serving,
    /// It gets no more requests, and those that it has are cut off then.
    Retiring(Instant),
}

impl Instance {
    pub(crate) fn new(vm: SandboxId, spec: Arc<Spec>, part: Part, is_trial: bool) -> Self {
        Self {
            vm,
            spec,
            part,
            is_trial,
            phase: Phase::Starting,
            born: Instant::now(),
            last_used: Instant::now(),
            busy: 0,
            served: 0,
            is_nearly_spent: false,
            unanswered: 0,
            spares: Arc::default(),
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    pub(crate) fn is_retiring(&self) -> bool {
        matches!(self.phase, Phase::Retiring(_))
    }

    /// When its successor is due to start, and when to take over.
    pub(crate) fn old_age(&self) -> Option<[Instant; 2]> {
        let age = self.spec.limits.max_age?;
        Some([self.born + age - LEAD.min(age / 4), self.born + age])
    }

    /// A retirement only ever comes to an earlier end.
    pub(crate) fn retire(&mut self, grace: Duration) {
        let end = Instant::now() + grace;
        self.phase = match self.phase {
            Phase::Retiring(earlier) => Phase::Retiring(earlier.min(end)),
            _ => Phase::Retiring(end),
        };
    }

    /// Counts a request, and says whether that brings it near its last one, or to it.
    pub(super) fn count_request(&mut self, grace: Duration) -> bool {
        self.served += 1;
        let Some(most) = self.spec.limits.max_requests else { return false };
        let left = most.saturating_sub(self.served);
        if left == 0 {
            self.retire(grace);
            return true;
        }
        let lasts = self.born.elapsed().as_secs_f64() * left as f64 / self.served as f64;
        // Its first few requests say little of the pace.
        let is_near = left == 1 || (lasts < LEAD.as_secs_f64() && self.served >= most / 10);
        is_near && !std::mem::replace(&mut self.is_nearly_spent, true)
    }
}
