//! The initramfs: the agent as `/init`, the libraries that it needs, and a template's modules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cpio::newc::{Builder, ModeFileType};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Arch;

/// Where the libraries go. The kernel's command line tells the loader.
pub(crate) const LIBRARY_FOLDER: &str = "/lib";

/// The agent's part of every initramfs, read once so that an upgrade on disk cannot change it.
pub(crate) struct AgentArchive {
    bytes: Vec<u8>,
    pub(crate) hash: blake3::Hash,
}

impl AgentArchive {
    pub(crate) fn pack(agent: &Path, arch: Arch) -> io::Result<Self> {
        let agent = agent.canonicalize()?;
        let mut files = needs(&agent, arch)?;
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

/// The libraries of `agent`, as by [`libraries`].
fn needs(agent: &Path, arch: Arch) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let program = fs::read(agent)?;
    if Arch::of_elf(&program) != Some(arch) {
        Err(io::Error::other(format!("it is not a program for {arch}")))
    } else if arch == Arch::HOST {
        libraries(&ask_loader(agent)?)
    } else if names_a_loader(&program) == Some(false) {
        Ok(Vec::new())
    } else {
        Err(io::Error::other(format!("on this host, one for {arch} has to be linked statically")))
    }
}

/// Whether a 64-bit ELF file has a `PT_INTERP` among its program headers. None if it is cut short.
fn names_a_loader(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: [u8; 4] = 3u32.to_le_bytes();
    const HEADER_BYTES: usize = 56;
    let start = usize::from_le_bytes(*elf.get(32..)?.first_chunk()?);
    let count = usize::from(u16::from_le_bytes(*elf.get(56..)?.first_chunk()?));
    let headers = elf.get(start..)?.get(..count * HEADER_BYTES)?;
    Some(headers.chunks(HEADER_BYTES).any(|header| header.starts_with(&PT_INTERP)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_keeps_its_path_and_the_libraries_go_into_one_folder() {
        for (loader, folder) in [
            ("/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu"),
            ("/lib/ld-linux-aarch64.so.1", "/lib/aarch64-linux-gnu"),
        ] {
            let libc = format!("{folder}/libc.so.6");
            let listing =
                format!("\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => {libc} (0x2)\n\t{loader} (0x3)\n");
            assert_eq!(
                libraries(&listing).unwrap(),
                [("/lib/libc.so.6".into(), libc.into()), (loader.into(), loader.into())]
            );
        }
    }

    #[test]
    fn an_agent_is_of_its_guests_architecture_and_static_if_that_is_not_the_hosts() {
        let pack = |program: &[u8], arch| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, program).unwrap();
            AgentArchive::pack(file.path(), arch).map(drop).map_err(|error| error.to_string())
        };
        let mut program = [0; 64 + 56];
        program[..6].copy_from_slice(b"\x7fELF\x02\x01");
        program[18] = if Arch::FOREIGN == Arch::Arm64 { 183 } else { 62 };
        (program[32], program[56], program[64]) = (64, 1, 1);
        assert_eq!(pack(&program, Arch::FOREIGN), Ok(()));
        assert!(pack(&program, Arch::HOST).unwrap_err().contains("not a program for"));

        program[64] = 3;
        assert!(pack(&program, Arch::FOREIGN).unwrap_err().contains("linked statically"));
    }
}
