//! Following a started command to its end, whatever its guest does.
//!
//! ```text
//!            deadline or stop               grace is over
//! Running ---------------------> Overdue -------------------> the host's verdict
//!    |                              |
//!    | Ended                        | Ended
//!    v                              v       all output is in, or time is up
//!    +--------------------------> Draining -----------------> the guest's verdict
//! ```
//!
//! In `Running` or `Overdue`, a guest that halts has crashed and a QEMU that vanishes is lost.
//! Grace is counted from when the host notices, so a daemon that was away always asks first.

use std::time::Duration;

use guest_agent::protocol::{Event, PerStream, Request, Stream, Summary, VERSION};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::vm::{Sign, Vm};
use crate::{Ending, MAX_OUTPUT_BYTES, RunError, host};

/// How long a guest gets to report its own time-out or stop, with its usage and last output.
const GRACE: Duration = Duration::from_secs(5);

/// Ample to fetch the most output that a guest can hold, even under emulation.
const DRAIN_DEADLINE: Duration = Duration::from_secs(60);

/// When a command started and what it may use: the bounds on anything that its guest claims.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// A reading of [`host::uptime`].
    pub(crate) since: Duration,
    pub(crate) timeout: Duration,
    pub(crate) cpus: u32,
    pub(crate) memory_mib: u32,
}

impl Allowance {
    fn elapsed(&self) -> Duration {
        host::uptime().saturating_sub(self.since)
    }
}

/// How a command ended, as far as the host believes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) ending: Ending,
    pub(crate) duration: Duration,
    pub(crate) cpu_used: Duration,
    pub(crate) peak_memory_bytes: u64,
    pub(crate) truncated: PerStream<bool>,
}

impl Verdict {
    /// For a command that used nothing.
    pub(crate) fn bare(ending: Ending) -> Self {
        let (duration, cpu_used) = (Duration::ZERO, Duration::ZERO);
        Self { ending, duration, cpu_used, peak_memory_bytes: 0, truncated: PerStream::default() }
    }

    fn by_host(ending: Ending, vm: &Vm, allowance: &Allowance, capture: &Capture) -> Self {
        Self {
            ending,
            duration: allowance.elapsed().min(allowance.timeout),
            cpu_used: vm.process.cpu_used(),
            peak_memory_bytes: 0,
            truncated: capture.received().map(|&length| length == MAX_OUTPUT_BYTES),
        }
    }

    fn by_guest(summary: Summary, allowance: &Allowance, capture: &Capture) -> Self {
        let mut truncated = summary.truncated;
        for stream in Stream::BOTH {
            truncated[stream] |= capture.received()[stream] < summary.output_bytes[stream];
        }
        let longest = allowance.elapsed().min(allowance.timeout + GRACE);
        Self {
            ending: summary.ending.into(),
            duration: summary.duration.min(longest),
            cpu_used: summary.cpu_used.min(longest.saturating_mul(allowance.cpus)),
            peak_memory_bytes: summary.peak_memory_bytes.min(u64::from(allowance.memory_mib) << 20),
            truncated,
        }
    }
}

/// A wait that is spent a second at a time, so that a daemon which was frozen does not wake to
/// find it over, and blame the guest.
struct Countdown {
    next_tick: Instant,
    left: Duration,
}

impl Countdown {
    const TICK: Duration = Duration::from_secs(1);

    fn of(left: Duration) -> Self {
        Self { next_tick: Instant::now(), left }
    }

    /// A plain deadline, which does pass while the daemon is frozen.
    fn until(deadline: Instant) -> Self {
        Self { next_tick: deadline, left: Duration::ZERO }
    }

    /// Safe to cancel.
    async fn over(&mut self) {
        loop {
            sleep_until(self.next_tick).await;
            let Some(left) = self.left.checked_sub(Self::TICK) else { return };
            *self = Self { next_tick: Instant::now() + Self::TICK, left };
        }
    }
}

enum State {
    Running,
    Overdue(Ending),
    Draining(Summary),
}

