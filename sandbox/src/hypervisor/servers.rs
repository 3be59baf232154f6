//! One instance of a service, owned by one future.
//!
//! ```text
//!  no snapshot ──▶ a fresh or a pooled VM ──▶ it listens ──▶ snapshot ──┐
//!  a snapshot ───▶ a clone ─────────────────────────────────────────────┼──▶ serving ──▶ its server
//!  adopted ──────▶ it listens ──────────────────────────────────────────┘                or VM ends
//! ```

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::Arc;

use guest_agent::protocol::Stream;
use tokio::time::timeout;

use super::Hypervisor;
use crate::disks::{self, in_background};
use crate::server_snapshots::Label;
use crate::snapshot::Snapshot;
use crate::{Accel, Key, Resident, RunError, Server};

/// Where an instance's VM comes from.
pub enum Provenance {
    /// Its snapshot, or else its template's.
    New,
    /// A pool.
    Pooled(Resident),
    /// An earlier process.
    Adopted,
}

/// What an instance tells its owner.
pub enum Sign {
    /// From now on it takes connections.
    Listening(Resident),
    /// Its server has said this.
    Printed(Stream, Vec<u8>),
}

impl Hypervisor {
    /// Whether [`Self::serve`] would only have to restore it.
    pub fn has_snapshot(&self, server: &Server) -> bool {
        self.known_accel().is_some_and(|accel| self.servers.has(&self.label(server, accel)))
    }

    /// Runs a server for as long as it lives. [`RunError::Host`] is this host's fault, and any other
    /// the server's. Dropping the future leaves the VM running; release it as a resident.
    pub async fn serve(
        &self,
        id: &str,
        (server, provenance): (&Server, Provenance),
        max_snapshot_bytes: u64,
        tell: impl Fn(Sign),
    ) -> Result<Infallible, RunError> {
        let Server { machine, binding, port, start_timeout, .. } = server;
        let accel = self.launcher.accel(machine).await?;
        let label = self.label(server, accel);
        let is_adopted = matches!(provenance, Provenance::Adopted);
        let (resident, snapshot) = match provenance {
            Provenance::Adopted => (self.adopt_resident(id).await?, None),
            Provenance::Pooled(resident) => (resident, None),
            Provenance::New => match self.restore_server(id, server, &label).await? {
                Some((resident, snapshot)) => (resident, Some(snapshot)),
                None => (self.boot_resident(id, machine, &binding.network).await?, None),
            },
        };
        let is_first = !is_adopted && snapshot.is_none();
        if is_first {
            self.copy_code(id, server).await?;
        }
        self.start_counting(id).map_err(RunError::host("start its meter"))?;
        resident.run(machine, binding.clone()).await?;

        let readying = async {
            if snapshot.is_none() {
                timeout(*start_timeout, resident.until_listening(*port)).await.map_err(|_| {
                    let seconds = start_timeout.as_secs_f64();
                    RunError::Template(format!(
                        "nothing listened on port {port} within {seconds} s"
                    ))
                })?;
            }
            if is_first {
                match Box::pin(self.launcher.snapshot_of(&resident, server, accel)).await {
                    Ok(taken) => self.servers.put(label, taken, max_snapshot_bytes),
                    Err(error) => tracing::warn!("a service will start slowly: {error}"),
                }
                resident.run(machine, binding.clone()).await?;
            }
            tell(Sign::Listening(resident.clone()));
            std::future::pending().await
        };
        let print = |stream, data| tell(Sign::Printed(stream, data));
        tokio::select! {
            biased;
            ending = resident.follow(is_first.then_some(server), print) => Err(ending),
            failure = readying => failure,
        }
    }

    /// None if it has no snapshot, or one that is damaged.
    async fn restore_server(
        &self,
        id: &str,
        server: &Server,
        label: &Label,
    ) -> Result<Option<(Resident, Arc<Snapshot>)>, RunError> {
        let Some(coming) = self.servers.get(label, server.machine.memory_mib) else {
            return Ok(None);
        };
        let (folder, accel) = self.make_room_for(id, &server.machine).await?;
        match Box::pin(self.launcher.cloned_server(coming, server, accel, &folder)).await {
            Ok((vm, snapshot)) => Ok(Some((Resident::own(vm, folder), snapshot))),
            Err(error) => {
                tracing::warn!("replacing a service's snapshot: {error}");
                self.servers.discard(label);
                self.remove(folder).await.map(|()| None).map_err(RunError::host("remove a VM"))
            }
        }
    }

    /// The guest has never read that disk, so it finds whatever is there by then.
    async fn copy_code(&self, id: &str, server: &Server) -> Result<(), RunError> {
        let Some(code) = &server.code else { return Ok(()) };
        let (mut image, folder) = (disks::open(&code.image)?, self.resident_folder(id));
        let copy =
            move || io::copy(&mut image, &mut File::options().write(true).open(folder?.code())?);
        in_background(copy).await.map(drop).map_err(RunError::host("give the guest its files"))
    }

    /// A snapshot holds its server's secrets, so their next values get another. It is encrypted under
    /// a key that goes with this process.
    fn label(&self, Server { identity, machine, binding, .. }: &Server, accel: Accel) -> Label {
        let host = self.launcher.snapshot_key(machine, !binding.network.is_empty(), None, accel);
        let secrets = Some(&binding.secrets).filter(|secrets| !secrets.is_empty());
        let key = secrets.map(|it| Key::from_text(&format!("{:?}", (self.pepper, it))));
        let all = format!("{:?}", (identity, host, key.as_ref().map(Key::fingerprint)));
        Label { name: blake3::hash(all.as_bytes()).to_string(), key }
    }
}
