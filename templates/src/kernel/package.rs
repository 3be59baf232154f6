//! Kernel packages. Debian ships an image with its modules; Ubuntu splits them over up to three.

use std::fs;
use std::path::{self, Path, PathBuf};

use crate::apt::Lists;
use crate::error::IoContext;
use crate::{Arch, Error, Result, program};

const IMAGE_PREFIX: &str = "linux-image-";

/// Downloads the packages of the kernel that the meta-package `meta` currently points at.
pub(super) fn download(meta: &str, arch: Arch, scratch: &Path) -> Result<Vec<PathBuf>> {
    let lists = Lists::of(arch)?;
    let dependencies = lists.dependencies(meta)?;
    let image = dependencies.iter().find(|name| name.starts_with(IMAGE_PREFIX));
    let image = image.ok_or_else(|| {
        Error::host(
            format!("apt knows of no kernel behind the package {meta}"),
            "run `sudo apt-get update`, or pass --kernel",
        )
    })?;
    let mut packages = vec![image.clone()];
    for companion in companions(image) {
        if lists.offers(&companion)? {
            packages.push(companion);
        }
    }
    tracing::info!("downloading the kernel {image}");
    lists.download(&packages, scratch)
}

/// `package`, and the packages of its modules that lie beside it.
pub(super) fn with_companions(package: &Path) -> Result<Vec<PathBuf>> {
    let package = path::absolute(package).reading(package)?;
    let file_name = package.file_name().unwrap_or_default().to_string_lossy();
    let (name, version) = file_name.split_once('_').unwrap_or_default();
    let beside = companions(name)
        .into_iter()
        .map(|companion| package.with_file_name(format!("{companion}_{version}")))
        .filter(|path| path.is_file());
    Ok([package.clone()].into_iter().chain(beside).collect())
}

/// The packages that may hold the rest of the kernel whose main package is `image`.
fn companions(image: &str) -> [String; 3] {
    let release = image.trim_start_matches(IMAGE_PREFIX).trim_start_matches("unsigned-");
    ["binary", "modules", "modules-extra"].map(|part| format!("linux-{part}-{release}"))
}

/// Unpacks `packages` over one another in `scratch`, and returns the kernel image.
pub(super) fn unpack(packages: &[PathBuf], scratch: &Path) -> Result<PathBuf> {
    let root = path::absolute(scratch.join("root")).writing(scratch)?;
    for package in packages {
        let package = path::absolute(package).reading(package)?;
        let mut command = program::find("dpkg-deb", "dpkg")?;
        program::try_run(command.arg("--extract").arg(package).arg(&root)).map_err(|problem| {
            Error::input(problem, "check that the package is complete and the disk is not full")
        })?;
    }
    let files = fs::read_dir(root.join("boot")).into_iter().flatten().flatten();
    let images = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"vmlinuz"));
    images.map(|file| file.path()).min().ok_or_else(|| {
        Error::input(
            "the package holds no kernel",
            "use the package with a release in its name, which the meta-package depends on",
        )
    })
}
