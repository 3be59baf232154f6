//! A bound on how often something happens, on the clock that tests can pause.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::Instant;

struct Since(Instant);

impl Clock for Since {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Admits a steady rate, with bursts of up to one second's worth.
pub struct RateLimit(RateLimiter<NotKeyed, InMemoryState, Since, NoOpMiddleware<Duration>>);

impl RateLimit {
    /// At least one a second.
    pub fn per_second(rate: u32) -> Self {
        let quota = Quota::per_second(NonZeroU32::new(rate).unwrap_or(NonZeroU32::MIN));
        Self(RateLimiter::direct_with_clock(quota, Since(Instant::now())))
    }

    /// Waits for a turn.
    pub async fn admit(&self) {
        while let Err(refusal) = self.0.check() {
            tokio::time::sleep(refusal.wait_time_from(self.0.clock().now())).await;
        }
    }
}
