//! A kernel and a small root for real VMs, made once for all test processes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use templates::{Arch, KernelFiles, KernelSource, Source};

const BUSYBOX_HELP: &str = "tests need a static busybox\nhelp: sudo apt-get install busybox-static";

/// Raise this when the root or the way that images are packed changes.
const BUSYBOX_REVISION: u32 = 2;

/// The folder in which `scripts/bench arm64` has put a static `holdfast-guest` and `busybox` for
/// arm64. With it, the kernel and the root below are for arm64 too, whatever this machine is.
pub fn arm64_guest() -> Option<PathBuf> {
    std::env::var_os("HOLDFAST_TEST_ARM64_GUEST").map(PathBuf::from)
}

fn arch() -> Arch {
    arm64_guest().map_or(Arch::HOST, |_| Arch::Arm64)
}

/// The distribution's kernel, from the same cache as the `holdfast` command's.
pub fn kernel() -> KernelFiles {
    let cache = crate::user_cache().join("holdfast/kernels");
    templates::prepare_kernel(&KernelSource::Distribution, arch(), &cache)
        .unwrap_or_else(|error| panic!("{error}"))
}

/// A folder with nothing but a static busybox and its applets in `/bin`. Shared: do not change it.
pub fn busybox_root() -> PathBuf {
    BUSYBOX.join("root")
}

/// [`busybox_root`] as an EROFS image. Shared: do not change it.
pub fn busybox_image() -> PathBuf {
    BUSYBOX.join("image.erofs")
}

static BUSYBOX: LazyLock<PathBuf> = LazyLock::new(|| {
    let native = which::which("busybox").expect(BUSYBOX_HELP);
    let busybox = arm64_guest().map_or(native.clone(), |folder| folder.join("busybox"));
    let size = fs::metadata(&busybox).expect(BUSYBOX_HELP).len();
    let shared = crate::shared_folder("busybox");
    let entry = shared.join(format!("{BUSYBOX_REVISION}-{}-{size}", arch()));
    if !entry.exists() {
        let draft = tempfile::tempdir_in(&shared).expect("create a scratch folder");
        let root = draft.path().join("root");
        install_busybox(&busybox, &native, &root.join("bin"));
        templates::build_image(&Source::Folder(root), arch(), &draft.path().join("image.erofs"))
            .unwrap_or_else(|error| panic!("{error}"));
        // Losing a race to another process is as good as winning it.
        if let Err(error) = fs::rename(draft.path(), &entry) {
            assert!(entry.exists(), "cannot create {}: {error}", entry.display());
        }
    }
    entry
});

/// `native` is one that runs here, and has the same applets.
fn install_busybox(busybox: &Path, native: &Path, bin: &Path) {
    let is_dynamic = Command::new("ldd").arg(busybox).output().expect("run ldd").status.success();
    assert!(!is_dynamic, "{BUSYBOX_HELP}");
    fs::create_dir_all(bin).expect("create /bin");
    fs::copy(busybox, bin.join("busybox")).expect("copy busybox");
    let list = Command::new(native).arg("--list").output().expect("run busybox").stdout;
    for applet in String::from_utf8_lossy(&list).lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", bin.join(applet)).expect("link an applet");
    }
}
