//! One command, from its start to its summary.
//!
//! ```text
//! Running --main process ends, time-out or stop--> Sweeping --every process reaped--> Ended
//! ```
//!
//! Its files are collected after that, so that trouble with them cannot cost the ending.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::collect::{Collection, Order};
use crate::inputs::Inputs;
use crate::mask::{Cover, Secrets};
use crate::output::Output;
use crate::protocol::{
    CHUNK_BYTES, Collect, Collected, Ending, PerStream, Start, Stream, Summary, WINDOW_BYTES,
};
use crate::spawn::Program;
use crate::usage::{self, Baseline, Children, Meter};
use crate::wakeups::Wakeups;

/// Killed processes are awaited for their CPU time, but one stuck in the kernel must not hold up
/// the result.
const SWEEP_DEADLINE: Duration = Duration::from_secs(1);

/// Each stream may hold this fraction of the guest's RAM; beyond it the writer waits for the host.
const BACKLOG_SHARE_OF_RAM: u64 = 8;

enum Phase {
    Running { pid: i32 },
    Sweeping { ending: Ending, duration: Duration, since: Instant },
    Ended(Summary),
}

pub(crate) struct Task {
    phase: Phase,
    started: Instant,
    timeout: Duration,
    keep_background: bool,
    meter: Meter,
    stdin: Option<PipeWriter>,
    /// None while more is to come.
    unwritten_stdin: Option<VecDeque<Vec<u8>>>,
    buffer: Vec<u8>,
    backlog_capacity: u64,
    collection: Option<Collection>,
    pub(crate) output: PerStream<Output>,
}

impl Task {
    /// Starts the command. One that cannot run is a task too, which ends at once with the reason.
    pub(crate) fn start(
        start: &Start,
        inputs: Inputs,
        order: io::Result<Option<Order>>,
        baseline: Baseline,
        wakeups: &Wakeups,
    ) -> io::Result<Self> {
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (stderr, child_stderr) = io::pipe()?;
        wakeups.watch(&stdin)?;
        wakeups.watch(&stdout)?;
        wakeups.watch(&stderr)?;

        let secrets = Secrets::of(start);
        let started = Instant::now();
        let spawned = inputs.finish().and_then(|ready| {
            let order = order?;
            let Start { argv, env, secrets, .. } = start;
            let streams = [child_stdin.into(), child_stdout.into(), child_stderr.into()];
            let pid = Program { argv, env, secrets }.spawn(&ready, streams)?;
            Ok((pid, ready.stdin, order))
        });
        let (phase, unwritten_stdin, collection) = match spawned {
            Ok((pid, unwritten, order)) => {
                (Phase::Running { pid }, unwritten, order.map(Collection::Ordered))
            }
            Err(error) => {
                let ending = Ending::NotRunnable(secrets.quote(error));
                let phase = Phase::Sweeping { ending, duration: Duration::ZERO, since: started };
                (phase, VecDeque::new(), no_files(start))
            }
        };
        let ram = rustix::system::sysinfo().totalram as u64;
        let output =
            |pipe| Output::new(pipe, secrets.mask(Cover::ThreeStars), start.max_output_bytes);
        Ok(Self {
            phase,
            started,
            timeout: start.timeout,
            keep_background: start.keep_background,
            meter: Meter::new(baseline),
            stdin: Some(stdin),
            unwritten_stdin: Some(unwritten_stdin),
            collection,
            output: PerStream { stdout: output(stdout), stderr: output(stderr) },
            buffer: vec![0; CHUNK_BYTES],
            backlog_capacity: (ram / BACKLOG_SHARE_OF_RAM).max(WINDOW_BYTES),
        })
    }

    /// Keeps its standard input open and empty, until [`Self::resume`].
    pub(crate) fn hold_input(&mut self) {
        self.unwritten_stdin = None;
    }

    /// Gives a command that was started early its input, and counts its time from now.
    pub(crate) fn resume(
        &mut self,
        start: &Start,
        inputs: Inputs,
        order: io::Result<Option<Order>>,
    ) {
        (self.started, self.timeout) = (Instant::now(), start.timeout);
        match inputs.finish().and_then(|ready| Ok((ready.stdin, order?))) {
            Ok((stdin, order)) => {
                (self.unwritten_stdin, self.collection) =
                    (Some(stdin), order.map(Collection::Ordered));
            }
            Err(error) => {
                self.collection = no_files(start);
                self.end(Ending::NotRunnable(error.to_string()));
            }
        }
    }

    pub(crate) fn summary(&self) -> Option<&Summary> {
        match &self.phase {
            Phase::Ended(summary) => Some(summary),
            _ => None,
        }
    }

