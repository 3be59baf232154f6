//! VMs that only pass the time. Like real ones, they outlive their daemon and keep their ending.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::live::Tail;
use bucket_layout::part::Part;
use bucket_layout::template::Template;
use bucket_layout::{Blob, Bucket, Digest, JobName, LogId, Resources, SandboxId, Task, keys};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use worker_daemon::{Attachment, Ending, Exit, Launch, LiveFiles, Output, RunError, RunTime};

use super::file;
use super::residents::Lodger;
use crate::node::{Affliction, Life};
use crate::world::Shared;

pub(super) const RESTORE: Duration = Duration::from_millis(70);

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

/// One machine's parts and VMs.
#[derive(Default)]
pub(crate) struct Host {
    parts: BTreeSet<Blob>,
    vms: BTreeMap<SandboxId, Vm>,
    pub(crate) lodgers: BTreeMap<SandboxId, Lodger>,
    /// Of services, by their identities.
    pub(super) snapshots: BTreeSet<Digest>,
}

#[derive(Clone, Default)]
struct Vm {
    resources: Resources,
    parts: BTreeSet<Blob>,
    /// None until its task has started.
    end: Option<(Instant, Ending)>,
    /// Likewise. By both of its host's clocks.
    start: Option<(Instant, Timestamp)>,
    vanished: CancellationToken,
    is_known_over: bool,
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

    pub(super) fn has_all(&self, template: &Template) -> bool {
        template.parts().all(|part| self.parts.contains(&part.blob))
    }

    pub(super) fn reserved(&self) -> Resources {
        let tasks = self.vms.values().filter(|vm| vm.is_running()).map(|vm| vm.resources);
        tasks.chain(self.lodgers.values().filter(|it| it.is_running()).map(|it| it.resources)).sum()
    }

    /// Kills the QEMU of each sandbox that `doomed` picks.
    pub(crate) fn lose(&self, world: &Shared, mut doomed: impl FnMut() -> bool) {
        let tasks = self.vms.iter().map(|(id, vm)| (id, &vm.vanished));
        let all = tasks.chain(self.lodgers.iter().map(|(id, it)| (id, &it.vanished)));
        for (id, vanished) in all.filter(|_| doomed()) {
            vanished.cancel();
            world.lock().note(format_args!("sandbox {id} vanishes"));
            world.lock().referee.sees_loss(*id);
            if self.lodgers.contains_key(id) {
                world.lock().referee.sees_resident_loss(*id);
            }
        }
    }
}

pub(crate) struct Vms {
    pub(crate) life: Life,
    pub(crate) host: Arc<Mutex<Host>>,
    pub(crate) capacity: Resources,
    pub(crate) max_cache_bytes: u64,
}

impl Vms {
    fn start(&self, log: Option<LogId>, id: SandboxId, launch: &Launch) {
        let Launch { task, terms, resources, .. } = launch;
        let (script, node) = (Script::of(task), &self.life.node);
        let ending = if script.duration > task.timeout {
            Ending::TimedOut
        } else {
            Ending::Exited(script.exit_code)
        };
        let now = self.life.surroundings().now();
        let (mut host, mut world) = (self.host.lock().unwrap(), node.world.lock());
        world.note(format_args!("sandbox {id} starts {}/{}", script.job, task.index));
        let end = (Instant::now() + script.duration.min(task.timeout), ending);
        world.referee.sees_start(
            log,
            id,
            (script.job, task.index),
            (terms, *resources),
            end.clone(),
        );
        let vm = host.vms.get_mut(&id).unwrap();
        (vm.start, vm.end) = (Some((Instant::now(), now)), Some(end));
        let fits = host.reserved().fits_in(self.capacity);
        world.referee.demand(fits, || format!("{} is over-committed", node.name));
    }

