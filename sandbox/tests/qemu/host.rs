//! A hypervisor in a temporary folder, and short ways to use it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use holdfast_sandbox::{
    AccelChoice, Arch, Collect, Command, Config, Ending, Exit, Hypervisor, Machine, RunError,
};
use rustix::process::{Flock, FlockType, Pid, Signal};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

/// How long a test waits for something that should take a second.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Host {
    pub(crate) hypervisor: Hypervisor,
    pub(crate) config: Config,
    _root: TempDir,
}

impl Host {
    pub(crate) fn new(adjust: impl FnOnce(&mut Config)) -> Self {
        let root = tempfile::tempdir().unwrap();
        // Too deep for a socket's address, and full of what an option string would trip on.
        let mut config = config(&root.path().join("a, b=c ".repeat(20)));
        adjust(&mut config);
        Self { hypervisor: Hypervisor::open(config.clone()).unwrap(), config, _root: root }
    }

    /// One host for all the tests that overlap, so that they share a snapshot.
    pub(crate) fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Host>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let host = shared.upgrade().unwrap_or_else(|| Arc::new(Self::new(|_| ())));
        *shared = Arc::downgrade(&host);
        host
    }

    pub(crate) async fn run(&self, command: Command) -> Exit {
        self.run_on(&busybox(), command).await.unwrap()
    }

    pub(crate) async fn run_on(&self, on: &Machine, command: Command) -> Result<Exit, RunError> {
        self.run_as(&new_id(), on, command).await
    }

    pub(crate) async fn run_as(
        &self,
        id: &str,
        on: &Machine,
        command: Command,
    ) -> Result<Exit, RunError> {
        self.hypervisor.run(id, on, command, CancellationToken::new()).await
    }

    pub(crate) async fn adopt(&self, id: &str) -> Result<Exit, RunError> {
        self.hypervisor.adopt(id, Default::default(), CancellationToken::new()).await
    }

    /// Runs `command` until it has printed something, then drops the future.
    pub(crate) async fn abandon(&self, command: Command) -> String {
        let (id, machine) = (new_id(), busybox());
        tokio::select! {
            early = self.run_as(&id, &machine, command) => panic!("ended early: {early:?}"),
            () = self.first_output(&id) => id,
        }
    }

    pub(crate) async fn first_output(&self, id: &str) {
        let stdout = self.folder(id).join("stdout");
        until(|| stdout.metadata().is_ok_and(|file| file.len() > 0)).await;
    }

    pub(crate) fn folder(&self, id: &str) -> PathBuf {
        self.config.dir.join("sandboxes").join(id)
    }

    pub(crate) fn qemu(&self, id: &str) -> Option<Pid> {
        qemu_in(&self.folder(id))
    }

    pub(crate) fn signal(&self, id: &str, signal: Signal) {
        rustix::process::kill_process(self.qemu(id).unwrap(), signal).unwrap();
    }
}

impl Drop for Host {
    /// A failed test leaves no VM behind.
    fn drop(&mut self) {
        for id in self.hypervisor.sandboxes().unwrap_or_default() {
            let _ = self.qemu(&id).map(|pid| rustix::process::kill_process(pid, Signal::KILL));
        }
    }
}

pub(crate) fn qemu_in(folder: &Path) -> Option<Pid> {
    let lock = fs::File::open(folder.join("qemu.lock")).ok()?;
    rustix::process::fcntl_getlk(lock, &Flock::from(FlockType::WriteLock)).unwrap()?.pid
}

pub(crate) fn config(dir: &Path) -> Config {
    let (arch, agent) = match rig::arm64_guest() {
        Some(folder) => (Arch::Arm64, folder.join("holdfast-guest")),
        None => (Arch::HOST, rig::binary("holdfast-guest")),
    };
    Config {
        dir: dir.to_owned(),
        arch,
        agent,
        // No test here has a network, unless it names a relay of its own.
        relay: "/no/relay".into(),
        accel: AccelChoice::Tcg,
        accel_memo: dir.join("accel.json"),
        cold_boot: false,
        die_with_parent: false,
    }
}

pub(crate) fn busybox() -> Machine {
    let kernel = rig::kernel();
    Machine {
        boot_digest: "distribution".into(),
        digest: "busybox".into(),
        kernel: kernel.kernel,
        modules: kernel.modules,
        layers: vec![rig::busybox_image()],
        env: BTreeMap::new(),
        workdir: None,
        user: None,
        warm: None,
        cpus: 1,
        memory_mib: 128,
        disk_mib: 10 << 10,
    }
}

pub(crate) fn command(argv: &[&str]) -> Command {
    Command {
        argv: argv.iter().map(ToString::to_string).collect(),
        timeout: PATIENCE,
        ..Command::default()
    }
}

pub(crate) fn shell(line: &str) -> Command {
    command(&["sh", "-ec", line])
}

pub(crate) fn collecting(globs: &[&str], line: &str) -> Command {
    let collect = Collect::Globs(globs.iter().map(ToString::to_string).collect());
    Command { collect, ..shell(line) }
}

/// Makes a layer in `dir` of an OCI layer's tar.
pub(crate) fn pack(dir: &Path, tar: &[u8]) -> PathBuf {
    let layer = dir.join(format!("odd, \"name\"={}", blake3::hash(tar)));
    fs::write(dir.join("tar"), tar).unwrap();
    templates::pack_layer_tar(&dir.join("tar"), &layer).unwrap();
    layer
}

/// Each collected name, with its content or its link's target.
#[track_caller]
pub(crate) fn collected(exit: &Exit) -> BTreeMap<String, Vec<u8>> {
    let Some(path) = &exit.files else { panic!("no files: {exit:?}") };
    let (mut tar, mut files) = (tar::Archive::new(fs::File::open(path).unwrap()), BTreeMap::new());
    for mut entry in tar.entries().unwrap().map(Result::unwrap) {
        let mut content = entry.link_name_bytes().unwrap_or_default().into_owned();
        entry.read_to_end(&mut content).unwrap();
        assert_eq!(files.insert(entry.path().unwrap().display().to_string(), content), None);
    }
    files
}

pub(crate) fn new_id() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("task {}", NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn stdout(exit: &Exit) -> String {
    fs::read_to_string(&exit.stdout.path).unwrap()
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub(crate) fn success(exit: &Exit) -> String {
    let stderr = fs::read_to_string(&exit.stderr.path).unwrap();
    assert_eq!(exit.ending, Ending::Exited(0), "{}{stderr}", stdout(exit));
    stdout(exit)
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap();
}
