//! Finds a guest kernel, and prepares it once.

mod cache;
mod image;
mod modules;
mod package;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use self::cache::Cache;
use crate::apt::{Distribution, Family};
use crate::error::IoContext;
use crate::{Arch, Error, Result};

/// The distribution's kernel is kept until the user removes it, so that a rebuild keeps its digest.
const DISTRIBUTION_KEY: &str = "distribution";

/// Where a template's kernel comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSource {
    /// This machine's distribution, through its package manager.
    Distribution,
    /// A `.deb` package, or a kernel image with its modules installed near it.
    Path(PathBuf),
}

/// A kernel that is ready for QEMU. The files are in the cache and never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFiles {
    /// Uncompressed: for amd64 an ELF that boots by PVH, and for arm64 an `Image`.
    pub kernel: PathBuf,
    /// A newc cpio of `modules/NN-name.ko`, uncompressed, to be loaded in the order of the names.
    pub modules: PathBuf,
    /// What `uname -r` prints in the guest.
    pub release: String,
}

/// The content of [`KernelFiles`].
struct Kernel {
    image: Vec<u8>,
    modules: Vec<u8>,
    release: String,
}

/// Prepares a kernel for `arch` in the folder `cache`, or finds it there. Processes may share one.
pub fn prepare_kernel(source: &KernelSource, arch: Arch, cache: &Path) -> Result<KernelFiles> {
    let cache = Cache::new(cache, arch);
    match source {
        KernelSource::Distribution => cache.get_or_prepare(DISTRIBUTION_KEY, |scratch| {
            let packages = package::download(distribution_kernel_package(arch)?, arch, scratch)?;
            Kernel::from_packages(&packages, arch, scratch)
        }),
        KernelSource::Path(path) if is_package(path).reading(path)? => {
            let packages = package::with_companions(path)?;
            let mut hasher = blake3::Hasher::new();
            for package in &packages {
                hasher.update_reader(File::open(package).reading(package)?).reading(package)?;
            }
            cache
                .get_or_prepare(&hasher.finalize().to_hex(), |scratch| {
                    Kernel::from_packages(&packages, arch, scratch)
                })
                .map_err(|error| error.within(path.display()))
        }
        KernelSource::Path(path) => {
            // Modules can change under an unchanged image, so only the result can be the key.
            let kernel = Kernel::from_image(path, arch)?;
            let hash =
                blake3::Hasher::new().update(&kernel.image).update(&kernel.modules).finalize();
            cache.get_or_prepare(&hash.to_hex(), |_| Ok(kernel))
        }
    }
}

/// The distribution's kernel, if [`prepare_kernel`] has already put it in `cache`.
pub fn cached_kernel(arch: Arch, cache: &Path) -> Option<KernelFiles> {
    Cache::new(cache, arch).get(DISTRIBUTION_KEY)
}

/// The package that [`KernelSource::Distribution`] stands for on this machine. Downloads nothing.
pub fn distribution_kernel_package(arch: Arch) -> Result<&'static str> {
    match (Distribution::of_host().map(|distribution| distribution.family), arch) {
        (Some(Family::Debian), Arch::Amd64) => Ok("linux-image-cloud-amd64"),
        (Some(Family::Debian), Arch::Arm64) => Ok("linux-image-cloud-arm64"),
        (Some(Family::Ubuntu), _) => Ok("linux-image-virtual"),
        (None, _) => Err(Error::host(
            "there is no default kernel on this machine, which runs neither Debian nor Ubuntu",
            "pass --kernel with a .deb package, or with an image such as /boot/vmlinuz-RELEASE",
        )),
    }
}

fn is_package(path: &Path) -> io::Result<bool> {
    let mut magic = Vec::new();
    File::open(path)?.take(8).read_to_end(&mut magic)?;
    Ok(magic == b"!<arch>\n")
}

impl Kernel {
    fn from_packages(packages: &[PathBuf], arch: Arch, scratch: &Path) -> Result<Self> {
        Self::from_image(&package::unpack(packages, scratch)?, arch)
    }

    fn from_image(path: &Path, arch: Arch) -> Result<Self> {
        let (image, release) = image::load(path, arch)?;
        let modules = modules::pack(&modules_folder(path, &release)?)
            .map_err(|error| error.within(format_args!("kernel {release}")))?;
        Ok(Self { image, modules, release })
    }
}

/// Looks where packages, `make modules_install` and a kernel's build tree keep modules.
fn modules_folder(image: &Path, release: &str) -> Result<PathBuf> {
    let image = fs::canonicalize(image).reading(image)?;
    let beside = image.parent().unwrap_or(&image);
    let roots = [beside, beside.parent().unwrap_or(beside)];
    let installed = roots.into_iter().flat_map(|root| {
        ["lib/modules", "usr/lib/modules"].map(|folder| root.join(folder).join(release))
    });
    let mut candidates = installed.chain([beside.to_owned()]);
    candidates.find(|folder| folder.join(modules::BUILTIN_LIST).is_file()).ok_or_else(|| {
        Error::input(
            format!("cannot find the modules of kernel {release}"),
            format!(
                "put lib/modules/{release} beside the image or one folder up; \
                 a kernel without modules needs only its modules.builtin beside it"
            ),
        )
    })
}
