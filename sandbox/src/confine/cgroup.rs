//! A cgroup for each QEMU and each relay.
//!
//! It is named after the process, so any worker can tell which are left over. The process joins
//! just after it has started, long before its guest is given a command.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::Pid;

use super::Weakness;
use super::files::HandedFile;
use super::hierarchy::{Hierarchy, unwritable};
use crate::Accel;
use crate::hardware::Hardware;

const PREFIX: &str = "holdfast-";

/// For QEMU's heap and buffers, and page cache for the disks.
const OVERHEAD_BYTES: u64 = 256 << 20;

/// How far QEMU lets its translated code grow under emulation.
const TRANSLATION_BYTES: u64 = 1 << 30;

/// Beside one for each processor. QEMU aborts if it cannot add to its pool of 64 for disks.
const SPARE_THREADS: u32 = 128;

/// The kernel's default period for a CPU quota.
const PERIOD_MICROSECONDS: u64 = 100_000;

static HIERARCHY: LazyLock<Result<Hierarchy, Weakness>> = LazyLock::new(|| {
    let hierarchy = Hierarchy::find()?;
    for parent in parents(&hierarchy) {
        let trial = parent.join(name(rustix::process::getpid()));
        create(&trial).map_err(|cause| unwritable(parent, &cause))?;
        let _ = fs::remove_dir(trial);
    }
    Ok(hierarchy)
});

/// Bounds on a process that has run amok. One that behaves never meets them.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    memory_bytes: u64,
    threads: u32,
    /// Its share of a busy host. It may use one more, for its devices.
    cpus: u32,
}

impl Limits {
    /// Full buffers on every connection, and a thread for every look-up.
    pub(crate) const RELAY: Self = Self { memory_bytes: 512 << 20, threads: 128, cpus: 1 };

    pub(super) fn of_qemu(hardware: &Hardware, handed: &[HandedFile]) -> Self {
        // A page that the snapshot never touched is made in the snapshot, at this clone's expense,
        // and then copied. Page tables take another 1/512 of each mapping.
        let ram = u64::from(hardware.memory_mib) << 20;
        let ram = 2 * ram + ram / 64;
        let translation = if hardware.accel == Accel::Tcg { TRANSLATION_BYTES } else { 0 };
        let disks_in_ram = handed.iter().filter(|file| {
            let system = rustix::fs::fstatfs(file.descriptor);
            file.is_private && system.is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
        });
        let disks: u64 = disks_in_ram.map(|file| file.stat.st_size as u64).sum();
        Self {
            memory_bytes: ram + translation + disks + OVERHEAD_BYTES,
            threads: hardware.cpus + SPARE_THREADS,
            cpus: hardware.cpus,
        }
    }

    /// The files of `controller`, and what to write into each.
    fn settings(self, controller: &str, is_v2: bool) -> Vec<(&'static str, u64)> {
        let cpus = u64::from(self.cpus);
        let quota = (cpus + 1) * PERIOD_MICROSECONDS;
        match (controller, is_v2) {
            ("memory", true) => vec![("memory.max", self.memory_bytes)],
            ("memory", false) => vec![("memory.limit_in_bytes", self.memory_bytes)],
            ("cpu", true) => vec![("cpu.weight", (100 * cpus).min(10_000)), ("cpu.max", quota)],
            ("cpu", false) => vec![("cpu.shares", 1024 * cpus), ("cpu.cfs_quota_us", quota)],
            _ => vec![("pids.max", self.threads.into())],
        }
    }
}

/// Puts the process into a cgroup of its own, if there are cgroups here.
pub(crate) async fn enclose(pid: Pid, limits: Limits) -> io::Result<()> {
    let enclose = move || {
        let Ok(hierarchy) = &*HIERARCHY else { return Ok(()) };
        parents(hierarchy).into_iter().try_for_each(|parent| {
            let cgroup = parent.join(name(pid));
            fill(hierarchy, &cgroup, pid, limits).map_err(|cause| {
                io::Error::other(format!("cannot set up {}: {cause}", cgroup.display()))
            })
        })
    };
    // Moving a process waits for every processor to take note.
    tokio::task::spawn_blocking(enclose).await?
}

