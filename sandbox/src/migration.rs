//! QEMU's migration, through which snapshots and checkpoints get a machine's state out and in.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use qapi::qmp::{self, MigrationCapability, MigrationCapabilityStatus, MigrationStatus};
use serde::{Deserialize, Serialize};

use crate::hardware::Hardware;
use crate::monitor::Monitor;

const SOCKET: &str = "state";

/// Whether the state includes the guest's RAM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ram {
    Included,
    LeftOut,
}

/// Has QEMU write its state, and returns where to read it.
pub(crate) async fn send(monitor: &mut Monitor, ram: Ram) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    send_to(monitor, ram, theirs).await.map(|()| ours)
}

/// Has QEMU write its state to a socket.
pub(crate) async fn send_to(monitor: &mut Monitor, ram: Ram, socket: UnixStream) -> io::Result<()> {
    monitor.hand_over(SOCKET, socket.into()).await?;
    monitor.execute(choose(ram)).await?;
    monitor.execute(SetParameters { max_bandwidth: 1 << 40 }).await?;
    let uri = Some(format!("fd:{SOCKET}"));
    monitor
        .execute(qmp::migrate { uri, channels: None, detach: None, resume: None })
        .await
        .map(drop)
}

/// The way in for a QEMU that is about to start.
pub(crate) struct Inlet(UnixStream, RawFd);

impl Inlet {
    pub(crate) fn install(hardware: &mut Hardware) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        hardware.await_state();
        Ok(Self(ours, hardware.inherit(theirs)))
    }

    /// Has QEMU read a state, and returns where to write it.
    pub(crate) async fn open(self, monitor: &mut Monitor, ram: Ram) -> io::Result<UnixStream> {
        monitor.execute(choose(ram)).await?;
        let uri = Some(format!("fd:{}", self.1));
        monitor.execute(qmp::migrate_incoming { uri, channels: None, exit_on_error: None }).await?;
        Ok(self.0)
    }
}

/// In either direction.
pub(crate) async fn until_complete(monitor: &mut Monitor) -> io::Result<()> {
    loop {
        match monitor.execute(QueryMigration {}).await?.status {
            Some(MigrationStatus::completed) => return Ok(()),
            Some(MigrationStatus::failed) => return Err(io::Error::other("the migration failed")),
            _ => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
}

pub(crate) fn asynchronous(socket: UnixStream) -> io::Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

fn choose(ram: Ram) -> qmp::migrate_set_capabilities {
    let (capability, state) = (MigrationCapability::x_ignore_shared, ram == Ram::LeftOut);
    qmp::migrate_set_capabilities {
        capabilities: vec![MigrationCapabilityStatus { capability, state }],
    }
}

/// `query-migrate`, less the statistics, whose required fields differ between QEMU's releases.
#[derive(Serialize)]
struct QueryMigration {}

#[derive(Deserialize)]
struct Migration {
    status: Option<MigrationStatus>,
}

impl qapi::Command for QueryMigration {
    type Ok = Migration;
    const NAME: &'static str = qmp::query_migrate::NAME;
    const ALLOW_OOB: bool = false;
}

/// The one of QEMU's many that matters: it would spare a network, at 128 MiB a second.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct SetParameters {
    max_bandwidth: u64,
}

impl qapi::Command for SetParameters {
    type Ok = qapi::Empty;
    const NAME: &'static str = qmp::migrate_set_parameters::NAME;
    const ALLOW_OOB: bool = false;
}
