//! From the initramfs to an ordinary Linux machine. All of this happens before the snapshot.

use std::ffi::CStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chroot, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_move};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit};

use crate::failure::Doing;
use crate::identity;

/// A driver shows its device within milliseconds; this allows for a badly overloaded host.
const DEVICE_DEADLINE: Duration = Duration::from_secs(20);

/// The soft limit that `select` needs, and the hard limit that systemd gives.
const OPEN_FILES: Rlimit = Rlimit { current: Some(1024), maximum: Some(524_288) };

/// The writable layer is RAM. Stopping short of all of it makes a full disk read as a full disk.
const WRITABLE_LAYER: &CStr = c"size=75%,mode=755";

/// With these an overlay can rename the image's folders, as a real disk can.
const OVERLAY: &CStr =
    c"lowerdir=/image,upperdir=/writable/files,workdir=/writable/work,redirect_dir=on";

pub(crate) fn assemble_machine() -> io::Result<()> {
    mount("devtmpfs", "/dev", MountFlags::NOSUID, c"mode=755")?;
    load_modules()?;
    enter_image()?;
    mount_usual_file_systems()?;
    create_usual_files().doing("create the usual files")?;
    raise_loopback().doing("bring up the loopback interface")?;
    rustix::process::setrlimit(Resource::Nofile, OPEN_FILES).doing("limit open files")
}

/// Retries `open` while it finds nothing: drivers create their devices in the background.
pub(crate) fn await_device<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match open() {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && start.elapsed() < DEVICE_DEADLINE =>
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

fn load_modules() -> io::Result<()> {
    let Ok(entries) = fs::read_dir("/modules") else { return Ok(()) };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        match rustix::system::finit_module(File::open(&path)?, c"", 0) {
            // NODEV comes from a driver for a CPU feature that this machine lacks.
            Ok(()) | Err(Errno::EXIST | Errno::NODEV) => {}
            Err(error) => return Err(error).doing(format_args!("load {}", path.display())),
        }
        // The initramfs is RAM that the task could use.
        fs::remove_file(&path)?;
    }
    Ok(())
}

fn enter_image() -> io::Result<()> {
    await_device(|| fs::metadata("/dev/vda")).doing("find the image's virtio disk")?;
    fs::create_dir_all("/image")?;
    rustix::mount::mount("/dev/vda", "/image", "erofs", MountFlags::RDONLY, None)
        .doing("mount the image as EROFS")?;
    mount("tmpfs", "/writable", MountFlags::empty(), WRITABLE_LAYER)?;
    fs::create_dir("/writable/files")?;
    fs::create_dir("/writable/work")?;
    mount("overlay", "/machine", MountFlags::empty(), OVERLAY)?;

    std::env::set_current_dir("/machine")?;
    mount_move(".", "/").doing("make the image the root")?;
    chroot(".")?;
    std::env::set_current_dir("/")
}

fn mount_usual_file_systems() -> io::Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", inert | MountFlags::NOEXEC, c"")?;
    mount("sysfs", "/sys", inert | MountFlags::NOEXEC, c"")?;
    mount("devtmpfs", "/dev", MountFlags::NOSUID, c"mode=755")?;
    mount("devpts", "/dev/pts", MountFlags::NOSUID, c"gid=5,mode=620,ptmxmode=666")?;
    mount("tmpfs", "/dev/shm", inert, c"mode=1777")?;
    // Few programs need these two, and a kernel may be built without them.
    let _ = mount("mqueue", "/dev/mqueue", inert, c"");
    let _ = mount("cgroup2", "/sys/fs/cgroup", inert, c"");
    Ok(())
}

/// `/tmp` and `/run` are folders of the writable root, so what the image has in them stays.
fn create_usual_files() -> io::Result<()> {
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["/dev/stdin", "/dev/stdout", "/dev/stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), name)?;
    }
    for folder in ["/etc", "/root", "/run", "/tmp"] {
        ensure_folder(folder)?;
    }
    fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    identity::create_name_files()
}

fn mount(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    ensure_folder(target)
        .and_then(|()| Ok(rustix::mount::mount(kind, target, kind, flags, options)?))
        .doing(format_args!("mount {kind} on {target}"))
}

/// Replaces whatever else the image has at `path`, such as a dangling link.
fn ensure_folder(path: &str) -> io::Result<()> {
    if Path::new(path).is_dir() {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    fs::create_dir(path)
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and `request` is one that outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