    /// What came of the task's files. Never ahead of the summary.
    pub(crate) fn collected(&self) -> Option<&Collected> {
        self.summary().and(self.collection.as_ref()?.result())
    }

    /// How long the agent may sleep if nothing happens.
    pub(crate) fn patience(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Running { .. } => Some(self.time_left().min(self.meter.until_next_sample())),
            Phase::Sweeping { since, .. } => Some(SWEEP_DEADLINE.saturating_sub(since.elapsed())),
            Phase::Ended(_) => self.collection.as_ref()?.patience(),
        }
    }

    /// Does what can be done without blocking, and says whether anything moved.
    pub(crate) fn advance(&mut self) -> bool {
        let children = usage::reap();
        if let (Phase::Ended(_), Some(collection)) = (&self.phase, &mut self.collection) {
            return collection.advance(&children);
        }
        let moved = match children {
            Children::Ended(child) => {
                self.meter.add(&child);
                if matches!(self.phase, Phase::Running { pid } if pid == child.pid) {
                    self.end(self.ending_of(ExitStatus::from_raw(child.status)));
                }
                true
            }
            Children::AllRunning => self.finish_sweep(self.keep_background),
            Children::NoneLeft => self.finish_sweep(true),
        };
        if !matches!(self.phase, Phase::Running { .. }) {
            return moved;
        }
        if self.time_left().is_zero() {
            self.end(Ending::TimedOut);
            return true;
        }
        self.meter.sample_if_due();
        moved | self.feed_stdin() | self.read_output()
    }

    /// Ends the command if it still runs, and gives up on its files.
    pub(crate) fn stop(&mut self) {
        self.end(Ending::Stopped);
        if let Some(collection) = &mut self.collection {
            collection.abandon();
        }
    }

    /// The output pipes, to which background processes may still write.
    pub(crate) fn into_pipes(self) -> [PipeReader; 2] {
        [self.output.stdout.into_pipe(), self.output.stderr.into_pipe()]
    }

    /// Ends the command for this reason, unless it has ended already.
    fn end(&mut self, ending: Ending) {
        if let Phase::Running { .. } = self.phase {
            let duration = self.started.elapsed();
            if !self.keep_background {
                // SAFETY: `kill` touches no memory. From PID 1, -1 means every other process.
                unsafe { libc::kill(-1, libc::SIGKILL) };
            }
            self.phase = Phase::Sweeping { ending, duration, since: Instant::now() };
        }
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    fn ending_of(&self, status: ExitStatus) -> Ending {
        if !status.success() && self.meter.ran_out_of_memory() {
            return Ending::OutOfMemory;
        }
        status.into()
    }

    fn finish_sweep(&mut self, nobody_to_await: bool) -> bool {
        let Phase::Sweeping { ending, duration, since } = &self.phase else { return false };
        if !nobody_to_await && since.elapsed() < SWEEP_DEADLINE {
            return false;
        }
        for stream in Stream::BOTH {
            self.output[stream].finish(&mut self.buffer);
        }
        self.phase = Phase::Ended(Summary {
            ending: ending.clone(),
            duration: *duration,
            cpu_used: self.meter.cpu_used,
            peak_memory_bytes: self.meter.peak_memory_bytes,
            output_bytes: self.output.map(|output| output.backlog.length()),
            truncated: self.output.map(|output| output.backlog.truncated()),
        });
        true
    }

    fn feed_stdin(&mut self) -> bool {
        let Some(unwritten) = &mut self.unwritten_stdin else { return false };
        let (Some(pipe), Some(chunk)) = (&mut self.stdin, unwritten.front_mut()) else {
            self.stdin = None;
            return false;
        };
        match pipe.write(chunk) {
            Ok(written) if written == chunk.len() => drop(unwritten.pop_front()),
            Ok(written) => drop(chunk.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            // The command closed its input, as it may.
            Err(_) => unwritten.clear(),
        }
        true
    }

    fn read_output(&mut self) -> bool {
        let mut moved = false;
        for stream in Stream::BOTH {
            if self.output[stream].backlog.has_room(self.backlog_capacity) {
                moved |= self.output[stream].read(&mut self.buffer) > 0;
            }
        }
        moved
    }
}

fn no_files(start: &Start) -> Option<Collection> {
    (start.collect != Collect::Nothing).then(|| Collection::Done(Collected::default()))
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.code() {
            Some(code) => Self::Exited(code),
            None => Self::Signalled(status.signal().unwrap_or_default()),
        }
    }
}
