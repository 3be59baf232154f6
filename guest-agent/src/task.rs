//! One command, from its start to its summary.
//!
//! ```text
//! Running --main process ends, time-out or stop--> Sweeping --every process reaped--> Ended
//! ```

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::backlog::Backlog;
use crate::failure::Doing;
use crate::inputs::Inputs;
use crate::protocol::{CHUNK_BYTES, Ending, PerStream, Start, Stream, Summary, WINDOW_BYTES};
use crate::usage::{self, Baseline, Children, Meter};
use crate::wakeups::{self, Wakeups};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Killed processes are awaited for their CPU time, but one stuck in the kernel must not hold up
/// the result.
const SWEEP_DEADLINE: Duration = Duration::from_secs(1);

/// Each stream may hold this fraction of the guest's RAM; beyond it the writer waits for the host.
const BACKLOG_SHARE_OF_RAM: u64 = 8;

/// A reason quotes the user's text, which can be longer than a frame.
const MAX_REASON_CHARS: usize = 1000;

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
    unwritten_stdin: VecDeque<Vec<u8>>,
    pipes: PerStream<PipeReader>,
    buffer: Vec<u8>,
    backlog_capacity: u64,
    pub(crate) output: PerStream<Backlog>,
}

impl Task {
    /// Starts the command. One that cannot run is a task too, which ends at once with the reason.
    pub(crate) fn start(
        start: &Start,
        inputs: Inputs,
        baseline: Baseline,
        wakeups: &Wakeups,
    ) -> io::Result<Self> {
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (stderr, child_stderr) = io::pipe()?;
        wakeups.watch(&stdin)?;
        wakeups.watch(&stdout)?;
        wakeups.watch(&stderr)?;

        let started = Instant::now();
        let spawned = inputs.finish().and_then(|unwritten| {
            Ok((spawn(start, child_stdin, child_stdout, child_stderr)?, unwritten))
        });
        let (phase, unwritten_stdin) = match spawned {
            Ok((pid, unwritten)) => (Phase::Running { pid }, unwritten),
            Err(error) => {
                let reason = error.to_string().chars().take(MAX_REASON_CHARS).collect();
                let (ending, duration) = (Ending::NotRunnable(reason), Duration::ZERO);
                (Phase::Sweeping { ending, duration, since: started }, VecDeque::new())
            }
        };
        let ram = rustix::system::sysinfo().totalram as u64;
        let pipes = PerStream { stdout, stderr };
        Ok(Self {
            phase,
            started,
            timeout: start.timeout,
            keep_background: start.keep_background,
            meter: Meter::new(baseline),
            stdin: Some(stdin),
            unwritten_stdin,
            output: pipes.map(|_| Backlog::new(start.max_output_bytes)),
            pipes,
            buffer: vec![0; CHUNK_BYTES],
            backlog_capacity: (ram / BACKLOG_SHARE_OF_RAM).max(WINDOW_BYTES),
        })
    }

    pub(crate) fn summary(&self) -> Option<&Summary> {
        match &self.phase {
            Phase::Ended(summary) => Some(summary),
            _ => None,
        }
    }

    /// How long the agent may sleep if nothing happens.
    pub(crate) fn patience(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Running { .. } => Some(self.time_left().min(self.meter.until_next_sample())),
            Phase::Sweeping { since, .. } => Some(SWEEP_DEADLINE.saturating_sub(since.elapsed())),
            Phase::Ended(_) => None,
        }
    }

    /// Does what can be done without blocking, and says whether anything moved.
    pub(crate) fn advance(&mut self) -> bool {
        let moved = match usage::reap() {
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

    /// Ends the command for this reason, unless it has ended already.
    pub(crate) fn end(&mut self, ending: Ending) {
        if let Phase::Running { .. } = self.phase {
            let duration = self.started.elapsed();
            if !self.keep_background {
                // SAFETY: `kill` touches no memory. From PID 1, -1 means every other process.
                unsafe { libc::kill(-1, libc::SIGKILL) };
            }
            self.phase = Phase::Sweeping { ending, duration, since: Instant::now() };
        }
    }

    /// The output pipes, to which background processes may still write.
    pub(crate) fn into_pipes(self) -> [PipeReader; 2] {
        [self.pipes.stdout, self.pipes.stderr]
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    fn ending_of(&self, status: ExitStatus) -> Ending {
        if !status.success() && self.meter.ran_out_of_memory() {
            return Ending::OutOfMemory;
        }
        match status.code() {
            Some(code) => Ending::Exited(code),
            None => Ending::Signalled(status.signal().unwrap_or_default()),
        }
    }

    fn finish_sweep(&mut self, nobody_to_await: bool) -> bool {
        let Phase::Sweeping { ending, duration, since } = &self.phase else { return false };
        if !nobody_to_await && since.elapsed() < SWEEP_DEADLINE {
            return false;
        }
        // Take what the pipes hold now. Their end may never come.
        for stream in Stream::BOTH {
            let mut left = rustix::io::ioctl_fionread(&self.pipes[stream]).unwrap_or(0) as usize;
            while left > 0 {
                match self.output[stream].fill(&self.pipes[stream], &mut self.buffer) {
                    0 => break,
                    length => left = left.saturating_sub(length),
                }
            }
        }
        self.phase = Phase::Ended(Summary {
            ending: ending.clone(),
            duration: *duration,
            cpu_used: self.meter.cpu_used,
            peak_memory_bytes: self.meter.peak_memory_bytes,
            output_bytes: self.output.map(Backlog::length),
            truncated: self.output.map(Backlog::truncated),
        });
        true
    }

    fn feed_stdin(&mut self) -> bool {
        let (Some(pipe), Some(chunk)) = (&mut self.stdin, self.unwritten_stdin.front_mut()) else {
            self.stdin = None;
            return false;
        };
        match pipe.write(chunk) {
            Ok(written) if written == chunk.len() => drop(self.unwritten_stdin.pop_front()),
            Ok(written) => drop(chunk.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            // The command closed its input, as it may.
            Err(_) => self.unwritten_stdin.clear(),
        }
        true
    }

    fn read_output(&mut self) -> bool {
        let mut moved = false;
        for stream in Stream::BOTH {
            if self.output[stream].has_room(self.backlog_capacity) {
                moved |= self.output[stream].fill(&self.pipes[stream], &mut self.buffer) > 0;
            }
        }
        moved
    }
}

fn spawn(
    start: &Start,
    stdin: PipeReader,
    stdout: PipeWriter,
    stderr: PipeWriter,
) -> io::Result<i32> {
    let (program, arguments) =
        start.argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut command = Command::new(program);
    command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr).env_clear();
    command.envs([("PATH", DEFAULT_PATH), ("HOME", "/root"), ("HOSTNAME", &hostname)]);
    command.envs(&start.env);
    // SAFETY: the agent has one thread, and the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            wakeups::mask_child_signal(libc::SIG_UNBLOCK);
            rustix::process::setpriority_process(None, 0)?;
            rustix::process::setsid()?;
            Ok(())
        })
    };
    match command.spawn() {
        Ok(child) => Ok(child.id() as i32),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let help =
                "\nhelp: no shell splits `command`; give each argument as a string of its own";
            Err(io::Error::other(format!(
                "cannot run `{program}`: the image has no such command, or lacks its interpreter{}",
                if program.contains(' ') { help } else { "" }
            )))
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(io::Error::other(format!(
                "cannot run `{program}`: it is not executable\nhelp: name its interpreter first, such as `sh`"
            )))
        }
        Err(error) => Err(error).doing(format_args!("run `{program}`")),
    }
}
