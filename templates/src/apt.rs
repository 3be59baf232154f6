//! The host's distribution and its package manager, used without root.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::error::IoContext;
use crate::{Arch, Error, Result, program};

const UPDATE_HELP: &str = "run `sudo apt-get update`, and check that the mirror can be reached";

/// What a host runs around an update is meant for its own lists.
const NO_HOOKS: &str = "#clear APT::Update;\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Debian,
    Ubuntu,
}

/// The Debian or Ubuntu release that a machine runs, or derives from.
#[derive(Debug, PartialEq)]
pub(crate) struct Distribution {
    pub(crate) family: Family,
    pub(crate) codename: String,
}

impl Distribution {
    pub(crate) fn of_host() -> Option<Self> {
        Self::from_os_release(&fs::read_to_string("/etc/os-release").ok()?)
    }

    fn from_os_release(text: &str) -> Option<Self> {
        let field = |name: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
            Some(value.trim_matches(['"', '\'']))
        };
        let is_like = |id: &str| {
            let ids = ["ID", "ID_LIKE"].into_iter().filter_map(field);
            ids.flat_map(str::split_whitespace).any(|word| word == id)
        };
        let (family, parent_codename) = match () {
            () if is_like("ubuntu") => (Family::Ubuntu, field("UBUNTU_CODENAME")),
            () if is_like("debian") => (Family::Debian, field("DEBIAN_CODENAME")),
            () => return None,
        };
        let codename = parent_codename.or(field("VERSION_CODENAME")).unwrap_or("sid");
        Some(Self { family, codename: codename.to_owned() })
    }
}

/// What the mirrors offer for one architecture.
pub(crate) struct Lists {
    /// None for the host's own, which are used as they are.
    fetched: Option<(Arch, TempDir)>,
}

impl Lists {
    /// Those of another architecture are fetched into scratch space, so the host's apt is unchanged.
    pub(crate) fn of(arch: Arch) -> Result<Self> {
        if arch == Arch::HOST {
            return Ok(Self { fetched: None });
        }
        let folder = tempfile::tempdir().writing(&std::env::temp_dir())?;
        let line = |source: &String| source.replacen("deb ", "deb [target=Packages] ", 1) + "\n";
        let sources: String = sources(arch)?.iter().map(line).collect();
        for (name, text) in [("sources.list", &*sources), ("apt.conf", NO_HOOKS), ("status", "")] {
            fs::write(folder.path().join(name), text).writing(folder.path())?;
        }
        for name in ["lists/partial", "cache", "sources.list.d"] {
            fs::create_dir_all(folder.path().join(name)).writing(folder.path())?;
        }
        let lists = Self { fetched: Some((arch, folder)) };
        tracing::info!("fetching the list of packages for {arch}");
        let help = format!("check that the mirror can be reached, and that it carries {arch}");
        let mut command = lists.command("apt-get")?;
        program::run(command.args(["-o", "APT::Update::Error-Mode=any", "update"]), &help)?;
        Ok(lists)
    }

    /// The packages that `package` names as its direct dependencies.
    pub(crate) fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let mut command = self.command("apt-cache")?;
        let listing = program::run(command.args(["depends", "--important", package]), UPDATE_HELP)?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// Whether some mirror offers `package`.
    pub(crate) fn offers(&self, package: &str) -> Result<bool> {
        let mut command = self.command("apt-cache")?;
        let records = program::try_run(command.args(["show", "--no-all-versions", package]));
        // apt takes a name that it does not know for a pattern, and shows whatever matches.
        let heading = format!("Package: {package}");
        Ok(records.is_ok_and(|records| records.lines().any(|line| line == heading)))
    }

    /// Downloads `packages` into the empty folder `folder`, and returns their files.
    pub(crate) fn download(&self, packages: &[String], folder: &Path) -> Result<Vec<PathBuf>> {
        let mut command = self.command("apt-get")?;
        program::run(command.arg("download").args(packages).current_dir(folder), UPDATE_HELP)?;
        let files = fs::read_dir(folder).writing(folder)?;
        files.map(|file| Ok(file.writing(folder)?.path())).collect()
    }

    fn command(&self, name: &str) -> Result<Command> {
        let mut command = program::find(name, "apt")?;
        let Some((arch, folder)) = &self.fetched else { return Ok(command) };
        command.arg("-c").arg(folder.path().join("apt.conf"));
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "sources.list.d"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "cache"),
        ] {
            command.arg("-o").arg(format!("{option}={}", folder.path().join(name).display()));
        }
        for option in ["APT::Architecture", "APT::Architectures"] {
            command.arg("-o").arg(format!("{option}={arch}"));
        }
        Ok(command)
    }
}

