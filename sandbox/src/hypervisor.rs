//! The crate's front door: sandboxes by id.

mod residents;
mod servers;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio_util::sync::CancellationToken;

pub use self::residents::Stored;
pub use self::servers::{Provenance, Sign};
use crate::folder::{Folder, Progress};
use crate::launcher::Launcher;
use crate::server_snapshots::ServerSnapshots;
use crate::turns::Turns;
use crate::{
    Accel, AccelChoice, Arch, Command, Exit, LiveFiles, Machine, RunError, SetupError, host,
    lifecycle, process,
};

const SANDBOXES: &str = "sandboxes";
const RESIDENTS: &str = "residents";
const SNAPSHOTS: &str = "snapshots";
const SERVERS: &str = "servers";
const SCRATCH: &str = "scratch";

/// Whoever can reach a monitor's socket commands its QEMU.
const OWNER_ONLY: u32 = 0o700;

/// How a [`Hypervisor`] works.
#[derive(Debug, Clone)]
pub struct Config {
    /// Where sandboxes and snapshots are kept. One process at a time may use it.
    pub dir: PathBuf,
    /// What every guest is. Any but [`Arch::HOST`] is emulated, and needs a static agent.
    pub arch: Arch,
    /// The guest agent; see [`crate::find_agent`].
    pub agent: PathBuf,
    /// The program that relays a sandbox's network traffic.
    pub relay: PathBuf,
    /// Which accelerator to use.
    pub accel: AccelChoice,
    /// A file that remembers whether KVM works. Hypervisors may share it.
    pub accel_memo: PathBuf,
    /// Boots and warms every VM, instead of restoring a snapshot.
    pub cold_boot: bool,
    /// Ends every VM with this process or this hypervisor, instead of leaving it to be adopted.
    pub die_with_parent: bool,
}

/// Runs commands, each in a fresh VM. Calls for different ids run concurrently.
pub struct Hypervisor {
    sandboxes: PathBuf,
    residents: PathBuf,
    scratch: PathBuf,
    launcher: Launcher,
    servers: ServerSnapshots,
    /// Random, and stored nowhere.
    pepper: [u8; 32],
    owners: Turns,
}

impl Hypervisor {
    /// Finds QEMU, reads the agent and prepares the folder. Sandboxes already there are untouched.
    ///
    /// It raises this process's limit on open files as far as it may.
    pub fn open(config: Config) -> Result<Self, SetupError> {
        host::allow_more_open_files();
        let (dir, pepper) = prepare(&config.dir)
            .and_then(|dir| Ok((dir, host::random()?)))
            .map_err(|cause| SetupError::Folder { path: config.dir.clone(), cause })?;
        let (sandboxes, scratch) = (dir.join(SANDBOXES), dir.join(SCRATCH));
        let launcher = Launcher::new(config, dir.join(SNAPSHOTS), scratch.clone())?;
        Ok(Self {
            sandboxes,
            residents: dir.join(RESIDENTS),
            servers: ServerSnapshots::new(dir.join(SERVERS), scratch.clone()),
            pepper,
            scratch,
            launcher,
            owners: Turns::default(),
        })
    }

    /// The accelerator that sandboxes get. The first call may boot `machine` to find out.
    pub async fn accel(&self, machine: &Machine) -> Result<Accel, RunError> {
        self.launcher.accel(machine).await
    }

    /// Makes a new `id` known ahead of its [`Self::run`]. One that is unknown to [`Self::adopt`]
    /// counts as lost, since a power cut can take every trace of a command that started.
    pub fn announce(&self, id: &str) -> io::Result<()> {
        self.folder(id)?.create(&self.scratch)
    }