/// Removes the cgroup of a process that has ended.
pub(crate) fn remove(pid: Pid) {
    for parent in HIERARCHY.iter().flat_map(parents) {
        let _ = fs::remove_dir(parent.join(name(pid)));
    }
}

/// Removes the cgroups of processes whose end nobody saw. The kernel keeps any that is in use.
pub(crate) fn sweep() {
    let entries = HIERARCHY.iter().flat_map(parents).flat_map(fs::read_dir).flatten().flatten();
    for entry in entries {
        let found = entry.file_name().into_string().unwrap_or_default();
        let digits = found.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('-'));
        let pid = digits.and_then(|(_, digits)| Pid::from_raw(digits.parse().ok()?));
        // One whose process lives may be empty because it is about to join.
        if pid.is_some_and(|pid| found != name(pid) || is_dead(pid)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

pub(super) fn state() -> Result<String, Weakness> {
    let hierarchy = HIERARCHY.as_ref().map_err(Weakness::clone)?;
    let controllers: Vec<_> = hierarchy.parents.iter().map(|(name, _)| *name).collect();
    let version = if hierarchy.is_v2 { 2 } else { 1 };
    Ok(format!("cgroup v{version} limits each QEMU and each relay: {}", controllers.join(", ")))
}

fn fill(hierarchy: &Hierarchy, cgroup: &Path, pid: Pid, limits: Limits) -> io::Result<()> {
    create(cgroup)?;
    let here = hierarchy.parents.iter().filter(|(_, parent)| cgroup.parent() == Some(parent));
    for (file, value) in here.flat_map(|(name, _)| limits.settings(name, hierarchy.is_v2)) {
        let written = fs::write(cgroup.join(file), value.to_string());
        // A kernel may be built without quotas, and v1 refuses one above the parent's.
        if !file.starts_with("cpu.") {
            written?;
        }
    }
    match fs::write(cgroup.join("cgroup.procs"), pid.to_string()) {
        // Why it has ended already is for the caller to find out.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(()),
        joined => joined,
    }
}

/// Replaces what an earlier process with the same pid left.
fn create(cgroup: &Path) -> io::Result<()> {
    let _ = fs::remove_dir(cgroup);
    fs::create_dir(cgroup)
}

fn parents(hierarchy: &Hierarchy) -> BTreeSet<&Path> {
    hierarchy.parents.iter().map(|(_, parent)| parent.as_path()).collect()
}

/// Workers in containers may share a parent cgroup, but not their pids.
fn name(pid: Pid) -> String {
    static NAMESPACE: LazyLock<u64> =
        LazyLock::new(|| fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino()));
    format!("{PREFIX}{}-{pid}", *NAMESPACE)
}

/// True of a zombie too, which has no program.
fn is_dead(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_err_and(|it| it.kind() == ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_process_gets_every_limit_and_keeps_its_cgroup_until_it_ends() {
        let hierarchy = match &*HIERARCHY {
            Ok(hierarchy) => hierarchy,
            Err(weakness) => return rig::skip(&weakness.what, &weakness.remedy),
        };
        let mut cat = std::process::Command::new("cat");
        let mut child = cat.stdin(std::process::Stdio::piped()).spawn().unwrap();
        let (pid, limits) = (Pid::from_child(&child), Limits::RELAY);
        enclose(pid, limits).await.unwrap();
        sweep();
        for (controller, parent) in &hierarchy.parents {
            let read = |file| fs::read_to_string(parent.join(name(pid)).join(file)).unwrap();
            assert_eq!(read("cgroup.procs"), format!("{pid}\n"));
            for (file, value) in limits.settings(controller, hierarchy.is_v2) {
                assert_eq!(read(file).split_whitespace().next(), Some(&*value.to_string()));
            }
        }

        child.wait().unwrap();
        rig::wait_until("the cgroup to go", std::time::Duration::from_secs(120), || {
            sweep();
            parents(hierarchy).iter().all(|parent| !parent.join(name(pid)).exists())
        });
    }
}
