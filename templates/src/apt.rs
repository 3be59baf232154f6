//! The host's distribution and its package manager, used without root.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::IoContext;
use crate::{Error, Result, program};

const UPDATE_HELP: &str = "run `sudo apt-get update`, and check that the mirror can be reached";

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

/// The packages that `package` names as its direct dependencies.
pub(crate) fn dependencies(package: &str) -> Result<Vec<String>> {
    let mut command = program::find("apt-cache", "apt")?;
    let listing = program::run(command.args(["depends", "--important", package]), UPDATE_HELP)?;
    let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(names.map(str::to_owned).collect())
}

/// Whether some mirror offers `package`.
pub(crate) fn offers(package: &str) -> Result<bool> {
    let mut command = program::find("apt-cache", "apt")?;
    let records = program::try_run(command.args(["show", "--no-all-versions", package]));
    // apt takes a name that it does not know for a pattern, and shows whatever matches.
    let heading = format!("Package: {package}");
    Ok(records.is_ok_and(|records| records.lines().any(|line| line == heading)))
}

/// Downloads `packages` into the empty folder `folder`, and returns their files.
pub(crate) fn download(packages: &[String], folder: &Path) -> Result<Vec<PathBuf>> {
    let mut command = program::find("apt-get", "apt")?;
    program::run(command.arg("download").args(packages).current_dir(folder), UPDATE_HELP)?;
    let files = fs::read_dir(folder).writing(folder)?;
    files.map(|file| Ok(file.writing(folder)?.path())).collect()
}

/// The host's mirrors of the distribution itself, as lines of a `sources.list`.
pub(crate) fn sources() -> Result<BTreeSet<String>> {
    let mut command = program::find("apt-get", "apt")?;
    let format = "$(ORIGIN)|$(REPO_URI) $(RELEASE) $(COMPONENT)";
    command.args(["indextargets", "--format", format, "Created-By: Packages"]);
    let sources = official_sources(&program::run(&mut command, UPDATE_HELP)?);
    if sources.is_empty() {
        return Err(Error::host("apt has no package list from Debian or Ubuntu", UPDATE_HELP));
    }
    Ok(sources)
}

/// Leaves out third parties, and the suites whose packages are only installed on request.
fn official_sources(index_targets: &str) -> BTreeSet<String> {
    let is_opt_in = |source: &str| {
        let suite = source.split(' ').nth(1).unwrap_or_default();
        ["backports", "proposed", "experimental"].iter().any(|word| suite.contains(word))
    };
    index_targets
        .lines()
        .filter_map(|line| line.split_once('|'))
        .filter(|(origin, source)| matches!(*origin, "Debian" | "Ubuntu") && !is_opt_in(source))
        .map(|(_, source)| format!("deb {source}"))
        .collect()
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
            Vec::from_iter(official_sources(targets)),
            ["deb http://mirror.example/ noble main"]
        );
    }
}