    /// Runs `command` in a fresh VM until it ends, or `stop` is cancelled.
    ///
    /// `id` is any file name. Repeating a call is safe: if a command may have started under that
    /// id, this is [`Self::adopt`]. Dropping the future leaves a started command running.
    pub async fn run(
        &self,
        id: &str,
        machine: &Machine,
        command: Command,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        let folder = self.folder(id).map_err(RunError::host("create a sandbox"))?;
        let _owner = self.owners.take(id).await;
        let failed = || RunError::host(format!("create {}", folder.path().display()));
        if folder.path().exists() && !folder.is_untouched() {
            match lifecycle::adopt(&folder, command.live.clone(), &stop).await {
                Err(RunError::Host(_)) => self.release(id).await.map_err(failed())?,
                result => return result,
            }
        }
        if !folder.path().exists() {
            folder.create(&self.scratch).map_err(failed())?;
        }
        // Boxed, so that the caller's own future stays small.
        Box::pin(lifecycle::run(&folder, &self.launcher, machine, command, &stop)).await
    }

    /// Takes over a sandbox that an earlier process, or a dropped future, left behind.
    ///
    /// [`RunError::Host`] means that its command never started, and may be run again. Its
    /// `live` files are sent anew, and kept up to date as before.
    pub async fn adopt(
        &self,
        id: &str,
        live: LiveFiles,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        let folder = self.folder(id).map_err(RunError::host("adopt a sandbox"))?;
        let _owner = self.owners.take(id).await;
        lifecycle::adopt(&folder, live, &stop).await
    }

    /// When a sandbox's command started, and how long ago by the host's monotonic clock. None before
    /// that, and once it is known to be over.
    pub fn run_time(&self, id: &str) -> Option<(SystemTime, Duration)> {
        match self.folder(id).and_then(|folder| folder.progress()) {
            Ok(Progress::Started(started)) => Some((started.at, started.allowance.elapsed())),
            _ => None,
        }
    }

    /// The files to which a sandbox's standard output and error are being appended, masked.
    pub fn output_paths(&self, id: &str) -> io::Result<(PathBuf, PathBuf)> {
        let outputs = self.folder(id)?.outputs();
        Ok((outputs.stdout, outputs.stderr))
    }

    /// The first things that a sandbox was not allowed to reach, each with the reason. The guest
    /// chose the names in them, and nothing is masked.
    pub fn refusals(&self, id: &str) -> io::Result<Vec<String>> {
        Ok(crate::relay::refusals(self.folder(id)?.path()))
    }

    /// The ids of all sandboxes that have not been released, in order.
    pub fn sandboxes(&self) -> io::Result<Vec<String>> {
        ids_in(&self.sandboxes)
    }

    /// Kills the sandbox's VM, if it has one, and removes its files. An unknown id is no error.
    pub async fn release(&self, id: &str) -> io::Result<()> {
        self.remove(self.folder(id)?).await
    }

    async fn remove(&self, folder: Folder) -> io::Result<()> {
        process::kill_in(folder.path()).await?;
        // One rename, so that a crash cannot leave half a record that reads as "never started".
        let doomed = self.scratch.join(host::unique_name()?);
        match fs::rename(folder.path(), &doomed) {
            Err(_) if !folder.path().exists() => Ok(()),
            renamed => {
                renamed?;
                // A concurrent `run` may have started its VM since the first look.
                process::kill_in(&doomed).await?;
                tokio::fs::remove_dir_all(doomed).await
            }
        }
    }

    fn folder(&self, id: &str) -> io::Result<Folder> {
        Folder::named(&self.sandboxes, id)
    }
}

fn ids_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(folder)? {
        ids.extend(entry?.file_name().into_string());
    }
    ids.sort();
    Ok(ids)
}

fn prepare(dir: &Path) -> io::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    fs::create_dir_all(&dir)?;
    let _ = fs::remove_dir_all(dir.join(SCRATCH));
    for name in [SANDBOXES, RESIDENTS, SNAPSHOTS, SERVERS, SCRATCH] {
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(dir.join(name))?;
    }
    Ok(dir)
}
