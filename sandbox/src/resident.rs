//! The VM of a long-lived sandbox, owned by one task.
//!
//! ```text
//!  boot, restore or adopt            run
//! -----------------------> Held ------------> Serving ----> ended: it halted, or QEMU has gone
//!                           ^                    |
//!                           +--------------------+ save
//! ```
//!
//! A restored or a saved guest is paused until `run`. Each `run` and `save` breaks every line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use guest_agent::protocol::channel::Home;
use guest_agent::protocol::{Event, Request};
use qapi::qmp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use crate::checkpoint::{self, Checksum};
use crate::disks::in_background;
use crate::folder::Folder;
use crate::line::{Line, Lines, Plug};
use crate::migration::{self, Ram};
use crate::vm::{DISK_FAILED, Sign, Vm};
use crate::{Command, Key, LiveFiles, Machine, RunError, handshake, live_files, sparse};

/// QEMU refuses to go on while it clears up after a checkpoint that failed, which takes moments.
const RESUME_WITHIN: Duration = Duration::from_secs(2);

/// Between the tries of a guest that is paused because the host's disk is full.
const DISK_RETRY: Duration = Duration::from_secs(5);

/// A QEMU that writes nothing of a checkpoint for so long is stuck.
pub(crate) const MIGRATION_SILENCE: Duration = Duration::from_secs(60);

/// What makes a VM one user's.
#[derive(Clone, Default)]
pub struct Binding {
    /// The machine's name.
    pub hostname: String,
    /// Laid over the machine's environment.
    pub env: BTreeMap<String, String>,
    /// As a [`Command`]'s. They stay in the guest's memory, and so are in its checkpoints.
    pub secrets: BTreeMap<String, Vec<u8>>,
    /// As a command's.
    pub live: LiveFiles,
    /// As it was booted with.
    pub network: Vec<String>,
    /// In place of the machine's.
    pub workdir: Option<String>,
    /// In place of the machine's.
    pub user: Option<String>,
}

/// A handle on the VM. Dropping the last one leaves it running.
#[derive(Clone)]
pub struct Resident {
    wishes: mpsc::UnboundedSender<Wish>,
    end: watch::Receiver<Option<String>>,
}

enum Wish {
    Run(Box<Home>, LiveFiles, oneshot::Sender<Result<(), RunError>>),
    Save(File, Option<Key>, u64, oneshot::Sender<io::Result<Checksum>>),
    Pour(UnixStream, File, oneshot::Sender<io::Result<()>>),
    Connect(Plug),
}

impl Resident {
    pub(crate) fn own(mut vm: Vm, folder: Folder) -> Self {
        let ((wishes, heard), (ended, end)) = (mpsc::unbounded_channel(), watch::channel(None));
        vm.process.detach();
        tokio::spawn(async move {
            let owner = Owner { vm, folder, lines: None, disk_retry: None };
            ended.send_replace(Box::pin(owner.serve(heard)).await);
        });
        Self { wishes, end }
    }

    /// Lets the guest run, with the right time and fresh randomness. It may be running already.
    pub async fn run(&self, machine: &Machine, binding: Binding) -> Result<(), RunError> {
        let Binding { hostname, env, secrets, live, network, workdir, user } = binding;
        let command = Command {
            argv: vec![String::new()],
            env,
            secrets,
            network,
            workdir,
            user,
            ..Command::default()
        };
        if let Some(objection) =
            command.objection().or_else(|| live_files::objection(&live, machine))
        {
            return Err(RunError::Template(objection));
        }
        let (start, setting) = (command.start(machine), command.setting(machine));
        let identity = handshake::identity(hostname)?;
        let home = Home { identity, setting, env: start.env, secrets: start.secrets };
        let (reply, answer) = oneshot::channel();
        let _ = self.wishes.send(Wish::Run(home.into(), live, reply));
        match answer.await {
            Ok(answer) => answer,
            Err(_) => Err(RunError::Lost(self.ended().await)),
        }
    }

    /// Pauses the guest, and writes a checkpoint. It stays paused, whether or not that works.
    pub async fn save(
        &self,
        machine: &Machine,
        out: File,
        key: Option<Key>,
    ) -> io::Result<Checksum> {
        // Each page has a header, and the devices take a little.
        let max_bytes = (u64::from(machine.memory_mib) * 17 / 16 + 64) << 20;
        let (reply, answer) = oneshot::channel();
        let _ = self.wishes.send(Wish::Save(out, key, max_bytes, reply));
        answer.await.map_err(|_| io::Error::other("its VM has gone"))?
    }

