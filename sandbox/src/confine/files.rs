//! Which files QEMU can open: its own installation, and those it was handed. Landlock enforces
//! that with or without root, and also keeps QEMU out of other processes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{env, fs, io};

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{FileType, OFlags, Stat};

use super::Weakness;
use super::user::KVM_DEVICE;

/// An older kernel enforces as much of this as it knows.
const WANTED: ABI = ABI::V9;

/// Where libraries and firmware are. A path that does not exist is passed over.
const SYSTEM: [&str; 13] = [
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/lib",
    "/usr/share",
    "/nix/store",
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/sys/kernel/mm/transparent_hugepage",
];

/// The same beside a QEMU that is installed elsewhere, as `PREFIX/bin/qemu-system-x86_64`.
const UNDER_PREFIX: [&str; 4] = ["lib", "lib64", "libexec", "share/qemu"];

/// Lists more folders that QEMU may read and write, for one that is wrapped or unusually installed.
pub(crate) const FOLDERS_VARIABLE: &str = "HOLDFAST_QEMU_FOLDERS";

/// A file that QEMU opens again as `/proc/self/fd/N`, which checks every permission anew.
pub(super) struct HandedFile<'a> {
    pub(super) descriptor: BorrowedFd<'a>,
    pub(super) stat: Stat,
    /// Open for writing, and so this sandbox's alone.
    pub(super) is_private: bool,
}

impl<'a> HandedFile<'a> {
    /// Leaves out sockets, and memfds, which nothing guards but their seals.
    pub(super) fn among(descriptors: &'a [OwnedFd]) -> io::Result<Vec<Self>> {
        let mut files = Vec::new();
        for descriptor in descriptors.iter().map(AsFd::as_fd) {
            let stat = rustix::fs::fstat(descriptor)?;
            let name = fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd()))?;
            let is_memfd = name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
            if FileType::from_raw_mode(stat.st_mode).is_file() && !is_memfd {
                let access = rustix::fs::fcntl_getfl(descriptor)? & OFlags::RWMODE;
                files.push(Self { descriptor, stat, is_private: access != OFlags::RDONLY });
            }
        }
        Ok(files)
    }
}

pub(super) struct FileRules(OwnedFd);

impl FileRules {
    /// Returns `None` if this kernel has no Landlock.
    pub(super) fn prepare(
        qemu: &Path,
        handed: &[HandedFile],
        needs_kvm: bool,
    ) -> io::Result<Option<Self>> {
        let rules = allow(&qemu.canonicalize()?, handed, needs_kvm).map_err(io::Error::other)?;
        Ok(Option::from(rules).map(Self))
    }

    /// Runs between `fork` and `exec`, where the crate's own call might allocate.
    pub(super) fn enforce(&self) -> io::Result<()> {
        // SAFETY: the call takes only numbers.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub(super) fn state() -> Result<String, Weakness> {
    match deny_everything().ok().and_then(Option::<OwnedFd>::from) {
        Some(_) => {
            let extra =
                env::var(FOLDERS_VARIABLE).map(|it| format!(", and {it}")).unwrap_or_default();
            Ok(format!("Landlock lets QEMU open only its installation and its VM's files{extra}"))
        }
        None => Err(Weakness::new(
            "there is no Landlock, so QEMU can open whatever its user can",
            "use Linux 5.13 or newer, with `landlock` in /sys/kernel/security/lsm",
        )),
    }
}

fn deny_everything() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .handle_access(AccessNet::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?
        .create()
}

fn allow(qemu: &Path, handed: &[HandedFile], kvm: bool) -> Result<RulesetCreated, RulesetError> {
    let prefix = qemu.ancestors().nth(2).unwrap_or(Path::new("/"));
    let installed = UNDER_PREFIX.map(|folder| prefix.join(folder));
    let readable = SYSTEM.map(Path::new).into_iter().chain(installed.iter().map(AsRef::as_ref));
    let devices = ["/dev/null"].into_iter().chain(kvm.then_some(KVM_DEVICE));
    let read_write = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    let extra = env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
    deny_everything()?
        .add_rules(path_beneath_rules(env::split_paths(&extra), AccessFs::from_all(WANTED)))?
        .add_rules(path_beneath_rules(readable.chain([qemu]), AccessFs::from_read(WANTED)))?
        .add_rules(path_beneath_rules(devices, read_write | AccessFs::IoctlDev))?
        .add_rules(handed.iter().map(|file| {
            let access = if file.is_private { read_write } else { AccessFs::ReadFile.into() };
            Ok(PathBeneath::new(file.descriptor, access))
        }))
}
