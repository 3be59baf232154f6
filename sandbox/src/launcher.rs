//! Getting a fresh VM of a machine: by restoring its snapshot, or by booting and warming it.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use guest_agent::protocol::{PerStream, Request, Start};
use tempfile::TempDir;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::accel::Selector;
use crate::capture::Capture;
use crate::exit::printable;
use crate::handshake::{await_boot, await_quiet, queue_start};
use crate::hardware::{self, Hardware};
use crate::initramfs::AgentArchive;
use crate::process::{Lifetime, Spawner};
use crate::snapshot::{self, Snapshot};
use crate::snapshot_cache::SnapshotCache;
use crate::vm::Vm;
use crate::watch::{Allowance, watch};
use crate::{Accel, Config, Ending, MAX_OUTPUT_BYTES, Machine, Qemu, RunError, SetupError, host};

/// An emulated boot takes two seconds; this allows for a badly overloaded host.
const BOOT_DEADLINE: Duration = Duration::from_secs(120);

/// A boot under working KVM takes under a second, and a host without it waits this long once.
const KVM_PROOF_DEADLINE: Duration = Duration::from_secs(10);

/// Long enough to load a large program, short enough that a line which hangs is reported.
const WARM_DEADLINE: Duration = Duration::from_secs(600);

/// How much of a failed warm line's standard error is quoted.
const WARM_ERROR_BYTES: usize = 600;

/// A start costs a core some 50 ms, so this spreads a stampede and still lets a large host fill.
const MAX_STARTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).unwrap();

/// A distribution's kernel reserves 50 MiB, and the agent and a command's inputs need room too.
const MIN_MEMORY_MIB: u32 = 96;

/// QEMU's limit without an interrupt remapper.
const MAX_CPUS: u32 = 255;

pub(crate) struct Launcher {
    qemu: Qemu,
    spawner: Spawner,
    agent: Arc<AgentArchive>,
    selector: Selector,
    snapshots: SnapshotCache,
    starts: DefaultDirectRateLimiter,
    scratch: PathBuf,
    cold_boot: bool,
    lifetime: Lifetime,
}

impl Launcher {
    pub(crate) fn new(
        config: Config,
        snapshots: PathBuf,
        scratch: PathBuf,
    ) -> Result<Self, SetupError> {
        let qemu = Qemu::find()?;
        let agent = AgentArchive::pack(&config.agent)
            .map_err(|cause| SetupError::UnusableAgent { path: config.agent, cause })?;
        let spawner = Spawner::new(qemu.path.clone()).map_err(|cause| {
            SetupError::UnusableQemu { path: qemu.path.clone(), cause: cause.to_string() }
        })?;
        Ok(Self {
            selector: Selector::new(config.accel, config.accel_memo, &qemu),
            qemu,
            spawner,
            agent: Arc::new(agent),
            snapshots: SnapshotCache::new(snapshots, scratch.clone()),
            starts: RateLimiter::direct(Quota::per_second(MAX_STARTS_PER_SECOND)),
            scratch,
            cold_boot: config.cold_boot,
            lifetime: match config.die_with_parent {
                true => Lifetime::DiesWithParent,
                false => Lifetime::Independent,
            },
        })
    }

    pub(crate) fn likely_accel(&self) -> Accel {
        self.selector.best_guess()
    }

    pub(crate) async fn accel(&self, machine: &Machine) -> Result<Accel, RunError> {
        self.selector.select(|accel| self.try_booting(machine, accel)).await
    }

    /// A running, warmed VM in `folder`, which has had no command. Cancelling this kills it.
    pub(crate) async fn fresh_vm(
        &self,
        machine: &Machine,
        accel: Accel,
        folder: &Path,
    ) -> Result<Vm, RunError> {
        check_size(machine)?;
        if self.cold_boot {
            let mut vm = self.boot(machine, accel, None, folder, self.lifetime).await?;
            self.warm_up(&mut vm, machine).await?;
            return Ok(vm);
        }
        let key = self.snapshot_key(machine, accel);
        let snapshot = self.snapshots.get(&key, self.make_snapshot(machine, accel)).await?;
        let mut hardware = Hardware::new(machine, accel, open(&machine.layers[0])?);
        let state = snapshot.install(&mut hardware).map_err(RunError::host("clone a snapshot"))?;
        let mut vm = self.start(hardware, folder, self.lifetime).await?;
        if let Ok(Ok(())) = timeout(BOOT_DEADLINE, snapshot.restore(&mut vm, state)).await {
            return Ok(vm);
        }
        let complaints = vm.complaints().await;
        if complaints.contains("migration") {
            self.snapshots.discard(&key);
        }
        Err(RunError::Host(format!("QEMU could not restore a snapshot: {complaints}")))
    }

    /// Covers everything that a snapshot's memory or device state depends on.
    fn snapshot_key(&self, machine: &Machine, accel: Accel) -> String {
        let Machine { digest, env, warm, cpus, memory_mib, .. } = machine;
        let host = (hardware::REVISION, &self.qemu.version, host::processor(), self.agent.hash);
        let facts = format!("{:?}", (digest, env, warm, cpus, memory_mib, accel, host));
        blake3::hash(facts.as_bytes()).to_string()
    }

