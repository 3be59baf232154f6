//! What holds a guest that has taken over its QEMU. Each safeguard applies wherever this host
//! allows it, and none depends on another.

pub(crate) mod cgroup;
pub(crate) mod files;
mod hierarchy;
pub(crate) mod user;

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit};
use rustix::thread::UnshareFlags;

use self::files::{FileRules, HandedFile};
use self::user::User;
use crate::Accel;
use crate::hardware::Hardware;

/// One of the things that confine QEMU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Safeguard {
    /// A word or two.
    pub name: &'static str,
    /// What it does on this host, or why it does not.
    pub state: Result<String, Weakness>,
}

/// A safeguard that is missing. Sandboxes run all the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Weakness {
    /// What is weaker, and why.
    pub what: String,
    /// How to mend it.
    pub remedy: String,
}

impl Weakness {
    fn new(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { what: what.into(), remedy: remedy.into() }
    }
}

/// What confines the sandboxes that this process starts.
pub fn confinement() -> Vec<Safeguard> {
    let seccomp = "QEMU cannot start programs or gain privileges, and has an empty environment";
    let network = OWN_NETWORK.clone().map(|()| "QEMU has an empty network namespace".into());
    vec![
        Safeguard { name: "seccomp", state: Ok(seccomp.into()) },
        Safeguard { name: "files", state: files::state() },
        Safeguard { name: "user", state: user::state() },
        Safeguard { name: "cgroup", state: cgroup::state() },
        Safeguard { name: "network", state: network },
    ]
}

/// Tried once, on a thread that then ends.
static OWN_NETWORK: LazyLock<Result<(), Weakness>> = LazyLock::new(|| {
    let trial = std::thread::Builder::new().spawn(leave_network);
    let outcome = trial.and_then(|trial| trial.join().unwrap_or(Err(io::ErrorKind::Other.into())));
    outcome.map_err(|cause| {
        Weakness::new(
            format!("a guest that took over QEMU could use the host's network: {cause}"),
            "run the worker as root, with CAP_SYS_ADMIN",
        )
    })
});

/// What a QEMU does to itself before `exec`, made ready before `fork`.
pub(crate) struct Restraints {
    own_network: bool,
    user: Option<User>,
    files: Option<FileRules>,
    /// Applied from outside, once it runs.
    pub(crate) limits: cgroup::Limits,
}

impl Restraints {
    /// Lets `qemu` at each file that `hardware` has been given so far, as that file was opened.
    pub(crate) fn prepare(qemu: &Path, hardware: &Hardware) -> io::Result<Self> {
        let handed = HandedFile::among(&hardware.descriptors)?;
        let needs_kvm = hardware.accel == Accel::Kvm;
        Ok(Self {
            own_network: OWN_NETWORK.is_ok(),
            user: User::prepare(&handed, needs_kvm)?,
            files: FileRules::prepare(qemu, &handed, needs_kvm)?,
            limits: cgroup::Limits::of_qemu(hardware, &handed),
        })
    }

    /// Runs between `fork` and `exec`.
    pub(crate) fn apply(&self) -> io::Result<()> {
        if self.own_network {
            leave_network()?;
        }
        self.user.as_ref().map_or(Ok(()), User::assume)?;
        self.files.as_ref().map_or(Ok(()), FileRules::enforce)
    }
}

/// What QEMU and a relay both do first. Runs between `fork` and `exec`.
pub(crate) fn leave_parent() -> io::Result<()> {
    // Rust opens everything close-on-exec, but the worker's own parent may have left it anything.
    // Before Linux 5.11 this fails, and such descriptors stay.
    // SAFETY: the call takes only numbers, and closes nothing yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    rustix::process::setsid()?;
    // A core dump would put a guest's secrets on the disk.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

fn leave_network() -> io::Result<()> {
    // SAFETY: the thread goes on sharing its descriptors and its memory.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}
