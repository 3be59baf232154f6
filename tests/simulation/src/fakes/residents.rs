//! VMs of long-lived sandboxes. All that one remembers is how often its user has written to it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::resident::{Checkpoint, Platform, Shape, Spec};
use bucket_layout::{Blob, DownloadError, Resources, SandboxId};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use worker_daemon::{LiveFiles, RunError, RunTime, Saved, Source};

use super::file;
use super::vms::{Host, RESTORE};
use crate::node::{Affliction, Life};

const SAVE: Duration = Duration::from_millis(900);
const ACCEL: &str = "fake";

#[derive(Clone)]
pub(crate) struct Lodger {
    pub(super) resources: Resources,
    pub(crate) vanished: CancellationToken,
    memory: u64,
    is_paused: bool,
    /// By both of its host's clocks.
    start: Option<(Instant, Timestamp)>,
}

impl Lodger {
    pub(super) fn is_running(&self) -> bool {
        !self.is_paused && !self.vanished.is_cancelled()
    }

    /// Returns what it remembers afterwards, if it runs.
    pub(crate) fn write(&mut self) -> Option<u64> {
        self.memory += u64::from(self.is_running());
        self.is_running().then_some(self.memory)
    }
}

pub(crate) struct ResidentVms {
    pub(crate) life: Life,
    pub(crate) host: Arc<Mutex<Host>>,
    pub(crate) capacity: Resources,
}

impl ResidentVms {
    pub(super) fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock().unwrap()
    }

    fn living(&self, vm: SandboxId) -> Option<Lodger> {
        self.host().lodgers.get(&vm).filter(|it| !it.vanished.is_cancelled()).cloned()
    }

    /// With whether it has never run before.
    pub(super) async fn unpause(&self, vm: SandboxId) -> Result<(Lodger, bool), RunError> {
        self.life.step().await;
        let (node, now) = (&self.life.node, self.life.surroundings().now());
        let mut lodger = self.living(vm).ok_or(RunError::Lost("its QEMU has gone".into()))?;
        let is_first = lodger.start.is_none();
        (lodger.is_paused, lodger.start) = (false, lodger.start.or(Some((Instant::now(), now))));
        let mut host = self.host();
        host.lodgers.insert(vm, lodger.clone());
        let fits = host.reserved().fits_in(self.capacity);
        node.world.lock().referee.demand(fits, || format!("{} is over-committed", node.name));
        Ok((lodger, is_first))
    }

    pub(super) async fn make(
        &self,
        vm: SandboxId,
        shape: &Shape,
        memory: u64,
    ) -> Result<(), RunError> {
        self.life.step().await;
        assert!(self.host().has_all(&shape.template), "a VM lacks its files");
        let (resources, vanished) = (shape.size.resources(), CancellationToken::new());
        let lodger = Lodger { resources, vanished, memory, is_paused: true, start: None };
        self.host().lodgers.insert(vm, lodger);
        sleep(RESTORE).await;
        self.life.step().await;
        let has_started = !self.life.node.has(Affliction::Broken) && self.living(vm).is_some();
        has_started.then_some(()).ok_or_else(|| RunError::Host("QEMU does not start".into()))
    }
}

#[async_trait]
impl worker_daemon::ResidentVms for ResidentVms {
    fn platform(&self) -> Platform {
        Platform { machine_type: "fake".into(), accel: Some(ACCEL.into()), ..Platform::default() }
    }

    async fn boot(
        &self,
        vm: SandboxId,
        shape: &Shape,
        _: &[String],
        _: bool,
    ) -> Result<(), RunError> {
        self.make(vm, shape, 0).await
    }

    async fn restore(
        &self,
        vm: SandboxId,
        spec: &Spec,
        checkpoint: &Checkpoint,
        from: Source<'_>,
    ) -> Result<(), RunError> {
        let mut content = Vec::new();
        match from {
            Source::File(path) => content.extend(file::content(&path)),
            Source::Object(bucket, key) => {
                let download = bucket.download(&key, checkpoint.blob, &mut content).await;
                download.map_err(|error| match error {
                    DownloadError::Bucket(it) if it.is_flaw() => RunError::Template(it.cause()),
                    other => RunError::Host(other.to_string()),
                })?;
            }
        }
        if Blob::of(&content) != checkpoint.blob {
            return Err(RunError::Template("it does not match its checksum".into()));
        }
        self.make(vm, &spec.shape, String::from_utf8(content).unwrap().parse().unwrap()).await
    }

    async fn run(&self, vm: SandboxId, spec: &Spec, _: LiveFiles) -> Result<(), RunError> {
        let ((lodger, _), node) = (self.unpause(vm).await?, &self.life.node);
        let mut world = node.world.lock();
        world.note(format_args!("VM {vm} runs {} on {}", spec.id, node.name));
        world.referee.sees_resident_run(spec.id, vm, &node.name, lodger.memory);
        Ok(())
    }

    async fn save(&self, vm: SandboxId, _: &Spec) -> Result<Saved, String> {
        self.life.step().await;
        self.host().lodgers.entry(vm).and_modify(|it| it.is_paused = true);
        self.life.node.world.lock().referee.sees_pause(vm);
        sleep(SAVE).await;
        self.life.step().await;
        let content = self.living(vm).ok_or("its VM has gone")?.memory.to_string();
        let (file, blob) = (file::holding(content.as_bytes()), Blob::of(content.as_bytes()));
        Ok(Saved { file: Box::new(file), blob, accel: ACCEL.into() })
    }

    async fn ended(&self, vm: SandboxId) -> String {
        if let Some(lodger) = self.living(vm) {
            lodger.vanished.cancelled().await;
        }
        "its QEMU has gone".into()
    }

    fn run_time(&self, vm: SandboxId) -> Option<RunTime> {
        let (began, started_at) = self.living(vm)?.start?;
        Some(RunTime { started_at, elapsed: began.elapsed() })
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(self.host().lodgers.keys().copied().collect())
    }

    async fn release(&self, vm: SandboxId) -> io::Result<()> {
        self.life.step().await;
        if self.host().lodgers.remove(&vm).is_some() {
            let mut world = self.life.node.world.lock();
            world.note(format_args!("VM {vm} is released"));
            world.referee.sees_release(vm);
        }
        Ok(())
    }
}
