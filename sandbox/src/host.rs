//! Facts about this host.

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// The processor's model and features, on which a snapshot and a verdict on KVM both depend.
pub(crate) fn processor() -> &'static str {
    static PROCESSOR: LazyLock<String> =
        LazyLock::new(|| first_processor(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default()));
    &PROCESSOR
}

/// What the processor is called. Hosts that agree on it can run each other's checkpoints.
pub(crate) fn processor_model() -> String {
    /// Three of amd64's, and two of arm64's.
    const FIELDS: [&str; 5] = ["cpu family", "model", "model name", "CPU implementer", "CPU part"];
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let fields = cpuinfo.lines().map_while(|line| line.split_once(':'));
    let values = fields.filter(|(name, _)| FIELDS.contains(&name.trim())).map(|it| it.1.trim());
    values.collect::<Vec<_>>().join(" ")
}

fn first_processor(cpuinfo: &str) -> String {
    /// Two of amd64's, and two of arm64's.
    const FIELDS: [&str; 4] = ["model", "flags", "CPU ", "Features"];
    let first = cpuinfo.lines().take_while(|line| !line.is_empty());
    first.filter(|line| FIELDS.iter().any(|field| line.starts_with(field))).collect()
}

/// Each VM that is starting holds all its image's layers open, and the usual 1,024 files would
/// allow eight of the largest.
pub fn allow_more_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Changes whenever the host boots.
pub(crate) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// Bytes straight from the kernel, good enough to seed a guest's.
pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    // Up to this size, the kernel never returns fewer than were asked for.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

/// Twelve hexadecimal digits that nothing else is called.
pub(crate) fn unique_name() -> io::Result<String> {
    Ok(format!("{:012x}", u64::from_le_bytes(random()?) >> 16))
}

/// The monotonic clock as a number, which unlike an `Instant` another process can read back.
pub(crate) fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// How fast an emulated guest's time-stamp counter runs: QEMU passes the host's through.
#[cfg(target_arch = "x86_64")]
pub(crate) fn emulated_tsc_khz() -> u64 {
    use std::time::Instant;

    /// Readings are good to 100 ns, so this gives a few parts in a million.
    const MEASURE_FOR: Duration = Duration::from_millis(25);

    /// The counter and the time, from the least disturbed of several tries.
    fn reading() -> (u64, Instant) {
        let mut tries = [(); 16].map(|()| {
            let before = Instant::now();
            // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
            let ticks = unsafe { std::arch::x86_64::_rdtsc() };
            (before.elapsed(), ticks, before)
        });
        tries.sort();
        (tries[0].1, tries[0].2)
    }

    static KHZ: LazyLock<u64> = LazyLock::new(|| {
        let (first_ticks, first_time) = reading();
        std::thread::sleep(MEASURE_FOR);
        let (ticks, time) = reading();
        (ticks.wrapping_sub(first_ticks) as f64 / (time - first_time).as_secs_f64() / 1e3) as u64
    });
    *KHZ
}

/// How fast an emulated guest's time-stamp counter runs: QEMU counts nanoseconds.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn emulated_tsc_khz() -> u64 {
    1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_is_known_by_its_model_and_features_but_not_its_speed() {
        let amd64 = "processor\t: 0\nmodel\t: MODEL\ncpu MHz\t: SPEED\nflags\t: FEATURES\n";
        let arm64 = "processor\t: 0\nBogoMIPS\t: SPEED\nFeatures\t: FEATURES\nCPU part\t: MODEL\n";
        for cpuinfo in [amd64, arm64] {
            let known = first_processor(cpuinfo);
            assert!(known.contains("MODEL") && known.contains("FEATURES"), "{known}");
            assert!(!known.contains("SPEED"), "{known}");
        }
    }
}
