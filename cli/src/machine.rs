//! Makes this machine a worker: what it offers, and what its state folder holds.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io, thread};

use bucket_layout::config::Scope;
use bucket_layout::offer::{Misfit, Needs, Offer};
use bucket_layout::{
    Arch, CellName, Cpus, Label, Labels, LocalDisk, MAX_LABELS, Mebibytes, RegionName, Resources,
    TenantName, WorkerName,
};
use client::{Draft, Fleet};
use sandbox::{AccelChoice, Hypervisor};
use worker_daemon::{Config, QemuSandboxes, Secrets, WorkerError};

use crate::failure::Failure;
use crate::folders;

/// The rest is for QEMU itself, snapshots and the host.
const OFFERED_MEMORY_PERCENT: u64 = 80;

/// Half of the disk is the cache's, and the rest is for snapshots and the spool.
const OFFERED_DISK_PERCENT: u64 = 40;

/// Far above what any host bears with busy guests.
const MAX_CPU_OVERCOMMIT: f64 = 64.0;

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
    /// Let its sandboxes reserve this many times its CPUs together [default: 1]
    #[arg(long, env = "HOLDFAST_CPU_OVERCOMMIT", value_parser = overcommit, value_name = "FACTOR")]
    cpu_overcommit: Option<f64>,
    /// How much disk its sandboxes may reserve together [default: 40% of the disk]
    #[arg(long, env = "HOLDFAST_DISK", value_name = "SIZE")]
    disk: Option<Mebibytes>,
    /// Give it a label, which a job's `requires` can ask for; may be repeated
    #[arg(long, env = "HOLDFAST_LABEL", value_delimiter = ',', value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// The region whose configuration overrides its sandboxes get [default: its cell's]
    #[arg(long, env = "HOLDFAST_REGION")]
    region: Option<RegionName>,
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

    /// Where its sandboxes are, to a namespace. `region` is the fleet file's name for the bucket.
    pub(crate) fn place(&self, region: Option<&RegionName>, cell: &CellName) -> Scope {
        Scope { region: self.region.as_ref().or(region).cloned(), cell: Some(cell.clone()) }
    }

    /// A worker's settings, for a state folder that exists.
    pub(crate) fn config(
        &self,
        region: Option<&RegionName>,
        cell: &CellName,
        name: WorkerName,
        state_dir: &Path,
    ) -> Result<Config, Failure> {
        Ok(Config {
            cell: cell.clone(),
            region: self.place(region, cell).region,
            name,
            offer: self.offer(state_dir)?,
            max_spool_bytes: Config::DEFAULT_MAX_SPOOL_BYTES,
            embedded_for: None,
        })
    }

    fn offer(&self, state_dir: &Path) -> Result<Offer, Failure> {
        let disk = rustix::fs::statvfs(state_dir).map_err(|error| at(state_dir)(error.into()))?;
        let whole_disk = disk.f_blocks.saturating_mul(disk.f_frsize);
        let offered_disk = Mebibytes::covering(
            (whole_disk / 100 * OFFERED_DISK_PERCENT).next_multiple_of(1 << 30),
        );
        let Resources { cpus, memory, .. } = self.capacity();
        let reservable = (f64::from(cpus.0) * self.cpu_overcommit.unwrap_or(1.0)) as u32;
        let disk = self.disk.unwrap_or(offered_disk);
        Ok(Offer {
            capacity: Resources { cpus: Cpus(reservable), memory, disk },
            host_cpus: cpus,
            arch: Arch::HOST,
            labels: self.labels()?,
            cache_bytes: self.cache_size.map_or(whole_disk / 2, Mebibytes::bytes),
            secrets: self.secrets()?.grants(),
        })
    }

    fn labels(&self) -> Result<Labels, Failure> {
        let mut labels = Labels::new();
        for Label { key, value } in &self.label {
            if labels.insert(key.clone(), value.clone()).is_some_and(|other| other != *value) {
                return Err(Failure::bad_input(format_args!(
                    "the label {key} is given two values\nhelp: a worker has one value for each key"
                )));
            }
        }
        if labels.len() > MAX_LABELS {
            return Err(Failure::bad_input(format_args!(
                "a worker has at most {MAX_LABELS} labels\nhelp: keep those that jobs require"
            )));
        }
        Ok(labels)
    }

    pub(crate) fn grants_secrets(&self) -> bool {
        !self.secret.is_empty() || self.secrets_dir.is_some()
    }

    /// Refuses a job that this machine could never finish by itself.
    pub(crate) fn check(&self, Draft { tasks, terms, .. }: &Draft) -> Result<(), Failure> {
        let offer = self.offer(folders::cache()?.as_ref())?;
        let needs = Needs::new(offer.arch, 0, terms);
        let mut sizes = tasks.groups.iter().map(|group| group.resources);
        let Some((size, misfit)) = sizes.find_map(|it| Some((it, offer.misfit(&needs, it)?)))
        else {
            return Ok(());
        };
        Err(Failure::bad_input(match misfit {
            Misfit::Secret(name) => {
                let tenant = Some(&terms.tenant).filter(|it| **it != TenantName::default());
                let grant = tenant.map_or(name.clone(), |tenant| format!("{tenant}:{name}"));
                format!(
                    "the job needs the secret {name}, and nothing here grants it\n\
                     help: set the variable {name}, and pass `--secret {grant}`"
                )
            }
            Misfit::Label(label) => format!(
                "the job requires the label {label}, which this machine lacks\n\
                 help: pass `--label {label}` to run it here all the same"
            ),
            Misfit::TooSmall | Misfit::Cache | Misfit::Arch(_) => {
                let room = offer.largest();
                let key = if size.cpus > room.cpus {
                    "cpus"
                } else if size.memory > room.memory {
                    "memory"
                } else {
                    "disk"
                };
                format!(
                    "a task needs {size}, and this machine offers {room}\n\
                     help: lower `{key}` in the job file, or offer more with --{key}"
                )
            }
        }))
    }

    fn secrets(&self) -> Result<Secrets, Failure> {
        let mut secrets = Secrets::default();
        self.secrets_dir.iter().try_for_each(|folder| secrets.grant_folder(folder))?;
        for grant in &self.secret {
            secrets.grant_variable(grant.trim(), |name| env::var_os(name))?;
        }
        Ok(secrets)
    }

    /// Its CPUs and memory.
    pub(crate) fn capacity(&self) -> Resources {
        let all_cpus =
            || Cpus(thread::available_parallelism().map_or(1, |count| count.get() as u32));
        let cpus = self.cpus.unwrap_or_else(all_cpus);
        Resources::new(cpus.0, self.memory.unwrap_or_else(offered_memory).0)
    }

    /// Prepares the VMs of a state folder that the caller has locked.
    pub(crate) fn sandboxes(
        &self,
        state_dir: &Path,
        vms: Vms,
    ) -> Result<Arc<QemuSandboxes>, Failure> {
        let hypervisor = Hypervisor::open(sandbox::Config {
            dir: state_dir.join("vms"),
            arch: sandbox::Arch::HOST,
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

fn overcommit(text: &str) -> Result<f64, String> {
    let factor = text.trim().trim_end_matches('x').parse().ok();
    factor
        .filter(|factor| (1.0..=MAX_CPU_OVERCOMMIT).contains(factor))
        .ok_or_else(|| format!("write a number from 1 to {MAX_CPU_OVERCOMMIT}, such as 1.5"))
}

/// Creates and locks a state folder. None if another process holds it.
pub(crate) fn lock(state_dir: &Path) -> Result<Option<Arc<LocalDisk>>, Failure> {
    Ok(LocalDisk::lock(&state_dir.join("records")).map_err(at(state_dir))?.map(Arc::new))
}

pub(crate) fn at(state_dir: &Path) -> impl FnOnce(io::Error) -> WorkerError {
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

/// Refuses a draft whose tasks this machine could not boot.
pub(crate) async fn check_arch_of(fleet: &Fleet, draft: &Draft) -> Result<(), Failure> {
    check_arch(fleet.template_of(draft).await?.map_or(draft.image_arch(), |it| it.arch))
}

pub(crate) fn check_arch(arch: Arch) -> Result<(), Failure> {
    if arch == Arch::HOST {
        return Ok(());
    }
    Err(Failure::bad_input(format_args!(
        "the job is for {arch}, and this machine is {}\n\
         help: run it on an {arch} machine, or `holdfast submit` it to a cell with {arch} workers",
        Arch::HOST
    )))
}
