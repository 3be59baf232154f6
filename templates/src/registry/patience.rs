//! How long to wait for a registry, and when to give up.

use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::{Error, Result};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// About ten seconds of delays: enough for a restart, and a mistyped host is still soon reported.
const MAX_RETRIES: u32 = 5;
/// What one request waits for a rate limit. One by the minute passes; a quota by the hour does not.
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// The setbacks of one request or download.
#[derive(Default)]
pub(super) struct Patience {
    failures: u32,
    pauses: u32,
    paused: Duration,
}

impl Patience {
    /// Waits before the next try, or gives up.
    pub(super) fn after_failure(&mut self, host: &str, cause: &str) -> Result<()> {
        if self.failures == MAX_RETRIES {
            return Err(Error::host(
                format!("cannot get it from {host}: {cause}"),
                "check the registry's name and the network, and try again; \
                 only a registry on loopback may use plain HTTP",
            ));
        }
        tracing::debug!("trying {host} again after: {cause}");
        let delay = back_off(self.failures);
        thread::sleep(delay + jitter(delay));
        self.failures += 1;
        Ok(())
    }

    /// When the pause should end that `host` has just called for.
    pub(super) fn pause(&mut self, asked: Option<Duration>, host: &str, cause: &str) -> Instant {
        let pause = back_off(self.pauses).max(asked.unwrap_or_default());
        self.pauses += 1;
        tracing::info!("{host} asks for a pause of {pause:?}: {cause}");
        Instant::now() + pause
    }

    /// Waits until the end of a pause, which other threads may put off meanwhile.
    pub(super) fn sit_out(&mut self, host: &str, end: impl Fn() -> Instant) -> Result<()> {
        while let Some(left) = end().checked_duration_since(Instant::now()) {
            self.paused += left;
            if self.paused > MAX_PAUSE {
                return Err(Error::host(
                    format!("{host} limits requests, and asks to wait {} s more", left.as_secs()),
                    format!("try again later; `docker login {host}` may raise the limit"),
                ));
            }
            // The threads do not all return at the same instant.
            thread::sleep(left + jitter(FIRST_DELAY));
        }
        Ok(())
    }
}

fn back_off(setbacks: u32) -> Duration {
    FIRST_DELAY.saturating_mul(2_u32.saturating_pow(setbacks)).min(MAX_DELAY)
}

/// Up to half of `delay`.
fn jitter(delay: Duration) -> Duration {
    delay * (RandomState::new().hash_one(()) % 500) as u32 / 1_000
}

/// `Retry-After`: seconds, or a date, which is compared with the registry's own clock.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| DateTimeParser::new().parse_timestamp(text(name)?).ok();
    let seconds = match text(RETRY_AFTER)?.parse::<u64>() {
        Ok(seconds) => seconds,
        Err(_) => (date(RETRY_AFTER)?.as_second() - date(DATE)?.as_second()).try_into().ok()?,
    };
    // Adding more to an instant could overflow.
    Some(Duration::from_secs(seconds.min(u32::MAX.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (value, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(u32::MAX.into())),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("soon", None),
        ] {
            let headers = [(DATE, "Sun, 06 Nov 1994 08:49:37 GMT"), (RETRY_AFTER, value)];
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap()));
            let pause = retry_after(&HeaderMap::from_iter(headers));
            assert_eq!(pause, seconds.map(Duration::from_secs), "{value}");
        }
    }
}
