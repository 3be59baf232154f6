//! The initramfs: the agent as `/init`, the libraries that it needs, and a template's modules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cpio::newc::{Builder, ModeFileType};
use rustix::fs::{MemfdFlags, memfd_create};

/// Where the libraries go. The kernel's command line tells the loader.
pub(crate) const LIBRARY_FOLDER: &str = "/lib";

/// The agent's part of every initramfs, read once so that an upgrade on disk cannot change it.
pub(crate) struct AgentArchive {
    bytes: Vec<u8>,
    pub(crate) hash: blake3::Hash,
}

impl AgentArchive {
    pub(crate) fn pack(agent: &Path) -> io::Result<Self> {
        let agent = agent.canonicalize()?;
        let mut files = libraries(&ask_loader(&agent)?)?;
        files.push(("/init".into(), agent));
        let folders: BTreeSet<_> =
            files.iter().flat_map(|(path, _)| path.ancestors().skip(1)).collect();

        let mut bytes = Vec::new();
        for folder in folders.into_iter().chain([Path::new("/dev")]) {
            entry(folder, ModeFileType::Directory).write(&mut bytes, 0).finish()?;
        }
        let console = entry(Path::new("/dev/console"), ModeFileType::Char);
        console.rdev_major(5).rdev_minor(1).write(&mut bytes, 0).finish()?;
        for (path, source) in &files {
            let content = fs::read(source)?;
            let length = u32::try_from(content.len()).map_err(io::Error::other)?;
            let mut writer = entry(path, ModeFileType::Regular).write(&mut bytes, length);
            writer.write_all(&content)?;
            writer.finish()?;
        }
        cpio::newc::trailer(&mut bytes)?;
        Ok(Self { hash: blake3::hash(&bytes), bytes })
    }

    /// A whole initramfs, in memory. The kernel unpacks archives that follow one another.
    pub(crate) fn with_modules(&self, mut modules: File) -> io::Result<File> {
        let mut initramfs = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
        initramfs.write_all(&self.bytes)?;
        io::copy(&mut modules, &mut initramfs)?;
        Ok(initramfs)
    }
}

fn entry(path: &Path, kind: ModeFileType) -> Builder {
    Builder::new(&format!(".{}", path.display())).mode(0o755).set_mode_file_type(kind)
}

/// What `ldd` does. A static agent runs instead, sees that it is not PID 1, and lists nothing.
fn ask_loader(agent: &Path) -> io::Result<String> {
    let listing =
        Command::new(agent).env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&listing.stdout).into_owned())
}

/// Each library's path in the guest and on the host. The loader itself must keep its path.
fn libraries(listing: &str) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut libraries = Vec::new();
    for line in listing.lines().map(str::trim) {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _address)| line);
        match line.split_once(" => ") {
            Some((name, "not found")) => {
                return Err(io::Error::other(format!("its library {name} is missing")));
            }
            Some((name, path)) => {
                libraries.push((Path::new(LIBRARY_FOLDER).join(name), path.into()))
            }
            None if line.starts_with('/') => libraries.push((line.into(), line.into())),
            None => {}
        }
    }
    Ok(libraries)
}
