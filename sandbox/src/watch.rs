//! Following a started command to its end, whatever its guest does.
//!
//! ```text
//!            deadline or stop               grace is over
//! Running ---------------------> Overdue -------------------> the host's verdict
//!    |                              |
//!    | Ended                        | Ended
//!    v                              v       all output and files are in, or time is up
//!    +--------------------------> Draining -----------------> the guest's verdict
//! ```
//!
//! In `Running` or `Overdue`, a guest that halts has crashed and a QEMU that vanishes is lost.
//! A guest that QEMU has paused because a file of the host's failed is lost in any state.
//! Grace is counted from when the host notices, so a daemon that was away always asks first.

use std::time::Duration;

use guest_agent::protocol::{Event, LIVE_FOLDER, PerStream, Request, Stream, Summary, VERSION};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::collected::Activity;
use crate::verdict::{Allowance, GRACE, Verdict};
use crate::vm::{DISK_FAILED, Sign, Vm};
use crate::{Ending, MAX_OUTPUT_BYTES, RunError};

/// Ample to fetch the most output that a guest can hold, even under emulation.
const DRAIN_DEADLINE: Duration = Duration::from_secs(60);

/// Draining gets that long again whenever the guest has written files meanwhile. An hour moves the
/// most files allowed under emulation, and is all that a guest gains by feigning it.
const MAX_DRAIN_EXTENSIONS: u32 = 59;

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
    mut outputs: Option<Activity>,
    allowance: &Allowance,
    stop: &CancellationToken,
) -> Result<Verdict, RunError> {
    let mut state = State::Running;
    let mut countdown = Countdown::until(Instant::now() + allowance.time_left());
    let (mut files, mut extensions, mut stopped) = (None, 0, false);
    let mut has_warned = false;
    loop {
        let sign = tokio::select! {
            biased;
            () = stop.cancelled(), if !stopped => {
                vm.link.send(&Request::Stop).map_err(RunError::lost("stop the command"))?;
                if let State::Running = state {
                    (state, countdown) = (State::Overdue(Ending::Stopped), Countdown::of(GRACE));
                }
                (stopped, extensions) = (true, MAX_DRAIN_EXTENSIONS);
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
            (state, Some(Sign::Said(Event::Collected(collected)))) => {
                files = Some(collected);
                state
            }
            (state, Some(Sign::Said(Event::LiveRefused))) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "a guest cannot replace a file in {LIVE_FOLDER}, and keeps the one it has\n\
                         help: if the file has grown, give the job more `memory`"
                    );
                }
                state
            }
            // A task has no lines, and has started, so its guest has made this up.
            (state, Some(Sign::Said(Event::Line(..) | Event::Waiting))) => state,
            (_, Some(Sign::DiskFailed)) => return Err(RunError::Lost(DISK_FAILED.into())),
            (state @ State::Draining(_), Some(Sign::Said(Event::Ended(_)))) => state,
            (state @ State::Draining(_), None)
                if extensions < MAX_DRAIN_EXTENSIONS
                    && outputs.as_mut().is_some_and(Activity::has_moved) =>
            {
                (countdown, extensions) = (Countdown::of(DRAIN_DEADLINE), extensions + 1);
                state
            }
            // The files were lost through no fault of the task's.
            (State::Draining(_), Some(Sign::Vanished)) if allowance.collects && files.is_none() => {
                return Err(RunError::Lost("QEMU ended while files were being collected".into()));
            }
            (State::Draining(summary), _) => {
                return Ok(Verdict::by_guest(summary, files, allowance, &capture));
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
                let ending = allowance.crash(vm.last_words().await);
                return Ok(Verdict::by_host(ending, vm, allowance, &capture));
            }
            (_, Some(Sign::Vanished)) => {
                return Err(RunError::Lost("QEMU ended while the command was running".into()));
            }
        };
        if let State::Draining(summary) = &state
            && is_drained(summary, &capture)
            && (files.is_some() || !allowance.collects)
        {
            return Ok(Verdict::by_guest(summary.clone(), files, allowance, &capture));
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
