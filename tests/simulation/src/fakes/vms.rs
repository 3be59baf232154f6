//! VMs that only pass the time. Like real ones, they outlive their daemon and keep their ending.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::template::Template;
use bucket_layout::{Bucket, Digest, JobName, LogId, Resources, SandboxId, Task, keys};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use worker_daemon::{Ending, Exit, Output, RunError};

use crate::node::{Affliction, Life};
use crate::world::Shared;

const RESTORE: Duration = Duration::from_millis(70);

/// What a fake VM does. It travels as the task's command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Script {
    pub(crate) job: JobName,
    pub(crate) duration: Duration,
    pub(crate) exit_code: i32,
}

impl Script {
    pub(crate) fn command(&self) -> Vec<String> {
        vec![
            self.job.to_string(),
            self.duration.as_millis().to_string(),
            self.exit_code.to_string(),
        ]
    }

    fn of(task: &Task) -> Self {
        let [job, milliseconds, exit_code] = &task.command[..] else {
            panic!("{task:?} was never submitted")
        };
        let duration = Duration::from_millis(milliseconds.parse().unwrap());
        Self { job: job.parse().unwrap(), duration, exit_code: exit_code.parse().unwrap() }
    }
}

/// What a sandbox prints: its own id, and for some a byte that sends it to a blob.
pub(crate) fn stdout_of(id: SandboxId) -> Bytes {
    let tail: &[u8] = if id.as_bytes()[0].is_multiple_of(8) { b"\xff" } else { b"\n" };
    [id.to_string().as_bytes(), tail].concat().into()
}

/// One machine's images and VMs.
#[derive(Default)]
pub(crate) struct Host {
    images: BTreeSet<Digest>,
    vms: BTreeMap<SandboxId, Vm>,
}

#[derive(Clone)]
struct Vm {
    resources: Resources,
    /// None until its task has started.
    end: Option<(Instant, Ending)>,
    vanished: CancellationToken,
}

impl Vm {
    fn is_running(&self) -> bool {
        !self.vanished.is_cancelled()
            && self.end.as_ref().is_some_and(|(at, _)| *at > Instant::now())
    }
}

impl Host {
    pub(crate) fn sandboxes(&self) -> usize {
        self.vms.len()
    }

    /// Kills the QEMU of each sandbox that `doomed` picks.
    pub(crate) fn lose(&self, world: &Shared, mut doomed: impl FnMut() -> bool) {
        for (id, vm) in self.vms.iter().filter(|_| doomed()) {
            vm.vanished.cancel();
            world.lock().note(format_args!("sandbox {id} vanishes"));
            world.lock().referee.sees_loss(*id);
        }
    }
}

pub(crate) struct Vms {
    pub(crate) life: Life,
    pub(crate) host: Arc<Mutex<Host>>,
    pub(crate) capacity: Resources,
}

impl Vms {
    fn start(&self, log: Option<LogId>, id: SandboxId, task: &Task) {
        let (script, node) = (Script::of(task), &self.life.node);
        let ending = if script.duration > task.timeout {
            Ending::TimedOut
        } else {
            Ending::Exited(script.exit_code)
        };
        let (mut host, mut world) = (self.host.lock().unwrap(), node.world.lock());
        world.note(format_args!("sandbox {id} starts {}/{}", script.job, task.index));
        let end = (Instant::now() + script.duration.min(task.timeout), ending);
        world.referee.sees_start(log, id, (script.job, task.index), end.clone());
        host.vms.get_mut(&id).unwrap().end = Some(end);
        let reserved: Resources =
            host.vms.values().filter(|vm| vm.is_running()).map(|vm| vm.resources).sum();
        world
            .referee
            .demand(reserved.fits_in(self.capacity), || format!("{} is over-committed", node.name));
    }

    async fn watch(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError> {
        let vm = self.host.lock().unwrap().vms.get(&id).cloned();
        let Some(Vm { end: Some((at, mut ending)), vanished, .. }) = vm else {
            return Err(RunError::Host("it never started".into()));
        };
        tokio::select! {
            biased;
            () = vanished.cancelled() => return Err(RunError::Lost("its QEMU has gone".into())),
            () = sleep_until(at) => {}
            () = stop.cancelled() => {
                self.life.step().await;
                ending = Ending::Stopped;
                self.host.lock().unwrap().vms.get_mut(&id).unwrap().end = Some((Instant::now(), Ending::Stopped));
                self.life.node.world.lock().referee.sees_stop(id);
            }
        }
        Ok(Exit {
            ending,
            stdout: Output { bytes: stdout_of(id), truncated: false },
            stderr: Output::default(),
            accel: "fake".into(),
            started_at: Timestamp::UNIX_EPOCH,
            duration: Duration::ZERO,
            cpu_used: Duration::ZERO,
            peak_memory_bytes: None,
        })
    }
}

#[async_trait]
impl worker_daemon::Sandboxes for Vms {
    async fn fetch(&self, template: &Template, bucket: &Bucket) -> Result<(), String> {
        let image = template.image;
        if !self.host.lock().unwrap().images.contains(&image.digest) {
            let bytes =
                bucket.range(&keys::template_blob(template, image.digest), 0..image.bytes).await;
            if Digest::of(&bytes.map_err(|error| error.cause())?) != image.digest {
                return Err("the image is damaged".into());
            }
            self.host.lock().unwrap().images.insert(image.digest);
        }
        Ok(())
    }

    async fn run(
        &self,
        id: SandboxId,
        _: &Template,
        resources: Resources,
        task: Task,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        self.life.step().await;
        let log = self.life.node.world.lock().referee.log_of(&self.life.node.name);
        let vanished = CancellationToken::new();
        self.host
            .lock()
            .unwrap()
            .vms
            .insert(id, Vm { resources, end: None, vanished: vanished.clone() });
        sleep(RESTORE).await;
        self.life.step().await;
        if self.life.node.has(Affliction::Broken) || vanished.is_cancelled() {
            return Err(RunError::Host("QEMU does not start".into()));
        }
        self.start(log, id, &task);
        self.watch(id, stop).await
    }

    async fn adopt(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError> {
        self.life.step().await;
        self.watch(id, stop).await
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(self.host.lock().unwrap().vms.keys().copied().collect())
    }

    async fn release(&self, id: SandboxId) -> io::Result<()> {
        self.life.step().await;
        if self.host.lock().unwrap().vms.remove(&id).is_some_and(|vm| vm.is_running()) {
            self.life.node.world.lock().referee.sees_stop(id);
        }
        Ok(())
    }
}
