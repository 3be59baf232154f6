//! The VMs of long-lived sandboxes, as real ones.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bucket_layout::resident::{Checkpoint, Platform, Shape, Spec};
use bucket_layout::{Blob, DownloadError, KeyId, SandboxId};
use sandbox::{Binding, Checksum, Key, Line, LiveFiles, Machine, Resident, RunError, Stored};
use tokio::sync::OnceCell;

use super::QemuSandboxes;
use crate::{ResidentVms, RunTime, Saved, Source};

/// What a worker's checkpoints are encrypted under.
#[derive(Clone)]
pub struct CheckpointKeys {
    /// It encrypts under the first.
    pub keys: Vec<Key>,
    /// Whether other workers have that one too. If so, every checkpoint is encrypted, and
    /// otherwise only those of sandboxes with secrets.
    pub is_shared: bool,
}

/// They share a hypervisor, images and secrets with the worker's tasks.
pub struct QemuResidents {
    pub(super) host: Arc<QemuSandboxes>,
    /// For the snapshots of services.
    pub(super) max_snapshot_bytes: u64,
    keys: CheckpointKeys,
    machine_type: String,
    /// One that an earlier daemon left is adopted at its first use.
    handles: Mutex<BTreeMap<SandboxId, Arc<OnceCell<Resident>>>>,
}

impl QemuResidents {
    /// Touches no VM yet.
    pub fn new(host: Arc<QemuSandboxes>, keys: CheckpointKeys, max_snapshot_bytes: u64) -> Self {
        Self {
            machine_type: host.hypervisor.machine_type(),
            host,
            max_snapshot_bytes,
            keys,
            handles: Mutex::default(),
        }
    }

    pub(crate) fn connect(&self, vm: SandboxId) -> Option<Line> {
        Some(self.known(vm)?.connect())
    }

    pub(super) fn known(&self, vm: SandboxId) -> Option<Resident> {
        self.handles().get(&vm)?.get().cloned()
    }

    fn handles(&self) -> MutexGuard<'_, BTreeMap<SandboxId, Arc<OnceCell<Resident>>>> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn own(&self, vm: SandboxId, resident: Resident) {
        self.handles().insert(vm, Arc::new(resident.into()));
    }

    pub(super) async fn handle(&self, vm: SandboxId) -> Result<Resident, RunError> {
        let (cell, id) = (self.handles().entry(vm).or_default().clone(), vm.to_string());
        cell.get_or_try_init(|| self.host.hypervisor.adopt_resident(&id)).await.cloned()
    }

    pub(super) fn machine(&self, Shape { template, size, .. }: &Shape) -> Machine {
        self.host.machine(template, size.resources(), size.writable())
    }

    fn key(&self, id: Option<KeyId>) -> Option<Key> {
        self.keys.keys.iter().find(|key| Some(key.fingerprint().into()) == id).cloned()
    }

    async fn open(&self, blob: Blob, from: Source<'_>) -> Result<File, RunError> {
        let failed = |error| RunError::Host(format!("cannot fetch its checkpoint: {error}"));
        match from {
            Source::File(path) => {
                File::open(path).map_err(|error| RunError::Template(error.to_string()))
            }
            Source::Object(bucket, key) => {
                let download = async {
                    let draft = self.host.parts.draft()?;
                    let mut file = tokio::fs::File::from_std(draft.reopen()?);
                    bucket.download(&key, blob, &mut file).await.map(|()| draft.into_file())
                };
                download.await.map_err(|error| match error {
                    DownloadError::Bucket(flaw) if flaw.is_flaw() => {
                        RunError::Template(flaw.cause())
                    }
                    other => failed(other),
                })
            }
        }
    }
}

#[async_trait]
impl ResidentVms for QemuResidents {
    fn platform(&self) -> Platform {
        Platform {
            machine_type: self.machine_type.clone(),
            accel: self.host.hypervisor.known_accel().map(|accel| accel.to_string()),
            keys: self.keys.keys.iter().map(|key| key.fingerprint().into()).collect(),
            encrypts_all: self.keys.is_shared,
        }
    }

