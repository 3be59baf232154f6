//! Packs the modules that a sandbox needs, in load order.
//!
//! Dependencies come from the modules themselves: `modules.dep` is only written on installation.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::compression::{open_decompressed, read_at_most};
use crate::error::IoContext;
use crate::{Error, Result};

pub(super) const BUILTIN_LIST: &str = "modules.builtin";

/// The drivers that a sandbox needs, each with the option that builds it.
const REQUIRED: [(&str, &str); 7] = [
    ("virtio_mmio", "CONFIG_VIRTIO_MMIO"),
    ("virtio_blk", "CONFIG_VIRTIO_BLK"),
    ("virtio_console", "CONFIG_VIRTIO_CONSOLE"),
    ("virtio_net", "CONFIG_VIRTIO_NET"),
    ("erofs", "CONFIG_EROFS_FS"),
    ("ext4", "CONFIG_EXT4_FS"),
    ("overlay", "CONFIG_OVERLAY_FS"),
];

/// The largest of these modules is under 10 MiB, even with debug information.
const MAX_MODULE_BYTES: u64 = 64 << 20;

/// Their names in the archive have two digits; a distribution's kernel needs about fifteen.
const MAX_MODULES: usize = 100;

/// A cpio archive of what the kernel whose modules are in `folder` does not have built in.
pub(super) fn pack(folder: &Path) -> Result<Vec<u8>> {
    let list = folder.join(BUILTIN_LIST);
    let builtin = fs::read_to_string(&list).reading(&list)?;
    let mut order = LoadOrder {
        files: index(folder).reading(folder)?,
        seen: builtin.lines().filter_map(|line| module_name(Path::new(line))).collect(),
        modules: Vec::new(),
    };
    for (name, option) in REQUIRED {
        if !order.has(name) {
            return Err(Error::input(
                format!("{name} is neither built in nor among its modules"),
                format!("use a kernel built with {option}, and supply all of its modules"),
            ));
        }
        order.add(name)?;
    }
    archive(&order.modules).writing(Path::new("the archive of modules"))
}

struct LoadOrder {
    /// Modules not yet visited.
    files: BTreeMap<String, PathBuf>,
    /// Built in, or already visited.
    seen: BTreeSet<String>,
    modules: Vec<(String, Vec<u8>)>,
}

impl LoadOrder {
    fn has(&self, name: &str) -> bool {
        self.seen.contains(name) || self.files.contains_key(name)
    }

    /// Appends `name`, after all that it needs.
    fn add(&mut self, name: &str) -> Result<()> {
        let (true, Some(path)) = (self.seen.insert(name.to_owned()), self.files.remove(name))
        else {
            return Ok(());
        };
        let module = open_decompressed(&path)
            .and_then(|module| read_at_most(module, MAX_MODULE_BYTES))
            .reading(&path)?;
        for needed in names_in(&module, "depends=") {
            if !self.has(&needed) {
                return Err(Error::input(
                    format!("the module {name} needs {needed}, which is missing"),
                    "supply all of the kernel's modules",
                ));
            }
            self.add(&needed)?;
        }
        // A soft dependency names an algorithm, and the guest has no modprobe to find its driver.
        for algorithm in names_in(&module, "softdep=pre:") {
            let drivers = [format!("{algorithm}_generic"), algorithm];
            if let Some(driver) = drivers.iter().find(|driver| self.has(driver)) {
                self.add(driver)?;
            }
        }
        if self.modules.len() == MAX_MODULES {
            return Err(Error::input(
                format!("it needs more than {MAX_MODULES} modules"),
                "build virtio, EROFS, ext4 and overlayfs into the kernel",
            ));
        }
        self.modules.push((name.to_owned(), module));
        Ok(())
    }
}

/// The names in a module's `key` fields. Fields are strings, each between two NULs.
fn names_in(module: &[u8], key: &str) -> Vec<String> {
    let key = format!("\0{key}");
    let values = memmem::find_iter(module, &key)
        .filter_map(|at| module[at + key.len()..].split(|&byte| byte == 0).next())
        .filter_map(|value| str::from_utf8(value).ok());
    values
        .flat_map(|value| value.split([',', ' ']).take_while(|word| *word != "post:"))
        .filter(|word| !word.is_empty())
        .map(|word| word.replace('-', "_"))
        .collect()
}

/// Every module under `folder`, by name. Links are not followed: `build` leads to a source tree.
fn index(folder: &Path) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut paths = BTreeSet::new();
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else {
                paths.insert(entry.path());
            }
        }
    }
    Ok(paths.into_iter().filter_map(|path| Some((module_name(&path)?, path))).collect())
}

fn module_name(path: &Path) -> Option<String> {
    let (name, extension) = path.file_name()?.to_str()?.split_once('.')?;
    matches!(extension, "ko" | "ko.gz" | "ko.xz" | "ko.zst").then(|| name.replace('-', "_"))
}

fn archive(modules: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let folder = cpio::NewcBuilder::new("modules").mode(0o040_755);
    let mut archive = folder.write(Vec::new(), 0).finish()?;
    for (position, (name, module)) in modules.iter().enumerate() {
        let size = u32::try_from(module.len()).map_err(io::Error::other)?;
        let entry = cpio::NewcBuilder::new(&format!("modules/{position:02}-{name}.ko"));
        let mut writer = entry.mode(0o100_644).write(archive, size);
        writer.write_all(module)?;
        archive = writer.finish()?;
    }
    cpio::newc::trailer(archive)
}
