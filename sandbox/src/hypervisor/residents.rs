//! The VMs of long-lived sandboxes, by id. They are kept apart from those of commands.

use std::fs::File;
use std::io;
use std::time::{Duration, SystemTime};

use guest_agent::protocol::PerStream;
use guest_agent::protocol::channel::{Action, Call, News, Order};
use tokio::time::timeout;

use super::{Hypervisor, ids_in};
use crate::folder::{Folder, Progress};
use crate::launcher::Extras;
use crate::vm::Vm;
use crate::{Accel, Binding, Checksum, Key, Machine, Resident, RunError, disks, handshake};

/// A rehearsal that takes longer is not worth its wait.
const REHEARSAL: Duration = Duration::from_secs(5);

/// A checkpoint on this host's disk.
pub struct Stored {
    /// Open at its start.
    pub file: File,
    /// What it must hold.
    pub checksum: Checksum,
    /// What it is encrypted under, if it is.
    pub key: Option<Key>,
}

impl Hypervisor {
    /// What a checkpoint of this host's depends on, besides the accelerator.
    pub fn machine_type(&self) -> String {
        self.launcher.machine_type()
    }

    /// None until the first boot has shown it.
    pub fn known_accel(&self) -> Option<Accel> {
        self.launcher.known_accel()
    }

    /// A fresh VM that is nobody's yet. After an error, it must still be released.
    pub async fn boot_resident(
        &self,
        id: &str,
        machine: &Machine,
        network: &[String],
    ) -> Result<Resident, RunError> {
        let (folder, accel) = self.make_room_for(id, machine).await?;
        let inputs = Some(disks::blank_code(&folder.code())?);
        let extras =
            Extras { inputs, outputs: None, network, disk: Some(folder.disk()), prestart: None };
        let mut vm =
            Box::pin(self.launcher.fresh_vm(machine, extras, accel, folder.path())).await?;
        handshake::await_quiet(&mut vm, 0).await?;
        Ok(Resident::own(vm, folder))
    }

    /// A paused VM. [`RunError::Template`] means that the file is not that checkpoint.
    pub async fn restore_resident(
        &self,
        id: &str,
        machine: &Machine,
        network: &[String],
        checkpoint: Stored,
    ) -> Result<Resident, RunError> {
        let (folder, accel) = self.make_room_for(id, machine).await?;
        let resumed = self.launcher.resumed_vm(machine, network, checkpoint, accel, &folder);
        Ok(Resident::own(Box::pin(resumed).await?, folder))
    }

    /// Takes over a VM that an earlier process left, running or paused.
    pub async fn adopt_resident(&self, id: &str) -> Result<Resident, RunError> {
        let folder = self.resident_folder(id).map_err(RunError::lost("adopt a sandbox"))?;
        if let Ok(Progress::Settled(Err(lost))) = folder.progress() {
            return Err(lost);
        }
        let found = Vm::find(folder.path()).await.map_err(RunError::lost("reach its VM"))?;
        let vm = found.ok_or(RunError::Lost("its QEMU ended while nobody was watching".into()))?;
        Ok(Resident::own(vm, folder))
    }

    /// Starts a VM's counter, unless it has started.
    pub fn start_counting(&self, id: &str) -> io::Result<()> {
        self.resident_folder(id)?.start_counting()
    }

    /// When that was, and how long ago by the host's monotonic clock. None if the VM has gone.
    pub fn resident_time(&self, id: &str) -> Option<(SystemTime, Duration)> {
        self.resident_folder(id).ok()?.counted()
    }

    /// The ids of all that have not been released, in order.
    pub fn residents(&self) -> io::Result<Vec<String>> {
        ids_in(&self.residents)
    }

    /// As [`Self::release`].
    pub async fn release_resident(&self, id: &str) -> io::Result<()> {
        self.remove(self.resident_folder(id)?).await
    }

    pub(super) async fn make_room_for(
        &self,
        id: &str,
        machine: &Machine,
    ) -> Result<(Folder, Accel), RunError> {
        machine.check_size()?;
        let accel = self.launcher.accel(machine).await?;
        let folder = self.resident_folder(id).and_then(|it| it.create(&self.scratch).map(|()| it));
        Ok((folder.map_err(RunError::host("create a sandbox"))?, accel))
    }

    pub(super) fn resident_folder(&self, id: &str) -> io::Result<Folder> {
        Folder::named(&self.residents, id)
    }
}

impl Resident {
    /// Runs `true` in a VM that is nobody's, so that its first user finds the way to a command paged
    /// in and, under emulation, translated.
    pub async fn rehearse(&self, machine: &Machine, network: &[String]) -> Result<(), RunError> {
        let (hostname, network) = ("sandbox".to_owned(), network.to_vec());
        self.run(machine, Binding { hostname, network, ..Binding::default() }).await?;
        let action = Action::Exec { argv: vec!["true".to_owned()], env: [].into(), terminal: None };
        let call = Some(Call { action, user: None, workdir: None, timeout: Some(REHEARSAL) });
        let mut line = self.connect();
        line.orders.send(Order::Open { channel: 0, call, received: PerStream::default() }).await;
        let until_ended = async {
            while line.news.next().await.is_some_and(|news| !matches!(news, News::Ended(_))) {}
        };
        let _ = timeout(REHEARSAL, until_ended).await;
        line.orders.send(Order::Close).await;
        Ok(())
    }
}