    async fn boot(
        &self,
        vm: SandboxId,
        shape: &Shape,
        network: &[String],
        is_for_pool: bool,
    ) -> Result<(), RunError> {
        self.host.touch(shape.template.parts())?;
        let machine = self.machine(shape);
        let resident =
            self.host.hypervisor.boot_resident(&vm.to_string(), &machine, network).await?;
        if is_for_pool {
            resident.rehearse(&machine, network).await?;
        }
        self.own(vm, resident);
        Ok(())
    }

    async fn restore(
        &self,
        vm: SandboxId,
        spec: &Spec,
        checkpoint: &Checkpoint,
        from: Source<'_>,
    ) -> Result<(), RunError> {
        self.host.touch(spec.shape.template.parts())?;
        let (hypervisor, machine, blob) =
            (&self.host.hypervisor, self.machine(&spec.shape), checkpoint.blob);
        // Any error here is this host's, since the template has booted before.
        hypervisor.accel(&machine).await.map_err(|error| RunError::Host(error.to_string()))?;
        if let Some(misfit) = self.platform().misfit(checkpoint) {
            return Err(RunError::Host(format!("its worker {misfit}")));
        }
        let checksum = Checksum { hash: *blob.digest.as_bytes(), bytes: blob.bytes };
        let stored =
            Stored { file: self.open(blob, from).await?, checksum, key: self.key(checkpoint.key) };
        self.own(
            vm,
            hypervisor
                .restore_resident(&vm.to_string(), &machine, &spec.terms.network, stored)
                .await?,
        );
        Ok(())
    }

    async fn run(&self, vm: SandboxId, spec: &Spec, config: LiveFiles) -> Result<(), RunError> {
        let resident = self.handle(vm).await?;
        let binding = Binding {
            hostname: Spec::default_name(spec.id).to_string(),
            env: spec.env.clone(),
            secrets: self.host.secrets.values(&spec.terms).map_err(RunError::Host)?,
            live: config,
            network: spec.terms.network.clone(),
            ..Binding::default()
        };
        let counting = self.host.hypervisor.start_counting(&vm.to_string());
        counting.map_err(|error| RunError::Host(format!("cannot start its meter: {error}")))?;
        resident.run(&self.machine(&spec.shape), binding).await
    }

    async fn save(&self, vm: SandboxId, spec: &Spec) -> Result<Saved, String> {
        let (machine, text) = (self.machine(&spec.shape), |error: RunError| error.to_string());
        let accel = self.host.hypervisor.accel(&machine).await.map_err(text)?.to_string();
        let resident = self.handle(vm).await.map_err(text)?;
        let key = self.key(self.platform().key_for(!spec.terms.secrets.is_empty()));
        let saving = async {
            let (file, path) = self.host.parts.draft()?.into_parts();
            let Checksum { hash, bytes } = resident.save(&machine, file, key).await?;
            Ok::<_, io::Error>(Saved {
                file: Box::new(path),
                blob: Blob { digest: hash.into(), bytes },
                accel,
            })
        };
        saving.await.map_err(|error| format!("cannot write its checkpoint: {error}"))
    }

    async fn ended(&self, vm: SandboxId) -> String {
        match self.handle(vm).await {
            Ok(resident) => resident.ended().await,
            Err(error) => error.to_string(),
        }
    }

    fn run_time(&self, vm: SandboxId) -> Option<RunTime> {
        let (started_at, elapsed) = self.host.hypervisor.resident_time(&vm.to_string())?;
        Some(RunTime { started_at: started_at.try_into().ok()?, elapsed })
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(self.host.hypervisor.residents()?.iter().filter_map(|id| id.parse().ok()).collect())
    }

    async fn release(&self, vm: SandboxId) -> io::Result<()> {
        self.handles().remove(&vm);
        self.host.hypervisor.release_resident(&vm.to_string()).await
    }
}