    /// As [`Self::save`], with its state sent to another QEMU and its disk copied to an empty file.
    pub(crate) async fn pour(&self, qemu: UnixStream, disk: File) -> io::Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.wishes.send(Wish::Pour(qemu, disk, reply));
        answer.await.map_err(|_| io::Error::other("its VM has gone"))?
    }

    /// A new line, which breaks at once unless the guest runs.
    pub fn connect(&self) -> Line {
        let (line, plug) = Line::new();
        let _ = self.wishes.send(Wish::Connect(plug));
        line
    }

    /// Waits until the VM is over, and says why.
    pub async fn ended(&self) -> String {
        let end = self.end.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        end.unwrap_or_else(|| "its VM has gone".to_owned())
    }
}

struct Owner {
    vm: Vm,
    folder: Folder,
    /// While it is serving.
    lines: Option<Lines>,
    disk_retry: Option<Instant>,
}

impl Owner {
    /// Returns why the VM is over; or nothing, once it has no handle.
    async fn serve(mut self, mut wishes: mpsc::UnboundedReceiver<Wish>) -> Option<String> {
        loop {
            let Self { vm, lines, disk_retry, .. } = &mut self;
            let (is_running, has_room) =
                (lines.is_some() && disk_retry.is_none(), vm.link.is_flushed());
            tokio::select! {
                wish = wishes.recv() => self.grant(wish?).await,
                Some((line, order)) = async { lines.as_mut()?.next_order().await }, if has_room => {
                    // An order that is too long was refused on its way here.
                    let _ = vm.link.send(&Request::Line(line, order));
                }
                Some(()) = async { tokio::time::sleep_until((*disk_retry)?).await; Some(()) } => {
                    (self.disk_retry, self.vm.monitor.disk_failed) = (None, false);
                    let _ = self.vm.monitor.execute(qmp::cont {}).await;
                }
                sign = vm.next_or_flushed(is_running) => match sign {
                    Some(Sign::Said(Event::Line(line, news))) => {
                        self.lines.as_ref().inspect(|lines| lines.deliver(line, news));
                    }
                    Some(Sign::Said(_)) | None => {}
                    Some(Sign::DiskFailed) => {
                        tracing::warn!("a sandbox is paused: {DISK_FAILED}");
                        self.disk_retry = Some(Instant::now() + DISK_RETRY);
                    }
                    Some(Sign::Halted) => return Some("its guest crashed, rebooted or powered off".into()),
                    Some(Sign::Vanished) => return Some("its QEMU has ended".into()),
                },
            }
        }
    }

    async fn grant(&mut self, wish: Wish) {
        match wish {
            Wish::Connect(plug) => {
                if let Some(lines) = &mut self.lines {
                    lines.add(plug);
                }
            }
            Wish::Run(home, live, reply) => {
                self.lines = None;
                let ran = self.run(*home, live).await;
                self.lines = ran.is_ok().then(Lines::default);
                let _ = reply.send(ran);
            }
            Wish::Save(out, key, max_bytes, reply) => {
                (self.lines, self.disk_retry) = (None, None);
                let _ = reply.send(self.save(out, key, max_bytes).await);
            }
            Wish::Pour(qemu, disk, reply) => {
                (self.lines, self.disk_retry) = (None, None);
                let _ = reply.send(self.pour(qemu, disk).await);
            }
        }
    }

    async fn run(&mut self, home: Home, live: LiveFiles) -> Result<(), RunError> {
        let began = Instant::now();
        while let Err(error) = self.vm.monitor.execute(qmp::cont {}).await {
            if began.elapsed() > RESUME_WITHIN {
                return Err(RunError::lost("resume its VM")(error));
            }
            sleep(RESUME_WITHIN / 100).await;
        }
        self.vm.monitor.disk_failed = false;
        self.vm.link.send(&Request::Settle(home)).map_err(RunError::host("reach the guest"))?;
        handshake::send_live_files(&mut self.vm, live, 0).await
    }

    async fn save(&mut self, out: File, key: Option<Key>, max_bytes: u64) -> io::Result<Checksum> {
        let disk = File::open(self.folder.disk())?;
        self.vm.monitor.execute(qmp::stop {}).await?;
        let state = migration::send(&mut self.vm.monitor, Ram::Included).await?;
        state.set_read_timeout(Some(MIGRATION_SILENCE))?;
        let write = move || checkpoint::write(out, key.as_ref(), &disk, state.take(max_bytes));
        let checksum = in_background(write).await?;
        let completion = migration::until_complete(&mut self.vm.monitor);
        tokio::time::timeout(MIGRATION_SILENCE, completion).await?.map(|()| checksum)
    }

    async fn pour(&mut self, qemu: UnixStream, copy: File) -> io::Result<()> {
        let (disk, monitor) = (File::open(self.folder.disk())?, &mut self.vm.monitor);
        monitor.execute(qmp::stop {}).await?;
        migration::send_to(monitor, Ram::Included, qemu).await?;
        tokio::time::timeout(MIGRATION_SILENCE, migration::until_complete(monitor)).await??;
        in_background(move || sparse::copy(&disk, &copy)).await
    }
}