    async fn watch(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError> {
        let end = self.end_of(id, stop).await;
        self.host.lock().unwrap().vms.entry(id).and_modify(|vm| vm.is_known_over = true);
        end
    }

    async fn end_of(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError> {
        let vm = self.host.lock().unwrap().vms.get(&id).cloned();
        let vm = vm.ok_or(RunError::Lost("this host has no record of it".into()))?;
        let Vm {
            start: Some((began, started_at)), end: Some((mut at, mut ending)), vanished, ..
        } = vm
        else {
            return Err(RunError::Host("it never started".into()));
        };
        tokio::select! {
            biased;
            () = vanished.cancelled() => return Err(RunError::Lost("its QEMU has gone".into())),
            () = sleep_until(at) => {}
            () = stop.cancelled() => {
                self.life.step().await;
                (at, ending) = (Instant::now().min(at), Ending::Stopped);
                self.host.lock().unwrap().vms.get_mut(&id).unwrap().end = Some((at, Ending::Stopped));
                self.life.node.world.lock().referee.sees_stop(id);
            }
        }
        Ok(Exit {
            ending,
            stdout: output(stdout_of(id)),
            stderr: output(Bytes::new()),
            files: id.as_bytes()[1].is_multiple_of(8).then(|| attachment(id.as_bytes())),
            files_trouble: None,
            refusals: Vec::new(),
            accel: "fake".into(),
            started_at,
            duration: at - began,
            cpu_used: Duration::ZERO,
            peak_memory_bytes: None,
        })
    }
}

fn attachment(content: &[u8]) -> Attachment {
    Attachment { path: file::holding(content), blob: Blob::of(content) }
}

fn output(bytes: Bytes) -> Output {
    Output { whole: attachment(&bytes), start: bytes, truncated: false }
}

#[async_trait]
impl worker_daemon::Sandboxes for Vms {
    async fn fetch(&self, part: Part, bucket: &Bucket) -> Result<(), String> {
        let key = keys::part_blob(part.id, part.copy);
        bucket.download(&key, part.blob, &mut Vec::new()).await.map_err(|it| it.to_string())?;
        let (mut host, node) = (self.host.lock().unwrap(), &self.life.node);
        host.parts.insert(part.blob);
        let is_bounded =
            host.parts.iter().map(|blob| blob.bytes).sum::<u64>() <= self.max_cache_bytes;
        node.world
            .lock()
            .referee
            .demand(is_bounded, || format!("{} overfills its cache", node.name));
        Ok(())
    }

    fn cached(&self) -> io::Result<Vec<Blob>> {
        Ok(self.host.lock().unwrap().parts.iter().copied().collect())
    }

    fn evict(&self, blob: Blob) -> io::Result<()> {
        let (mut host, node) = (self.host.lock().unwrap(), &self.life.node);
        let is_spare = !host.vms.values().any(|vm| vm.is_running() && vm.parts.contains(&blob));
        node.world
            .lock()
            .referee
            .demand(is_spare, || format!("{} evicts what is in use", node.name));
        host.parts.remove(&blob);
        Ok(())
    }

    fn tails(&self, id: SandboxId, _: [u64; 2], _: u64) -> [Tail; 2] {
        let is_talkative = id.as_bytes()[2].is_multiple_of(8);
        let bytes = if is_talkative { stdout_of(id) } else { Bytes::new() };
        [Tail { offset: 0, bytes }, Tail::default()]
    }

    fn announce(&self, id: SandboxId) {
        self.host.lock().unwrap().vms.insert(id, Vm::default());
    }

    async fn run(
        &self,
        id: SandboxId,
        launch: Launch,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        self.life.step().await;
        let log = self.life.node.world.lock().referee.log_of(&self.life.node.name);
        let vanished = CancellationToken::new();
        let (resources, parts) = (launch.resources, launch.parts().map(|part| part.blob).collect());
        let vm = Vm { resources, parts, vanished: vanished.clone(), ..Vm::default() };
        assert!(vm.parts.is_subset(&self.host.lock().unwrap().parts), "a VM lacks its files");
        let configured = launch.config.values().filter(|file| file.borrow().is_some());
        assert_eq!(configured.count(), launch.terms.config.len(), "a VM lacks its configuration");
        self.host.lock().unwrap().vms.insert(id, vm);
        sleep(RESTORE).await;
        self.life.step().await;
        if self.life.node.has(Affliction::Broken) || vanished.is_cancelled() {
            return Err(RunError::Host("QEMU does not start".into()));
        }
        self.start(log, id, &launch);
        self.watch(id, stop).await
    }

    /// As with a real one, only the future that watches a VM finds out that it is over.
    fn run_time(&self, id: SandboxId) -> Option<RunTime> {
        let (began, started_at) =
            self.host.lock().unwrap().vms.get(&id).filter(|vm| !vm.is_known_over)?.start?;
        Some(RunTime { started_at, elapsed: began.elapsed() })
    }

    async fn adopt(
        &self,
        id: SandboxId,
        _: LiveFiles,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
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
