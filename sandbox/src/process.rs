//! A QEMU process: starting it, finding it again, and ending it.
//!
//! A pid proves nothing, since pids are reused. Each QEMU holds a POSIX lock on a file in its
//! folder, taken before `exec`, and the kernel says who holds that lock for exactly as long as the
//! process lives. From there on a pidfd names the process.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix::process::{self as sys, Flock, FlockType, Pid, PidfdFlags, Signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::confine::{self, Restraints, cgroup};
use crate::hardware::Hardware;

const LOCK_FILE: &str = "qemu.lock";

/// SIGKILL takes milliseconds, unless the process is stuck in the kernel.
const DEATH_DEADLINE: Duration = Duration::from_secs(30);

/// Whether a QEMU outlives this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Independent,
    DiesWithParent,
}

/// Starts every QEMU from one thread of its own. Linux sends the parent-death signal when the
/// parent *thread* ends, and a runtime's threads come and go.
pub(crate) struct Spawner {
    qemu: PathBuf,
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

impl Spawner {
    pub(crate) fn new(qemu: PathBuf) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::Builder::new().name("qemu-spawner".into());
        cgroup::sweep();
        thread.spawn(move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self { qemu, jobs })
    }

    pub(crate) async fn spawn(
        &self,
        hardware: Hardware,
        folder: &Path,
        lifetime: Lifetime,
    ) -> io::Result<Process> {
        let restraints = Restraints::prepare(&self.qemu, &hardware)?;
        let limits = restraints.limits;
        let (reply, spawned) = oneshot::channel();
        let (qemu, folder, runtime) = (self.qemu.clone(), folder.to_owned(), Handle::current());
        let job = move || {
            let _runtime = runtime.enter();
            // If nobody waits any more, dropping the process kills it.
            let _ = reply.send(Process::spawn(&qemu, hardware, restraints, &folder, lifetime));
        };
        self.jobs.send(Box::new(job)).map_err(|_| io::Error::other("the spawning thread died"))?;
        let process = spawned.await.map_err(io::Error::other)??;
        cgroup::enclose(process.pid, limits).await?;
        Ok(process)
    }
}

pub(crate) struct Process {
    pid: Pid,
    pidfd: AsyncFd<OwnedFd>,
    /// Read only after a failure. Neither end blocks, so the pipe's size bounds what is kept.
    stderr: Option<PipeReader>,
    kill_on_drop: bool,
}

impl Process {
    fn spawn(
        qemu: &Path,
        mut hardware: Hardware,
        restraints: Restraints,
        folder: &Path,
        lifetime: Lifetime,
    ) -> io::Result<Self> {
        // QEMU starts in the folder, and so is past whatever guards the way to it.
        rustix::fs::chmod(folder, Mode::RWXU)?;
        let lock = hardware.inherit(File::create(folder.join(LOCK_FILE))?);
        let inherited: Vec<_> = hardware.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let (stderr, child_stderr) = io::pipe()?;
        rustix::fs::fcntl_setfl(&stderr, OFlags::NONBLOCK)?;
        rustix::fs::fcntl_setfl(&child_stderr, OFlags::NONBLOCK)?;

        let mut command = tokio::process::Command::new(qemu);
        // The environment holds the bucket's credentials.
        command.args(&hardware.arguments).env_clear().current_dir(folder);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(child_stderr);
        let (parent, has_huge_pages) = (sys::getpid(), hardware.has_huge_pages);
        let prepare = move || {
            let _ = rustix::thread::disable_transparent_huge_pages(!has_huge_pages);
            prepare_child(&inherited, lock, &restraints, parent, lifetime)
        };
        // SAFETY: `prepare` makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };

        // Once `child` is dropped, tokio reaps it when it ends.
        let mut child = command.spawn().map_err(|cause| explain(qemu, cause))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(Errno::SRCH)?;
        let mut process = Self::open(pid).inspect_err(|_| drop(child.start_kill()))?;
        (process.stderr, process.kill_on_drop) = (Some(stderr), true);
        Ok(process)
    }

