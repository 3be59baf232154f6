//! Makes this machine a worker: what it offers, and what its state folder holds.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io, thread};

use bucket_layout::{Cpus, Mebibytes, Resources};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox::{AccelChoice, Hypervisor};
use worker_daemon::{LocalDisk, QemuSandboxes, WorkerError};

use crate::failure::Failure;
use crate::folders;

/// The rest is for QEMU itself, snapshots and the host.
const OFFERED_MEMORY_PERCENT: u64 = 80;

/// Where a container sees its own limit, under cgroup v2 and v1.
const MEMORY_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

#[derive(clap::Args, Default)]
pub(crate) struct Machine {
    /// How many CPUs its sandboxes may reserve together [default: all]
    #[arg(long, env = "HOLDFAST_CPUS")]
    cpus: Option<Cpus>,
    /// How much memory its sandboxes may reserve together, such as 16GiB [default: 80% of it]
    #[arg(long, env = "HOLDFAST_MEMORY", value_name = "SIZE")]
    memory: Option<Mebibytes>,
    /// KVM, software emulation, or KVM if a guest boots on it
    #[arg(long, env = "HOLDFAST_ACCEL", default_value = "auto", value_name = "auto|kvm|tcg")]
    accel: AccelChoice,
    /// Boot every VM, instead of restoring a snapshot
    #[arg(long, env = "HOLDFAST_COLD_BOOT", value_parser = clap::builder::BoolishValueParser::new())]
    cold_boot: bool,
}

/// How long a worker's VMs live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vms {
    OutliveThisProcess,
    DieWithThisProcess,
}

impl Machine {
    /// A snapshot would be wasted on it.
    pub(crate) fn for_one_boot() -> Self {
        Self { cold_boot: true, ..Self::default() }
    }

    pub(crate) fn capacity(&self) -> Resources {
        let all_cpus =
            || Cpus(thread::available_parallelism().map_or(1, |count| count.get() as u32));
        Resources {
            cpus: self.cpus.unwrap_or_else(all_cpus),
            memory: self.memory.unwrap_or_else(offered_memory),
        }
    }

    /// Prepares the VMs of a state folder that the caller has locked.
    pub(crate) fn sandboxes(
        &self,
        state_dir: &Path,
        vms: Vms,
    ) -> Result<Arc<QemuSandboxes>, Failure> {
        // Each VM takes several descriptors, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let hypervisor = Hypervisor::open(sandbox::Config {
            dir: state_dir.join("vms"),
            agent: sandbox::find_agent()?,
            accel: self.accel,
            accel_memo: folders::accel_memo().unwrap_or_else(|_| state_dir.join("accel.json")),
            cold_boot: self.cold_boot,
            die_with_parent: vms == Vms::DieWithThisProcess,
        })?;
        let sandboxes = QemuSandboxes::new(hypervisor, &state_dir.join("images"));
        Ok(Arc::new(sandboxes.map_err(at(state_dir))?))
    }
}

/// Creates and locks a state folder. None if another process holds it.
pub(crate) fn lock(state_dir: &Path) -> Result<Option<Arc<LocalDisk>>, Failure> {
    Ok(LocalDisk::lock(&state_dir.join("records")).map_err(at(state_dir))?.map(Arc::new))
}

fn at(state_dir: &Path) -> impl FnOnce(io::Error) -> WorkerError {
    move |error| io::Error::other(format!("{}: {error}", state_dir.display())).into()
}

fn offered_memory() -> Mebibytes {
    let info = rustix::system::sysinfo();
    let installed = info.totalram.saturating_mul(info.mem_unit.into());
    let limits =
        MEMORY_LIMITS.iter().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    let mebibytes = limits.fold(installed, u64::min) >> 20;
    Mebibytes(u32::try_from(mebibytes * OFFERED_MEMORY_PERCENT / 100).unwrap_or(u32::MAX))
}
