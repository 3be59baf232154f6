//! A command that has started ahead of its input, for a snapshot to be taken once it waits.
//!
//! Programs wait for input in too many ways to tell them apart, so waiting is when nothing in the
//! machine runs or reads a disk. A snapshot that is early costs only time: each clone does the rest.

use std::time::{Duration, Instant};

use crate::task::Task;
use crate::usage::busy_processes;

/// So many looks in a row, this far apart, outlast a hand-over between processes or threads.
const QUIET_LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub(crate) struct Prestarted {
    pub(crate) task: Task,
    quiet_looks: u32,
    next_look: Instant,
}

impl Prestarted {
    pub(crate) fn new(mut task: Task) -> Self {
        task.hold_input();
        Self { task, quiet_looks: 0, next_look: Instant::now() }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.quiet_looks == QUIET_LOOKS
    }

    /// True once, at the look that finds it waiting.
    pub(crate) fn look(&mut self) -> bool {
        if self.is_waiting() || Instant::now() < self.next_look {
            return false;
        }
        self.next_look = Instant::now() + BETWEEN_LOOKS;
        // The agent is one.
        self.quiet_looks = if busy_processes() > 1 { 0 } else { self.quiet_looks + 1 };
        self.is_waiting()
    }

    pub(crate) fn patience(&self) -> Option<Duration> {
        (!self.is_waiting()).then(|| self.next_look.saturating_duration_since(Instant::now()))
    }
}