    /// The live QEMU of `folder`, if there is one.
    pub(crate) fn find(folder: &Path) -> io::Result<Option<Self>> {
        let Some(pid) = lock_holder(folder)? else { return Ok(None) };
        let process = Self::open(pid);
        // If it still holds the lock, the pid was not reused before it was opened.
        if lock_holder(folder)? == Some(pid) { process.map(Some) } else { Ok(None) }
    }

    fn open(pid: Pid) -> io::Result<Self> {
        let pidfd = sys::pidfd_open(pid, PidfdFlags::empty())?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
        let pidfd = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?;
        Ok(Self { pid, pidfd, stderr: None, kill_on_drop: false })
    }

    /// From now on, dropping this leaves QEMU running.
    pub(crate) fn detach(&mut self) {
        self.kill_on_drop = false;
    }

    /// Kills QEMU and waits until it has gone.
    pub(crate) async fn kill(&self) -> io::Result<()> {
        signal_death(self.pidfd.get_ref())?;
        tokio::time::timeout(DEATH_DEADLINE, self.pidfd.readable()).await?.map(drop)?;
        cgroup::remove(self.pid);
        Ok(())
    }

    /// What QEMU has written to its standard error, if this process started it.
    pub(crate) fn complaints(&mut self) -> String {
        let mut text = Vec::new();
        if let Some(stderr) = &mut self.stderr {
            let _ = stderr.take(u16::MAX.into()).read_to_end(&mut text);
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// User and system time of the whole VM.
    pub(crate) fn cpu_used(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        let (_, fields) = stat.rsplit_once(") ").unwrap_or_default();
        let times = fields.split(' ').skip(11).take(2);
        let ticks: u64 = times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.kill_on_drop {
            let _ = signal_death(self.pidfd.get_ref());
        }
    }
}

/// Kills the QEMU of `folder`, if there is one, and waits until it has gone.
pub(crate) async fn kill_in(folder: &Path) -> io::Result<()> {
    match Process::find(folder)? {
        Some(process) => process.kill().await,
        None => {
            // It may have ended by itself, or been dropped.
            cgroup::sweep();
            Ok(())
        }
    }
}

pub(crate) fn lives_in(folder: &Path) -> bool {
    lock_holder(folder).is_ok_and(|pid| pid.is_some())
}

fn explain(qemu: &Path, cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => io::Error::other(format!(
            "{}: {cause}\nhelp: install QEMU where every user can run it; if it needs files \
             elsewhere, list their folders in {}",
            qemu.display(),
            confine::files::FOLDERS_VARIABLE
        )),
        _ => cause,
    }
}

fn signal_death(pidfd: &OwnedFd) -> io::Result<()> {
    match sys::pidfd_send_signal(pidfd, Signal::KILL) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn lock_holder(folder: &Path) -> io::Result<Option<Pid>> {
    let file = match File::open(folder.join(LOCK_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let Some(lock) = sys::fcntl_getlk(file, &Flock::from(FlockType::WriteLock))? else {
        return Ok(None);
    };
    lock.pid.map(Some).ok_or_else(|| io::Error::other("its QEMU runs in another pid namespace"))
}

/// Runs between `fork` and `exec`.
fn prepare_child(
    inherited: &[RawFd],
    lock: RawFd,
    restraints: &Restraints,
    parent: Pid,
    lifetime: Lifetime,
) -> io::Result<()> {
    confine::leave_parent()?;
    // SAFETY: the caller's `Hardware` keeps all of these open until the child has started.
    let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
    for &fd in inherited {
        rustix::io::fcntl_setfd(borrow(fd), FdFlags::empty())?;
    }
    rustix::fs::fcntl_lock(borrow(lock), FlockOperation::NonBlockingLockExclusive)?;
    restraints.apply()?;
    // Only now, since a change of user clears it.
    if lifetime == Lifetime::DiesWithParent {
        sys::set_parent_process_death_signal(Some(Signal::KILL))?;
    }
    // A parent that died before the lines above sent no signal, and its successor saw no lock.
    if sys::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
}
