//! A user and a group for each process, where the worker is root.
//!
//! The id is a fixed number plus the process's own pid. The kernel keeps that unique among living
//! processes, so workers share no record, and a crash leaves nothing to give back.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet};

use super::Weakness;
use super::files::HandedFile;

pub(super) const KVM_DEVICE: &str = "/dev/kvm";

/// Above what `useradd` and systemd's containers hand out, and still a positive `i32`.
const FIRST_UID: u32 = 0x7000_0000;

/// Linux has no pid above 2²².
const LAST_UID: u32 = FIRST_UID + (1 << 22);

/// To change user, to hand over files, and to end what then belongs to someone else.
const NEEDED: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL);

static AVAILABLE: LazyLock<Result<(), Weakness>> = LazyLock::new(|| {
    let weakness = |cause, remedy| {
        Err(Weakness::new(format!("sandboxes run as the worker's own user: {cause}"), remedy))
    };
    let is_mapped = |map| fs::read_to_string(map).map_or(true, |map| maps_all_ids(&map));
    if !rustix::process::geteuid().is_root() {
        weakness("it is not root", "run the worker as root")
    } else if !thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(NEEDED)) {
        weakness("it lacks capabilities", "grant SETUID, SETGID, CHOWN, FOWNER and KILL")
    } else if !(is_mapped("/proc/self/uid_map") && is_mapped("/proc/self/gid_map")) {
        weakness("its user namespace has too few ids", "run the worker as the host's root")
    } else {
        Ok(())
    }
});

/// What a process adds its pid to, if users can be changed here.
pub(crate) fn first_uid() -> Option<u32> {
    AVAILABLE.is_ok().then_some(FIRST_UID)
}

/// Why a QEMU could not open the KVM `device`, although this process can.
pub(crate) fn kvm_obstacle(device: &Path) -> Option<Weakness> {
    first_uid().and_then(|_| group_for(device).err())
}

pub(super) fn state() -> Result<String, Weakness> {
    let state = format!("each QEMU and each relay is a user of its own, {FIRST_UID} plus its pid");
    AVAILABLE.clone().map(|()| state)
}

pub(super) struct User {
    private_files: Vec<RawFd>,
    kvm_group: Option<Gid>,
}

impl User {
    /// Lets anyone who holds a shared file read it, and only its owner write it. The folders
    /// around it still keep everyone else out.
    pub(super) fn prepare(handed: &[HandedFile], needs_kvm: bool) -> io::Result<Option<Self>> {
        if first_uid().is_none() {
            return Ok(None);
        }
        let mut private_files = Vec::new();
        for file in handed {
            if file.is_private {
                private_files.push(file.descriptor.as_raw_fd());
            } else if file.stat.st_mode & 0o006 != 0o004 {
                rustix::fs::fchmod(file.descriptor, 0o644.into())?;
            }
        }
        let kvm_group = if needs_kvm { group_for(Path::new(KVM_DEVICE)) } else { Ok(None) };
        let kvm_group = kvm_group.map_err(|weakness| io::Error::other(weakness.what))?;
        Ok(Some(Self { private_files, kvm_group }))
    }

    /// Runs between `fork` and `exec`, where the one thread is the whole process.
    pub(super) fn assume(&self) -> io::Result<()> {
        let id = FIRST_UID + std::process::id();
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        for &file in &self.private_files {
            // SAFETY: the caller's `Hardware` keeps these open until the child has started.
            rustix::fs::fchown(unsafe { BorrowedFd::borrow_raw(file) }, Some(uid), Some(gid))?;
        }
        thread::set_thread_groups(self.kvm_group.as_slice())?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// The group that a stranger needs in order to open `device`. QEMU before 9.0 cannot be handed it.
fn group_for(device: &Path) -> Result<Option<Gid>, Weakness> {
    let found = fs::metadata(device).ok().filter(|it| it.file_type().is_char_device());
    match found.map(|it| (it.mode(), it.gid())) {
        Some((mode, _)) if mode & 0o006 == 0o006 => Ok(None),
        Some((mode, group @ 1..)) if mode & 0o060 == 0o060 => Ok(Some(Gid::from_raw(group))),
        Some(_) => Err(Weakness::new(
            format!("only root can open {}, and QEMU does not run as root", device.display()),
            format!("run `chgrp kvm {0}; chmod g+rw {0}`", device.display()),
        )),
        None => Ok(None),
    }
}

fn maps_all_ids(map: &str) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count]
            if first <= FIRST_UID.into() && first + count > LAST_UID.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rootless_container_has_too_few_ids() {
        assert!(maps_all_ids("         0          0 4294967295\n"));
        assert!(!maps_all_ids("0 1000 1\n1 100000 65536\n"));
    }
}
