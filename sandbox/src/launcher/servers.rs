//! Snapshots of a VM whose server listens, and clones of those.

use std::fs::File;
use std::io;
use std::sync::Arc;

use tokio::time::timeout;

use super::{BOOT_DEADLINE, Launcher, share};
use crate::disks::{self, Disks};
use crate::folder::Folder;
use crate::migration::{self, Inlet, Ram};
use crate::process::Lifetime;
use crate::snapshot::{self, Snapshot};
use crate::vm::Vm;
use crate::{Accel, Resident, RunError, Server};

impl Launcher {
    /// Leaves `source` paused, whether or not it works.
    ///
    /// A clone's RAM is private, and QEMU writes that out only as a migration. So it migrates to a
    /// second QEMU, which never runs and whose RAM is a file.
    pub(crate) async fn snapshot_of(
        &self,
        source: &Resident,
        server: &Server,
        accel: Accel,
    ) -> Result<Snapshot, RunError> {
        let (machine, folder) = (&server.machine, self.scratch_folder()?);
        let failed = || RunError::host("take a snapshot");
        let memory =
            snapshot::blank_memory(u64::from(machine.memory_mib) << 20).map_err(failed())?;
        let disk = disks::create(folder.path(), None)?;
        let mut hardware = self.equip(machine, accel, Disks::default())?;
        hardware.recorded_memory(share(&memory)?);
        if !server.binding.network.is_empty() {
            hardware.network_card(None);
        }
        hardware.stay_paused();
        let inlet = Inlet::install(&mut hardware).map_err(failed())?;
        let mut vm = self.start(hardware, folder.path(), Lifetime::DiesWithParent).await?;
        let taking = async {
            let socket = inlet.open(&mut vm.monitor, Ram::Included).await?;
            source.pour(socket, disk.try_clone()?).await?;
            migration::until_complete(&mut vm.monitor).await?;
            Snapshot::take(vm, memory, Some(disk)).await
        };
        timeout(BOOT_DEADLINE, taking)
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(failed())
    }

    /// A paused VM in `folder`, and the snapshot that it maps. Cancelling this kills it.
    pub(crate) async fn cloned_server(
        &self,
        (memory, snapshot): (File, impl Future<Output = io::Result<Arc<Snapshot>>>),
        Server { machine, binding, code, .. }: &Server,
        accel: Accel,
        folder: &Folder,
    ) -> Result<(Vm, Arc<Snapshot>), RunError> {
        let failed = || RunError::host("restore a snapshot");
        let layers = self.snapshots.joined(&machine.digest, disks::open_layers(machine)?).await?;
        let disk = disks::create(folder.path(), None)?;
        disk.set_len(u64::from(machine.disk_mib) << 20).map_err(failed())?;
        let inputs = code.as_ref().map(|code| disks::open(&code.image)).transpose()?;
        let disks = Disks { layers, writable: Some(share(&disk)?), inputs, outputs: None };
        let mut hardware = self.equip(machine, accel, disks)?;
        self.connect(&mut hardware, &binding.network, folder.path()).await?;
        hardware.cloned_memory(memory);
        hardware.stay_paused();
        let inlet = Inlet::install(&mut hardware).map_err(failed())?;
        let mut vm = self.start(hardware, folder.path(), self.lifetime).await?;

        let snapshot = snapshot.await.map_err(failed())?;
        disks::writable(disk, machine.disk_mib, snapshot.disk.as_ref().map(share).transpose()?)
            .await?;
        if let Ok(Ok(())) = timeout(BOOT_DEADLINE, snapshot.restore(&mut vm, inlet, true)).await {
            return Ok((vm, snapshot));
        }
        Err(RunError::Host(format!("QEMU could not restore a snapshot: {}", vm.complaints().await)))
    }
}
