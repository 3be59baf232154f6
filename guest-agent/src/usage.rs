//! What a command uses, measured without asking anything of the image or the kernel's options.

use std::fs;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

/// Often enough to see a peak that many processes share, rarely enough to cost nothing.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// A child process that has been reaped.
pub(crate) struct Reaped {
    pub(crate) pid: i32,
    pub(crate) status: i32,
    cpu_used: Duration,
    peak_memory_bytes: u64,
}

/// What [`reap`] found.
pub(crate) enum Children {
    Ended(Reaped),
    AllRunning,
    NoneLeft,
}

/// Collects one child that has ended. Orphans are our children too.
pub(crate) fn reap() -> Children {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::uninit());
    // SAFETY: both pointers are valid for writing.
    match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()) } {
        ..0 => Children::NoneLeft,
        0 => Children::AllRunning,
        pid => {
            // SAFETY: `wait4` fills `usage` whenever it returns a child.
            let usage = unsafe { usage.assume_init() };
            let cpu_used = duration(usage.ru_utime) + duration(usage.ru_stime);
            let peak_memory_bytes = usage.ru_maxrss as u64 * 1024;
            Children::Ended(Reaped { pid, status, cpu_used, peak_memory_bytes })
        }
    }
}

/// The machine's counters before a command. Read ahead of the snapshot, not at each clone's start.
#[derive(Clone, Copy)]
pub(crate) struct Baseline {
    held_bytes: u64,
    out_of_memory_kills: u64,
}

impl Baseline {
    pub(crate) fn now() -> Self {
        Self { held_bytes: held_bytes(), out_of_memory_kills: out_of_memory_kills() }
    }
}

/// The running totals of one command.
pub(crate) struct Meter {
    pub(crate) cpu_used: Duration,
    /// The greater of the largest process's exact peak and the whole machine's sampled one.
    pub(crate) peak_memory_bytes: u64,
    baseline: Baseline,
    next_sample: Instant,
}

impl Meter {
    pub(crate) fn new(baseline: Baseline) -> Self {
        let next_sample = Instant::now() + SAMPLE_INTERVAL;
        Self { cpu_used: Duration::ZERO, peak_memory_bytes: 0, baseline, next_sample }
    }

    pub(crate) fn add(&mut self, child: &Reaped) {
        self.cpu_used += child.cpu_used;
        self.peak_memory_bytes = self.peak_memory_bytes.max(child.peak_memory_bytes);
    }

    pub(crate) fn until_next_sample(&self) -> Duration {
        self.next_sample.saturating_duration_since(Instant::now())
    }

    pub(crate) fn sample_if_due(&mut self) {
        if self.until_next_sample().is_zero() {
            let held = held_bytes().saturating_sub(self.baseline.held_bytes);
            self.peak_memory_bytes = self.peak_memory_bytes.max(held);
            self.next_sample = Instant::now() + SAMPLE_INTERVAL;
        }
    }

    /// Whether the kernel has killed a process for want of memory since the baseline.
    pub(crate) fn ran_out_of_memory(&self) -> bool {
        out_of_memory_kills() > self.baseline.out_of_memory_kills
    }
}

/// Memory that the kernel cannot take back: the processes' own, and files in `/dev/shm`.
fn held_bytes() -> u64 {
    sum_of_counters("/proc/meminfo", &["AnonPages:", "Shmem:"]) * 1024
}

/// Those that run, could run, or wait for a disk.
pub(crate) fn busy_processes() -> u64 {
    sum_of_counters("/proc/stat", &["procs_running", "procs_blocked"])
}

fn out_of_memory_kills() -> u64 {
    sum_of_counters("/proc/vmstat", &["oom_kill"])
}

fn sum_of_counters(path: &str, names: &[&str]) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|name| names.contains(name))?;
        words.next()?.parse::<u64>().ok()
    };
    fs::read_to_string(path).unwrap_or_default().lines().filter_map(value).sum()
}

fn duration(time: libc::timeval) -> Duration {
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}