/// The host's mirrors of the distribution itself, as lines of a `sources.list` for `arch`.
pub(crate) fn sources(arch: Arch) -> Result<BTreeSet<String>> {
    let mut command = program::find("apt-get", "apt")?;
    let format = "$(ORIGIN)|$(REPO_URI) $(RELEASE) $(COMPONENT)";
    command.args(["indextargets", "--format", format, "Created-By: Packages"]);
    let sources = official_sources(&program::run(&mut command, UPDATE_HELP)?, Arch::HOST, arch);
    if sources.is_empty() {
        return Err(Error::host("apt has no package list from Debian or Ubuntu", UPDATE_HELP));
    }
    Ok(sources)
}

/// Leaves out third parties, and the suites whose packages are only installed on request.
fn official_sources(index_targets: &str, host: Arch, arch: Arch) -> BTreeSet<String> {
    let source = |line: &str| {
        let (origin, (mirror, rest)) =
            line.split_once('|').and_then(|(origin, it)| Some((origin, it.split_once(' ')?)))?;
        let suite = rest.split(' ').next()?;
        let is_opt_in =
            ["backports", "proposed", "experimental"].iter().any(|word| suite.contains(word));
        // Ubuntu keeps its architectures in separate archives, so the host's mirror has only one.
        let mirror = match (origin, arch) {
            ("Ubuntu", Arch::Amd64) if arch != host => "http://archive.ubuntu.com/ubuntu/",
            ("Ubuntu", Arch::Arm64) if arch != host => "http://ports.ubuntu.com/ubuntu-ports/",
            ("Debian" | "Ubuntu", _) => mirror,
            _ => return None,
        };
        (!is_opt_in).then(|| format!("deb {mirror} {rest}"))
    };
    index_targets.lines().filter_map(source).collect()
}

/// The proxy that the host's apt is configured to use for `scheme`.
pub(crate) fn proxy(scheme: &str) -> Option<String> {
    let mut command = program::find("apt-config", "apt").ok()?;
    let key = format!("Acquire::{scheme}::Proxy");
    let settings = program::try_run(command.args(["dump", "--format", "%f=%v%n", &key])).ok()?;
    let value = settings.lines().find_map(|line| line.strip_prefix(&key)?.strip_prefix('='))?;
    value.contains("://").then(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derivative_counts_as_its_parent() {
        let parse = |text| Distribution::from_os_release(text).map(|d| (d.family, d.codename));
        assert_eq!(
            parse("ID=debian\nVERSION_CODENAME=trixie"),
            Some((Family::Debian, "trixie".into()))
        );
        assert_eq!(
            parse("ID=mint\nID_LIKE=\"ubuntu debian\"\nVERSION_CODENAME=x\nUBUNTU_CODENAME=noble"),
            Some((Family::Ubuntu, "noble".into()))
        );
        assert_eq!(parse("ID=fedora"), None);
    }

    #[test]
    fn only_the_distributions_own_default_suites_are_sources() {
        let targets = "Ubuntu|http://mirror.example/ noble main\n\
                       Ubuntu|http://mirror.example/ noble main\n\
                       Ubuntu|http://mirror.example/ noble-backports main\n\
                       Vendor|http://vendor.example/ stable main\n";
        assert_eq!(
            Vec::from_iter(official_sources(targets, Arch::Amd64, Arch::Amd64)),
            ["deb http://mirror.example/ noble main"]
        );
    }

    #[test]
    fn only_ubuntu_keeps_another_architecture_elsewhere() {
        let sources = |origin, host, arch| {
            let targets = format!("{origin}|http://mirror.example/ suite main");
            String::from_iter(official_sources(&targets, host, arch))
        };
        assert!(sources("Debian", Arch::Amd64, Arch::Arm64).contains("mirror.example"));
        assert!(sources("Ubuntu", Arch::Arm64, Arch::Arm64).contains("mirror.example"));
        assert!(sources("Ubuntu", Arch::Amd64, Arch::Arm64).ends_with("/ubuntu-ports/ suite main"));
        assert!(sources("Ubuntu", Arch::Arm64, Arch::Amd64).ends_with("/ubuntu/ suite main"));
    }
}
