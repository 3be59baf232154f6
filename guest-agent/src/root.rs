//! The root file system.
//!
//! ```text
//! fittings   /proc, /sys, /dev and three files in /etc, mounted over whatever is there
//! writable   ext4 on a disk of this sandbox's own   \
//! layers     the image's, as EROFS                   > overlayfs
//! floor      the usual folders, if no layer has them /
//! ```
//!
//! So the agent writes nothing to the writable layer, unless an image has something in the way.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chroot};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};

use crate::boot::mount;
use crate::disks::Disks;
use crate::failure::Doing;
use crate::protocol::Disk;

const MOUNTED_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const MOUNTED_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
const USUAL_FOLDERS: [&str; 4] = ["/etc", "/root", "/run", "/tmp"];

const OPEN_TO_ALL: u32 = 0o1777;

const LOCAL_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

/// Of a file such as `/etc/passwd`: a hundred thousand lines, and still little of a guest's RAM.
const MAX_TEXT_BYTES: u64 = 8 << 20;

/// Each spares work that grows with the disk's size. Linux before 5.13 knows only the first, and
/// needs no more.
const EXT4_OPTIONS: [&CStr; 2] =
    [c"noblock_validity,no_prefetch_block_bitmaps", c"noblock_validity"];

/// With these an overlay renames the image's folders and numbers its files as one real disk does.
const OVERLAY_OPTIONS: &str = "redirect_dir=on,xino=on";

/// Mounts that are made and belong nowhere yet, each with its place in the root to come.
pub(crate) struct Fittings(Vec<(&'static str, OwnedFd)>);

impl Fittings {
    /// Lays the floor too.
    pub(crate) fn make() -> io::Result<Self> {
        for folder in ["/layers/floor", "/fittings"] {
            mount("tmpfs", folder, MountFlags::empty(), c"mode=755")?;
        }
        for folder in ["/writable", "/machine", "/fittings/etc"] {
            fs::create_dir(folder)?;
        }
        for folder in MOUNTED_FOLDERS.iter().chain(&USUAL_FOLDERS) {
            fs::create_dir(format!("/layers/floor{folder}"))?;
        }
        fs::set_permissions("/layers/floor/tmp", Permissions::from_mode(OPEN_TO_ALL))?;

        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let mut mounts = Vec::new();
        for folder in MOUNTED_FOLDERS {
            mounts.push((folder, rustix::mount::open_tree(CWD, folder, flags)?));
        }
        for file in MOUNTED_FILES {
            let source = format!("/fittings{file}");
            File::create(format!("/layers/floor{file}"))?;
            fs::write(&source, if file == "/etc/hosts" { LOCAL_HOSTS } else { "" })?;
            mounts.push((file, rustix::mount::open_tree(CWD, source, flags)?));
        }
        Ok(Self(mounts))
    }

    fn fit(self) -> io::Result<()> {
        for folder in USUAL_FOLDERS.into_iter().filter(|folder| !Path::new(folder).is_dir()) {
            replace_with_folder(folder).doing(format_args!("create {folder}"))?;
        }
        if fs::metadata("/tmp")?.permissions().mode() & OPEN_TO_ALL != OPEN_TO_ALL {
            fs::set_permissions("/tmp", Permissions::from_mode(OPEN_TO_ALL))?;
        }
        let images_hosts = read_text("/etc/hosts");
        for (place, mount) in self.0 {
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            clear_place(place)
                .and_then(|()| Ok(rustix::mount::move_mount(mount, "", CWD, place, flags)?))
                .doing(format_args!("mount {place}"))?;
        }
        let mut hosts = File::options().append(true).open("/etc/hosts")?;
        images_hosts.lines().try_for_each(|line| hosts.write_all(format!("{line}\n").as_bytes()))
    }
}

/// The mounted root, which is the agent's own too.
pub(crate) struct Root {
    /// The writable layer by itself, to which no path leads any more.
    pub(crate) writable: File,
}

impl Root {
    pub(crate) fn mount(
        disks: &Disks,
        layer_bytes: &[u64],
        fittings: Fittings,
    ) -> io::Result<Self> {
        // Short, relative names: all of an overlay's options must fit in one page.
        std::env::set_current_dir("/layers")?;
        let mut lower = String::from("floor");
        let devices = disks.split_layers(layer_bytes).doing("tell the image's layers apart")?;
        for (number, device) in (1..).zip(devices) {
            let name = format!("{number}");
            fs::create_dir(&name)?;
            rustix::mount::mount(device, &name, "erofs", MountFlags::RDONLY, None)
                .doing(format_args!("mount the image's layer {number} as EROFS"))?;
            lower = format!("{name}:{lower}");
        }
        let (disk, flags) = (disks.path(Disk::Writable), MountFlags::NOATIME);
        let mount_disk = |options| rustix::mount::mount(disk, "/writable", "ext4", flags, options);
        mount_disk(EXT4_OPTIONS[0])
            .or_else(|_| mount_disk(EXT4_OPTIONS[1]))
            .doing("mount the writable disk as ext4")?;

        let [upper, work] = Disk::WRITABLE_FOLDERS.map(|name| format!("/writable/{name}"));
        let options = format!("lowerdir={lower},upperdir={upper},workdir={work},{OVERLAY_OPTIONS}");
        mount("overlay", "/machine", flags, &CString::new(options)?)?;
        let writable = File::open(upper)?;

        std::env::set_current_dir("/machine")?;
        rustix::mount::mount_move(".", "/").doing("make the image the root")?;
        chroot(".")?;
        std::env::set_current_dir("/")?;
        fittings.fit()?;
        Ok(Self { writable })
    }
}

/// A text file of the image's, or nothing if there is anything else at `path`, such as a pipe.
pub(crate) fn read_text(path: &str) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
        && file.metadata().is_ok_and(|found| found.is_file())
    {
        let _ = file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A folder is mounted only on a folder, and a file on anything else, even a dangling link.
fn clear_place(place: &str) -> io::Result<()> {
    let is_folder = fs::symlink_metadata(place).ok().map(|found| found.is_dir());
    match (MOUNTED_FOLDERS.contains(&place), is_folder) {
        (true, Some(true)) | (false, Some(false)) => Ok(()),
        (true, _) => replace_with_folder(place),
        (false, _) => {
            let _ = fs::remove_dir_all(place);
            File::create(place).map(drop)
        }
    }
}

fn replace_with_folder(path: &str) -> io::Result<()> {
    let _ = fs::remove_file(path);
    fs::create_dir(path)
}
