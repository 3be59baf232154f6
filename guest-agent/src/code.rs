//! A service's own files, mounted read-only over the image.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags};

use crate::failure::Doing;
use crate::inputs::{MOUNT_POINT, Ready};

pub(crate) fn mount(disk: &Path, places: &[String], ready: &Ready) -> io::Result<()> {
    if places.is_empty() {
        return Ok(());
    }
    fs::create_dir(MOUNT_POINT)?;
    rustix::mount::mount(disk, MOUNT_POINT, "erofs", MountFlags::RDONLY, None)
        .doing("mount the service's files as EROFS")?;
    let targets = places.iter().map(|place| ready.workdir.join(place).components().collect());
    let targets: Vec<PathBuf> = targets.collect();
    // A folder that is to hold another entry must not become read-only.
    for folder in targets.iter().filter_map(|target| target.parent()) {
        ready.create_folders(folder).doing(format_args!("create `{}`", folder.display()))?;
    }
    for (number, target) in targets.iter().enumerate() {
        bind(&Path::new(MOUNT_POINT).join(number.to_string()), target)
            .doing(format_args!("put the service's files at `{}`", target.display()))?;
    }
    rustix::mount::unmount(MOUNT_POINT, UnmountFlags::DETACH)?;
    fs::remove_dir(MOUNT_POINT)
}

/// A folder that is already there keeps its other files.
fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(source)?.file_type();
    if kind.is_dir() && target.is_dir() {
        return fs::read_dir(source)?.try_for_each(|entry| {
            let name = entry?.file_name();
            bind(&source.join(&name), &target.join(&name))
        });
    }
    // Replace a link, not what it points to.
    let _ = fs::remove_file(target);
    if kind.is_symlink() {
        return symlink(fs::read_link(source)?, target);
    } else if kind.is_dir() {
        fs::create_dir(target)?;
    } else if !target.is_file() {
        File::create(target)?;
    }
    Ok(rustix::mount::mount_bind(source, target)?)
}
