//! The two programs that a host needs: QEMU and the guest agent.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::Arch;

const AGENT: &str = "holdfast-guest";

const INSTALL_AGENT: &str = "it is installed together with `holdfast`; keep both in one folder";

/// Why this host cannot run sandboxes at all.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// QEMU is not installed.
    #[error(
        "`{}` is not on PATH\nhelp: install it; on Debian or Ubuntu, `apt-get install {}`",
        .0.qemu(),
        .0.qemu_package()
    )]
    NoQemu(Arch),
    /// QEMU is broken or too old.
    #[error("{path}: {cause}\nhelp: use QEMU {}.{} or newer", .arch.oldest_qemu().0, .arch.oldest_qemu().1)]
    UnusableQemu {
        /// The guests that it is for.
        arch: Arch,
        /// The program that was found.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The guest agent is not installed.
    #[error("`{AGENT}` is neither beside this program nor on PATH\nhelp: {INSTALL_AGENT}")]
    NoAgent,
    /// The guest agent cannot be put into a VM.
    #[error("cannot use the guest agent {path}: {cause}\nhelp: {INSTALL_AGENT}")]
    UnusableAgent {
        /// The program that was given.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The folder for sandboxes cannot be prepared.
    #[error("cannot keep sandboxes in {path}: {cause}\nhelp: choose a folder that you can write")]
    Folder {
        /// The folder that was given.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

/// An installed QEMU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Qemu {
    /// The guests that it runs.
    pub arch: Arch,
    /// The program.
    pub path: PathBuf,
    /// Its release and build, such as `7.2.22 (Debian 1:7.2+dfsg-7)`.
    pub version: String,
}

impl Qemu {
    /// Finds the QEMU for `arch` on `PATH`, and checks that it runs and is new enough.
    pub fn find(arch: Arch) -> Result<Self, SetupError> {
        let path = which::which(arch.qemu()).map_err(|_| SetupError::NoQemu(arch))?;
        let banner = Command::new(&path).arg("--version").output();
        let version = banner
            .map_err(|error| error.to_string())
            .and_then(|banner| supported_version(arch, &String::from_utf8_lossy(&banner.stdout)));
        match version {
            Ok(version) => Ok(Self { arch, path, version }),
            Err(cause) => Err(SetupError::UnusableQemu { arch, path, cause }),
        }
    }
}

/// Finds the guest agent beside the current program, or else on `PATH`.
pub fn find_agent() -> Result<PathBuf, SetupError> {
    let beside = std::env::current_exe().map(|program| program.with_file_name(AGENT));
    let beside = beside.ok().filter(|path| path.is_file());
    beside.or_else(|| which::which(AGENT).ok()).ok_or(SetupError::NoAgent)
}

fn supported_version(arch: Arch, banner: &str) -> Result<String, String> {
    let first_line = banner.lines().next().unwrap_or_default();
    let (_, version) = first_line.split_once("version ").unwrap_or_default();
    let mut numbers = version.split(['.', ' ']).map_while(|number| number.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(release) if release >= arch.oldest_qemu() => Ok(version.to_owned()),
        Some(_) => Err(format!("version {version} is too old")),
        None => Err("`--version` prints no version".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let check = |arch, version| {
            supported_version(arch, &format!("QEMU emulator version {version}\n(c)"))
        };
        assert_eq!(check(Arch::Amd64, "10.0.2 (Debian)").unwrap(), "10.0.2 (Debian)");
        assert_eq!(check(Arch::Amd64, "4.2.1").unwrap_err(), "version 4.2.1 is too old");
        assert!(check(Arch::Amd64, "5.2.0").is_ok() && check(Arch::Arm64, "5.2.0").is_err());
        assert!(supported_version(Arch::Amd64, "").unwrap_err().contains("no version"));
    }
}