pub(crate) async fn watch(
    vm: &mut Vm,
    mut capture: Capture,
    allowance: &Allowance,
    stop: &CancellationToken,
) -> Result<Verdict, RunError> {
    let mut state = State::Running;
    let time_left = allowance.timeout.saturating_sub(allowance.elapsed());
    let mut countdown = Countdown::until(Instant::now() + time_left);
    loop {
        let sign = tokio::select! {
            biased;
            () = stop.cancelled(), if matches!(state, State::Running) => {
                vm.link.send(&Request::Stop).map_err(RunError::lost("stop the command"))?;
                (state, countdown) = (State::Overdue(Ending::Stopped), Countdown::of(GRACE));
                continue;
            }
            () = countdown.over() => None,
            sign = vm.next() => Some(sign),
        };
        state = match (state, sign) {
            (state, Some(Sign::Said(Event::Output { stream, offset, data }))) => {
                if capture.store(stream, offset, &data).map_err(RunError::lost("store output"))? {
                    let acknowledge = Request::Acknowledge { received: capture.received() };
                    vm.link.send(&acknowledge).map_err(RunError::lost("acknowledge output"))?;
                }
                state
            }
            (state, Some(Sign::Said(Event::Attached { version, started, .. }))) => {
                check_adoption(version, started, &capture)?;
                state
            }
            (State::Draining(summary), Some(Sign::Said(Event::Ended(_)))) => {
                State::Draining(summary)
            }
            (State::Draining(summary), _) => {
                return Ok(Verdict::by_guest(summary, allowance, &capture));
            }
            (_, Some(Sign::Said(Event::Ended(summary)))) => {
                countdown = Countdown::of(DRAIN_DEADLINE);
                State::Draining(summary)
            }
            (State::Running, None) => {
                countdown = Countdown::of(GRACE);
                State::Overdue(Ending::TimedOut)
            }
            (State::Overdue(ending), None) => {
                return Ok(Verdict::by_host(ending, vm, allowance, &capture));
            }
            (_, Some(Sign::Halted)) => {
                let ending = crash(vm.last_words().await);
                return Ok(Verdict::by_host(ending, vm, allowance, &capture));
            }
            (_, Some(Sign::Vanished)) => {
                return Err(RunError::Lost("QEMU ended while the command was running".into()));
            }
        };
        if let State::Draining(summary) = &state
            && is_drained(summary, &capture)
        {
            return Ok(Verdict::by_guest(summary.clone(), allowance, &capture));
        }
    }
}

/// Requests arrive in order, so a guest that has no command by now will never get the old one.
fn check_adoption(version: u32, started: bool, capture: &Capture) -> Result<(), RunError> {
    if version != VERSION {
        Err(RunError::Lost(format!("the guest speaks protocol {version}, this host {VERSION}")))
    } else if !started && capture.received() == PerStream::default() {
        Err(RunError::interrupted())
    } else {
        Ok(())
    }
}

fn is_drained(summary: &Summary, capture: &Capture) -> bool {
    let expected = summary.output_bytes.map(|&length| length.min(MAX_OUTPUT_BYTES));
    Stream::BOTH.into_iter().all(|stream| capture.received()[stream] >= expected[stream])
}

fn crash(last_words: Option<String>) -> Ending {
    match last_words {
        // The kernel found nothing left to kill.
        Some(words) if words.contains("deadlocked on memory") => Ending::OutOfMemory,
        Some(words) => Ending::GuestCrashed(words),
        None => Ending::GuestCrashed("the guest rebooted or powered off".into()),
    }
}

#[cfg(test)]
mod tests {
    use guest_agent::protocol;

    use super::*;

    #[test]
    fn a_guest_cannot_claim_more_than_it_was_allowed() {
        let dir = tempfile::tempdir().unwrap();
        let paths = PerStream { stdout: "out", stderr: "err" }.map(|name| dir.path().join(name));
        let allowance =
            Allowance { since: Duration::ZERO, timeout: Duration::ZERO, cpus: 2, memory_mib: 1 };
        let boast = Summary {
            ending: protocol::Ending::NotRunnable("\x1b[2J".repeat(10_000)),
            duration: Duration::MAX,
            cpu_used: Duration::MAX,
            peak_memory_bytes: u64::MAX,
            output_bytes: PerStream { stdout: u64::MAX, stderr: 0 },
            truncated: PerStream::default(),
        };

        let verdict = Verdict::by_guest(boast, &allowance, &Capture::open(&paths).unwrap());
        assert_eq!((verdict.duration, verdict.cpu_used), (GRACE, 2 * GRACE));
        assert_eq!(verdict.peak_memory_bytes, 1 << 20);
        assert_eq!(verdict.truncated, PerStream { stdout: true, stderr: false });
        let reason = verdict.ending.to_string();
        assert!(reason.len() <= 1000 && !reason.contains('\x1b'));
    }
}
