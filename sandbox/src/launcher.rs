//! Getting a fresh VM of a machine, with its root mounted.
//!
//! | The machine has | Its snapshot is | A clone gets |
//! |---|---|---|
//! | no warm line | of the bare kernel, and serves every image | the layers and an empty disk, and mounts them |
//! | a warm line | its own, taken after that line | the same layers, and a copy of the disk |
//! | a command to prestart | that command's, taken once it waits | the same |

mod resume;
mod servers;

use std::fs::File;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use guest_agent::protocol::Request;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::accel::Selector;
use crate::disks::{self, Disks, Layer, in_background};
use crate::handshake::{await_boot, await_quiet};
use crate::hardware::{self, Hardware};
use crate::initramfs::AgentArchive;
use crate::prestart::Prestart;
use crate::process::{Lifetime, Spawner};
use crate::snapshot::{self, Snapshot};
use crate::snapshot_cache::SnapshotCache;
use crate::vm::Vm;
use crate::warm::warm_up;
use crate::{Accel, Config, Machine, Qemu, RunError, SetupError, host, relay};

/// An emulated boot takes two seconds; this allows for a badly overloaded host.
const BOOT_DEADLINE: Duration = Duration::from_secs(120);

/// A boot under working KVM takes under a second, and a host without it waits this long once.
const KVM_PROOF_DEADLINE: Duration = Duration::from_secs(10);

/// A start costs a core some 50 ms, so this spreads a stampede and still lets a large host fill.
const MAX_STARTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).unwrap();

/// What one command adds to its machine.
pub(crate) struct Extras<'a> {
    pub(crate) inputs: Option<File>,
    pub(crate) outputs: Option<File>,
    pub(crate) network: &'a [String],
    /// Where to keep the writable disk of a VM that may be saved.
    pub(crate) disk: Option<PathBuf>,
    pub(crate) prestart: Option<Prestart>,
}

