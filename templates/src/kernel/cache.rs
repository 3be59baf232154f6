//! Prepared kernels on disk. An entry is a folder that appears whole, by rename.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Kernel, KernelFiles};
use crate::error::IoContext;
use crate::{Arch, Result};

/// Raise this when an entry's content changes, such as the list of modules.
const REVISION: u32 = 2;

const KERNEL: &str = "vmlinux";
const MODULES: &str = "modules.cpio";
const RELEASE: &str = "release";

pub(super) struct Cache<'a> {
    folder: &'a Path,
    arch: Arch,
}

impl<'a> Cache<'a> {
    pub(super) fn new(folder: &'a Path, arch: Arch) -> Self {
        Self { folder, arch }
    }

    pub(super) fn get(&self, key: &str) -> Option<KernelFiles> {
        let entry = self.entry(key);
        let release = fs::read_to_string(entry.join(RELEASE)).ok()?;
        let (kernel, modules) = (entry.join(KERNEL), entry.join(MODULES));
        (kernel.is_file() && modules.is_file()).then_some(KernelFiles { kernel, modules, release })
    }

    /// Calls `prepare`, with an empty scratch folder, in at most one process at a time.
    pub(super) fn get_or_prepare(
        &self,
        key: &str,
        prepare: impl FnOnce(&Path) -> Result<Kernel>,
    ) -> Result<KernelFiles> {
        if let Some(files) = self.get(key) {
            return Ok(files);
        }
        let _lock = self.lock().writing(self.folder)?;
        if let Some(files) = self.get(key) {
            return Ok(files);
        }
        // A fixed name, so that what a killed process left is cleared by the next one.
        let scratch = self.folder.join("scratch");
        remove_if_present(&scratch).and_then(|()| fs::create_dir(&scratch)).writing(&scratch)?;
        let entry = self.entry(key);
        let files = prepare(&scratch)
            .and_then(|kernel| store(kernel, &scratch.join("entry"), &entry).writing(&entry));
        remove_if_present(&scratch).writing(&scratch)?;
        files
    }

    fn entry(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{REVISION}-{}-{key}", self.arch))
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.folder)?;
        let file = File::create(self.folder.join("lock"))?;
        file.lock()?;
        Ok(file)
    }
}

fn store(kernel: Kernel, draft: &Path, entry: &Path) -> io::Result<KernelFiles> {
    let Kernel { image, modules, release } = kernel;
    fs::create_dir(draft)?;
    for (name, bytes) in [(KERNEL, &*image), (MODULES, &*modules), (RELEASE, release.as_bytes())] {
        let mut file = File::create(draft.join(name))?;
        file.write_all(bytes)?;
        file.sync_all()?;
    }
    // A cache cleaner may have removed some of an entry's files and left the folder.
    remove_if_present(entry)?;
    fs::rename(draft, entry)?;
    Ok(KernelFiles { kernel: entry.join(KERNEL), modules: entry.join(MODULES), release })
}

fn remove_if_present(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
