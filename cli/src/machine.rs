//! Makes this machine a worker: what it offers, and what its state folder holds.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io, thread};

use bucket_layout::{CellName, Cpus, Mebibytes, Resources, TenantName, WorkerName};
use client::Draft;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox::{AccelChoice, Hypervisor};
use worker_daemon::{Config, LocalDisk, QemuSandboxes, Secrets, WorkerError};

use crate::failure::Failure;
use crate::folders;

/// The rest is for QEMU itself, snapshots and the host.
const OFFERED_MEMORY_PERCENT: u64 = 80;

/// Where a container sees its own limit, under cgroup v2 and v1.
const MEMORY_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

#[derive(clap::Args, Default, Clone)]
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
    /// How much to keep of images and inputs [default: half of the disk]
    #[arg(long, env = "HOLDFAST_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<Mebibytes>,
    /// Grant a variable of this process to a tenant's jobs, as a secret; may be repeated
    #[arg(
        long,
        env = "HOLDFAST_SECRET",
        hide_env_values = true,
        value_delimiter = ',',
        value_name = "[TENANT:]NAME"
    )]
    secret: Vec<String>,
    /// Grant each file DIR/TENANT/NAME as a secret
    #[arg(long, env = "HOLDFAST_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
}

/// How long a worker's VMs live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vms {
    OutliveThisProcess,
    DieWithThisProcess,
}

impl Machine {
    pub(crate) fn with_accel(accel: AccelChoice) -> Self {
        Self { accel, ..Self::default() }
    }

    /// A snapshot would be wasted on it.
    pub(crate) fn for_one_boot(self) -> Self {
        Self { cold_boot: true, ..self }
    }

    /// A worker's settings, for a state folder that exists.
    pub(crate) fn config(
        &self,
        cell: &CellName,
        name: WorkerName,
        state_dir: &Path,
    ) -> Result<Config, Failure> {
        let disk = rustix::fs::statvfs(state_dir).map_err(|error| at(state_dir)(error.into()))?;
        let half_the_disk = disk.f_blocks.saturating_mul(disk.f_frsize) / 2;
        Ok(Config {
            cell: cell.clone(),
            name,
            capacity: self.capacity(),
            secrets: self.secrets()?.grants(),
            max_cache_bytes: self.cache_size.map_or(half_the_disk, Mebibytes::bytes),
            max_spool_bytes: Config::DEFAULT_MAX_SPOOL_BYTES,
            embedded_for: None,
        })
    }

    pub(crate) fn grants_secrets(&self) -> bool {
        !self.secret.is_empty() || self.secrets_dir.is_some()
    }

    /// Refuses a job that this machine could never finish by itself.
    pub(crate) fn check(&self, Draft { tasks, terms, .. }: &Draft) -> Result<(), Failure> {
        let capacity = self.capacity();
        if let Some(group) = tasks.groups.iter().find(|group| !group.resources.fits_in(capacity)) {
            return Err(Failure::bad_input(format_args!(
                "a task needs {}, and this machine offers {capacity}\n\
                 help: ask for less in the job file, or offer more with --cpus and --memory",
                group.resources
            )));
        }
        let Some(name) = self.secrets()?.grants().lacks(terms) else { return Ok(()) };
        let tenant = Some(&terms.tenant).filter(|it| **it != TenantName::default());
        let grant = tenant.map_or(name.to_owned(), |tenant| format!("{tenant}:{name}"));
        Err(Failure::bad_input(format_args!(
            "the job needs the secret {name}, and nothing here grants it\n\
             help: set the variable {name}, and pass `--secret {grant}`"
        )))
    }

    fn secrets(&self) -> Result<Secrets, Failure> {
        let mut secrets = Secrets::default();
        self.secrets_dir.iter().try_for_each(|folder| secrets.grant_folder(folder))?;
        for grant in &self.secret {
            secrets.grant_variable(grant.trim(), |name| env::var_os(name))?;
        }
        Ok(secrets)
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
            relay: env::current_exe().map_err(Failure::unable)?,
            accel: self.accel,
            accel_memo: folders::accel_memo().unwrap_or_else(|_| state_dir.join("accel.json")),
            cold_boot: self.cold_boot,
            die_with_parent: vms == Vms::DieWithThisProcess,
        })?;
        let sandboxes = QemuSandboxes::new(hypervisor, &state_dir.join("cache"), self.secrets()?);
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