pub(crate) struct Launcher {
    qemu: Qemu,
    spawner: Spawner,
    agent: Arc<AgentArchive>,
    relay: PathBuf,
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
        let qemu = Qemu::find(config.arch)?;
        let agent = AgentArchive::pack(&config.agent, config.arch)
            .map_err(|cause| SetupError::UnusableAgent { path: config.agent, cause })?;
        let spawner =
            Spawner::new(qemu.path.clone()).map_err(|cause| SetupError::UnusableQemu {
                arch: qemu.arch,
                path: qemu.path.clone(),
                cause: cause.to_string(),
            })?;
        Ok(Self {
            selector: Selector::new(config.accel, config.accel_memo, &qemu),
            qemu,
            spawner,
            agent: Arc::new(agent),
            relay: config.relay,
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

    /// A running VM in `folder`, which has had no command. Cancelling this kills it.
    pub(crate) async fn fresh_vm(
        &self,
        machine: &Machine,
        Extras { inputs, outputs, network, disk, prestart }: Extras<'_>,
        accel: Accel,
        folder: &Path,
    ) -> Result<Vm, RunError> {
        let (mut layers, has_card) = (disks::open_layers(machine)?, !network.is_empty());
        let mount = mount_request(&layers);
        let is_resident = disk.is_some();
        if is_resident {
            layers = self.snapshots.joined(&machine.digest, layers).await?;
        }
        let prestart = prestart.as_ref();
        let key = self.snapshot_key(machine, has_card, prestart, accel);
        let make = self.make_snapshot(machine, has_card, prestart, accel);
        let snapshot =
            if self.cold_boot { None } else { Some(self.snapshots.get(&key, make).await?) };

        let warm_disk = snapshot.as_ref().and_then(|snapshot| snapshot.disk.as_ref());
        let original = warm_disk.map(share).transpose()?;
        let disk = disks::create(folder, disk.as_deref())?;
        let writable = Some(disks::writable(disk, machine.disk_mib, original).await?);
        let mut hardware =
            self.equip(machine, accel, Disks { layers, writable, inputs, outputs })?;
        if !is_resident {
            hardware.favour_speed();
        }
        self.connect(&mut hardware, network, folder).await?;
        let Some(snapshot) = &snapshot else {
            hardware.private_memory();
            let mut vm = self.boot(machine, hardware, folder, self.lifetime).await?;
            await_boot(&mut vm, BOOT_DEADLINE).await?;
            return self.get_ready(&mut vm, &mount, machine, prestart).await.map(|()| vm);
        };
        let mut vm = self.restore(snapshot, &key, hardware, folder).await?;
        if warm_disk.is_none() {
            send(&mut vm, &mount)?;
        }
        Ok(vm)
    }

    /// All that a guest does between its boot and its snapshot.
    async fn get_ready(
        &self,
        vm: &mut Vm,
        mount: &Request,
        machine: &Machine,
        prestart: Option<&Prestart>,
    ) -> Result<(), RunError> {
        send(vm, mount)?;
        warm_up(vm, machine, &self.scratch).await?;
        let Some(prestart) = prestart else { return Ok(()) };
        prestart.run(vm).await
    }

    async fn connect(
        &self,
        hardware: &mut Hardware,
        network: &[String],
        folder: &Path,
    ) -> Result<(), RunError> {
        if !network.is_empty() {
            let relay = relay::start(&self.relay, network, folder).await;
            hardware.network_card(Some(relay.map_err(RunError::host("start the network"))?));
        }
        Ok(())
    }

    /// Covers everything that a snapshot's memory, disk or device state depends on.
    pub(crate) fn snapshot_key(
        &self,
        machine: &Machine,
        has_card: bool,
        prestart: Option<&Prestart>,
        accel: Accel,
    ) -> String {
        let Machine { boot_digest, digest, env, workdir, user, warm, .. } = machine;
        let warmed = (warm.is_some() || prestart.is_some()).then_some((
            digest,
            env,
            workdir,
            user,
            warm,
            prestart,
            machine.disk_mib,
        ));
        let guest = (boot_digest, machine.cpus, machine.memory_mib, has_card, warmed);
        let host = (hardware::REVISION, &self.qemu.version, host::processor(), self.agent.hash);
        blake3::hash(format!("{:?}", (guest, self.qemu.arch, accel, host)).as_bytes()).to_string()
    }

    async fn try_booting(&self, machine: &Machine, accel: Accel) -> Result<(), RunError> {
        let small = Machine { cpus: 1, memory_mib: 256, ..machine.clone() };
        let mut hardware = self.equip(&small, accel, Disks::default())?;
        hardware.private_memory();
        let folder = self.scratch_folder()?;
        let mut vm = self.boot(&small, hardware, folder.path(), Lifetime::DiesWithParent).await?;
        let deadline = if accel == Accel::Kvm { KVM_PROOF_DEADLINE } else { BOOT_DEADLINE };
        await_boot(&mut vm, deadline).await
    }

    async fn make_snapshot(
        &self,
        machine: &Machine,
        has_card: bool,
        prestart: Option<&Prestart>,
        accel: Accel,
    ) -> Result<Snapshot, RunError> {
        let Machine { cpus, memory_mib, .. } = *machine;
        tracing::info!("booting a guest for a snapshot (CPUs: {cpus}, memory: {memory_mib} MiB)");
        let failed = || RunError::host("take a snapshot");
        let folder = self.scratch_folder()?;
        let (mut disks, mut mount) = (Disks::default(), None);
        if machine.warm.is_some() || prestart.is_some() {
            let layers = disks::open_layers(machine)?;
            mount = Some(mount_request(&layers));
            disks.layers = self.snapshots.joined(&machine.digest, layers).await?;
            disks.inputs =
                prestart.and_then(|it| it.inputs.as_deref()).map(disks::open).transpose()?;
            let disk = disks::create(folder.path(), None)?;
            disks.writable = Some(disks::writable(disk, machine.disk_mib, None).await?);
        }
        let disk = disks.writable.as_ref().map(share).transpose()?;
        let memory = snapshot::blank_memory(u64::from(memory_mib) << 20).map_err(failed())?;
        let mut hardware = self.equip(machine, accel, disks)?;
        hardware.favour_speed();
        hardware.recorded_memory(share(&memory)?);
        if has_card {
            hardware.network_card(None);
        }

        let mut vm = self.boot(machine, hardware, folder.path(), Lifetime::DiesWithParent).await?;
        await_boot(&mut vm, BOOT_DEADLINE).await?;
        if let Some(mount) = mount {
            self.get_ready(&mut vm, &mount, machine, prestart).await?;
        }
        await_quiet(&mut vm, 0).await?;
        let taken = timeout(BOOT_DEADLINE, Snapshot::take(vm, memory, disk)).await;
        taken.unwrap_or_else(|late| Err(late.into())).map_err(failed())
    }

    async fn restore(
        &self,
        snapshot: &Snapshot,
        key: &str,
        mut hardware: Hardware,
        folder: &Path,
    ) -> Result<Vm, RunError> {
        let state = snapshot.install(&mut hardware).map_err(RunError::host("clone a snapshot"))?;
        let mut vm = self.start(hardware, folder, self.lifetime).await?;
        if let Ok(Ok(())) = timeout(BOOT_DEADLINE, snapshot.restore(&mut vm, state, false)).await {
            return Ok(vm);
        }
        let complaints = vm.complaints().await;
        if complaints.contains("migration") {
            self.snapshots.discard(key);
        }
        Err(RunError::Host(format!("QEMU could not restore a snapshot: {complaints}")))
    }

    async fn boot(
        &self,
        machine: &Machine,
        mut hardware: Hardware,
        folder: &Path,
        lifetime: Lifetime,
    ) -> Result<Vm, RunError> {
        let (kernel, modules) = (disks::open(&machine.kernel)?, disks::open(&machine.modules)?);
        let agent = Arc::clone(&self.agent);
        let initramfs = in_background(move || agent.with_modules(modules)).await;
        hardware.kernel(kernel, initramfs.map_err(RunError::host("pack an initramfs"))?);
        self.start(hardware, folder, lifetime).await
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

    fn scratch_folder(&self) -> Result<TempDir, RunError> {
        let action = format!("create a folder in {}", self.scratch.display());
        tempfile::tempdir_in(&self.scratch).map_err(RunError::host(action))
    }

    fn equip(&self, machine: &Machine, accel: Accel, disks: Disks) -> Result<Hardware, RunError> {
        let mut hardware = Hardware::new(machine, self.qemu.arch, accel);
        hardware.disks(disks).map_err(RunError::host("attach the disks"))?;
        Ok(hardware)
    }
}

fn mount_request(layers: &[Layer]) -> Request {
    Request::Mount { layer_bytes: layers.iter().map(|layer| layer.bytes).collect() }
}

fn send(vm: &mut Vm, request: &Request) -> Result<(), RunError> {
    vm.link.send(request).map_err(RunError::host("reach the guest"))
}

fn share(file: &File) -> Result<File, RunError> {
    file.try_clone().map_err(RunError::host("share a file with QEMU"))
}