    async fn try_booting(&self, machine: &Machine, accel: Accel) -> Result<(), RunError> {
        let small = Machine { cpus: 1, memory_mib: 256, ..machine.clone() };
        let folder = self.scratch_folder()?;
        let mut vm =
            self.boot(&small, accel, None, folder.path(), Lifetime::DiesWithParent).await?;
        let deadline = if accel == Accel::Kvm { KVM_PROOF_DEADLINE } else { BOOT_DEADLINE };
        await_boot(&mut vm, deadline).await
    }

    async fn make_snapshot(&self, machine: &Machine, accel: Accel) -> Result<Snapshot, RunError> {
        let failed = || RunError::host("take a snapshot");
        let memory =
            snapshot::blank_memory(u64::from(machine.memory_mib) << 20).map_err(failed())?;
        let recorded = Some(memory.try_clone().map_err(failed())?);
        let folder = self.scratch_folder()?;
        let mut vm =
            self.boot(machine, accel, recorded, folder.path(), Lifetime::DiesWithParent).await?;
        self.warm_up(&mut vm, machine).await?;
        await_quiet(&mut vm).await?;
        let taken = timeout(BOOT_DEADLINE, Snapshot::take(vm, memory, folder.path())).await;
        taken.unwrap_or_else(|late| Err(late.into())).map_err(failed())
    }

    async fn boot(
        &self,
        machine: &Machine,
        accel: Accel,
        recorded_memory: Option<File>,
        folder: &Path,
        lifetime: Lifetime,
    ) -> Result<Vm, RunError> {
        let mut hardware = Hardware::new(machine, accel, open(&machine.layers[0])?);
        match recorded_memory {
            Some(file) => hardware.recorded_memory(file),
            None => hardware.private_memory(),
        }
        let (kernel, modules) = (open(&machine.kernel)?, open(&machine.modules)?);
        let agent = Arc::clone(&self.agent);
        let packing = tokio::task::spawn_blocking(move || {
            hardware.kernel(kernel, agent.with_modules(modules)?);
            std::io::Result::Ok(hardware)
        });
        let hardware = packing.await.unwrap_or_else(|panic| Err(panic.into()));
        self.start(hardware.map_err(RunError::host("pack an initramfs"))?, folder, lifetime).await
    }

    async fn start(
        &self,
        hardware: Hardware,
        folder: &Path,
        lifetime: Lifetime,
    ) -> Result<Vm, RunError> {
        while let Err(denial) = self.starts.check() {
            tokio::time::sleep(denial.wait_time_from(self.starts.clock().now())).await;
        }
        let started = Vm::start(&self.spawner, hardware, folder, lifetime).await;
        started.map_err(RunError::host("start QEMU"))
    }

    async fn warm_up(&self, vm: &mut Vm, machine: &Machine) -> Result<(), RunError> {
        await_boot(vm, BOOT_DEADLINE).await?;
        let Some(line) = &machine.warm else { return Ok(()) };
        let folder = self.scratch_folder()?;
        let outputs = PerStream { stdout: "out", stderr: "err" }.map(|s| folder.path().join(s));
        let capture = Capture::open(&outputs).map_err(RunError::host("store output"))?;
        let (timeout, cpus, memory_mib) = (WARM_DEADLINE, machine.cpus, machine.memory_mib);
        let allowance = Allowance { since: host::uptime(), timeout, cpus, memory_mib };
        let start = Start {
            argv: vec!["/bin/sh".into(), "-c".into(), line.clone()],
            env: machine.env.clone(),
            timeout,
            max_output_bytes: MAX_OUTPUT_BYTES,
            keep_background: true,
        };
        queue_start(vm, start)?;
        let verdict = watch(vm, capture, &allowance, &CancellationToken::new()).await;
        match verdict.map_err(RunError::host("run the warm line"))?.ending {
            Ending::Exited(0) => vm.link.send(&Request::Forget).map_err(RunError::host("go on")),
            ending => {
                let stderr = fs::read(&outputs.stderr).unwrap_or_default();
                let tail = &stderr[stderr.len().saturating_sub(WARM_ERROR_BYTES)..];
                let account = printable(&format!("{ending}\n{}", String::from_utf8_lossy(tail)));
                Err(RunError::Warm(format!(
                    "the template's warm line failed: {account}\n\
                     help: build the template again with a `--warm` line that succeeds"
                )))
            }
        }
    }

    fn scratch_folder(&self) -> Result<TempDir, RunError> {
        let action = format!("create a folder in {}", self.scratch.display());
        tempfile::tempdir_in(&self.scratch).map_err(RunError::host(action))
    }
}

fn check_size(&Machine { cpus, memory_mib, .. }: &Machine) -> Result<(), RunError> {
    if (1..=MAX_CPUS).contains(&cpus) && memory_mib >= MIN_MEMORY_MIB {
        return Ok(());
    }
    Err(RunError::Template(format!(
        "no sandbox boots with {cpus} CPUs and {memory_mib} MiB\n\
         help: ask for 1 to {MAX_CPUS} CPUs and at least {MIN_MEMORY_MIB} MiB"
    )))
}

fn open(path: &Path) -> Result<File, RunError> {
    File::open(path).map_err(RunError::host(format!("open {}", path.display())))
}
