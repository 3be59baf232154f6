//! The clock and the randomness that a process is given, so that a simulation can replace them.
//!
//! Durations are measured with `tokio::time`, which is monotonic and which a test can pause. The
//! wall clock only labels things for people.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Vital;

/// Between two samples for an observer. Nobody scrapes more often.
const SAMPLE: Duration = Duration::from_secs(1);

type Observer = dyn Fn(Vital<'_>) + Send + Sync;

/// What a process knows besides its bucket.
#[derive(Clone)]
pub struct Surroundings {
    wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    random: Arc<Mutex<StdRng>>,
    has_threads: bool,
    observer: Option<Arc<Observer>>,
}

impl Surroundings {
    /// This machine's own.
    #[expect(clippy::disallowed_methods, reason = "the one place where they come in")]
    pub fn real() -> Self {
        Self {
            wall_clock: Arc::new(Timestamp::now),
            random: Arc::new(Mutex::new(rand::make_rng())),
            has_threads: true,
            observer: None,
        }
    }

    /// Ones that replay exactly.
    pub fn seeded(seed: u64, wall_clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            wall_clock: Arc::new(wall_clock),
            random: Arc::new(Mutex::new(StdRng::seed_from_u64(seed))),
            has_threads: false,
            observer: None,
        }
    }

    /// The same, with someone to hear what is [told](Self::tell). It must not block.
    pub fn observed_by(self, observer: impl Fn(Vital<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Tells the observer, if there is one.
    pub fn tell(&self, vital: Vital<'_>) {
        self.observer.iter().for_each(|observer| observer(vital));
    }

    /// Calls `sample` regularly if there is an observer. Otherwise it does not even set a timer.
    pub async fn while_observed(&self, sample: impl Fn()) -> Infallible {
        while self.observer.is_some() {
            sample();
            tokio::time::sleep(SAMPLE).await;
        }
        std::future::pending().await
    }

    /// The time of day, which may jump and may differ between machines.
    pub fn now(&self) -> Timestamp {
        (self.wall_clock)()
    }

    /// How long ago `then` was, if its clock and this one agree. For hints and for people only.
    pub fn age(&self, then: Timestamp) -> Duration {
        self.now().duration_since(then).try_into().unwrap_or_default()
    }

    /// Draws an id.
    pub fn id<Id: From<[u8; 16]>>(&self) -> Id {
        Id::from(self.draw(|random| random.random()))
    }

    /// Draws a key.
    pub fn key(&self) -> [u8; 32] {
        self.draw(|random| random.random())
    }

    /// Between three quarters of `longest` and all of it, so that loops drift apart.
    pub fn jitter(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.draw(|random| random.random_range(0.75..=1.0)))
    }

    /// How long to wait after so many failures in a row. The spread is wide, so that those who
    /// failed together do not come back together.
    pub fn back_off(&self, failures: u32, first: Duration, longest: Duration) -> Duration {
        let ceiling = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        ceiling.min(longest).mul_f64(self.draw(|random| random.random_range(0.25..=1.0)))
    }

    /// Runs a long computation without holding up the caller's timers.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        if !self.has_threads {
            return work();
        }
        match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(answer) => answer,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_is_shutting_down)) => std::future::pending().await,
        }
    }

    fn draw<T>(&self, draw: impl FnOnce(&mut StdRng) -> T) -> T {
        draw(&mut self.random.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
