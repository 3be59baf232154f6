//! Makes a root from the packages of the host's Debian or Ubuntu release.
//!
//! Packages are unpacked and their scripts never run, which takes seconds and no privilege. The
//! little of those scripts' work that nearly every program relies on is done here.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::folder;
use super::node::{Attributes, Kind};
use super::tree::Tree;
use crate::apt::{self, Distribution, Lists};
use crate::error::IoContext;
use crate::{Arch, Error, Result, program};

/// A shell and the everyday commands, which packages use without depending on them.
const BASE_PACKAGES: [&str; 4] = ["coreutils", "dash", "grep", "sed"];

/// A large development environment names a few hundred; the list has to fit in one argument.
const MAX_PACKAGES: usize = 1_000;
/// The longest name in Debian has about 75.
const MAX_PACKAGE_NAME_BYTES: usize = 100;

const PYTHON: &str = "usr/bin/python3";

/// What mmdebstrap leaves that describes the host or the download, not the packages.
const HOST_TRACES: [&str; 8] = [
    "etc/apt",
    "etc/hostname",
    "etc/resolv.conf",
    "dev",
    "var/cache/apt",
    "var/lib/apt",
    "var/lib/dpkg",
    "var/log",
];

const FILES: [(&str, &str); 2] = [
    (
        "etc/passwd",
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    ),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];

/// Links, each made if it is missing and its target is there. Releases differ in what is in /usr.
const LINKS: [(&str, &str); 5] = [
    ("bin", "usr/bin"),
    ("sbin", "usr/sbin"),
    ("lib", "usr/lib"),
    ("lib64", "usr/lib64"),
    ("bin/sh", "/usr/bin/dash"),
];

/// Accepts only what Debian's policy allows, so that no name can be an option or a pattern.
pub(super) fn check_names(packages: &[String]) -> Result<()> {
    let help = "name packages as apt does, with commas between them: debian:python3,git";
    if !(1..=MAX_PACKAGES).contains(&packages.len()) {
        return Err(Error::input(format!("debian: takes 1 to {MAX_PACKAGES} packages"), help));
    }
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = |name: &str| {
        (2..=MAX_PACKAGE_NAME_BYTES).contains(&name.len())
            && name.starts_with(is_plain)
            && !name.ends_with('-')
            && name.chars().all(|c| is_plain(c) || matches!(c, '+' | '-' | '.'))
    };
    match packages.iter().find(|name| !is_valid(name)) {
        Some(name) => Err(Error::input(format!("{name:?} is not a package name"), help)),
        None => Ok(()),
    }
}

/// Returns the folder that holds the files' content.
pub(super) fn install(packages: &[String], arch: Arch, tree: &mut Tree) -> Result<TempDir> {
    check_names(packages)?;
    // Not beside the image: mmdebstrap writes this path into apt's configuration unquoted.
    let scratch = tempfile::tempdir().writing(&std::env::temp_dir())?;
    let root = scratch.path().join("root");
    unpack(packages, arch, &root)?;
    if fs::symlink_metadata(root.join(PYTHON)).is_ok() {
        // Compiled Python is the same everywhere, so a Python that runs here can stand in.
        let native = if arch == Arch::HOST { root.clone() } else { scratch.path().join("native") };
        if native != root {
            unpack(&["python3".to_owned()], Arch::HOST, &native)?;
        }
        compile_python(&root, &native)?;
    }
    let traces = HOST_TRACES.map(|trace| root.join(trace));
    folder::add_root(&root, tree, &traces.each_ref().map(|trace| trace.as_path()))?;
    complete(tree).map(|()| scratch)
}

fn unpack(packages: &[String], arch: Arch, root: &Path) -> Result<()> {
    let distribution = Distribution::of_host().ok_or_else(|| {
        Error::host(
            "debian: needs a machine that runs Debian or Ubuntu",
            "build the template on one, or from an image such as docker://debian:stable",
        )
    })?;
    let mut command = program::find("mmdebstrap", "mmdebstrap")?;
    // Only chrootless works for every ordinary user, and mmdebstrap objects to it for root.
    let mode = if rustix::process::geteuid().is_root() { "root" } else { "chrootless" };
    command.args(["--variant=extract", "--mode", mode, &format!("--architectures={arch}")]);
    command.arg(format!("--include={},{}", BASE_PACKAGES.join(","), packages.join(",")));
    command.arg(&distribution.codename).arg(root).args(apt::sources(arch)?);
    for scheme in ["http", "https"] {
        command.envs(apt::proxy(scheme).map(|proxy| (format!("{scheme}_proxy"), proxy)));
    }
    tracing::info!("fetching {} from {}", packages.join(", "), distribution.codename);
    let help = "check the package names, and that the mirror can be reached";
    let Err(failure) = program::run(&mut command, help) else { return Ok(()) };
    let lists = Lists::of(arch)?;
    for package in packages {
        if !lists.offers(package)? {
            return Err(Error::input(
                format!("{} has no package {package} for {arch}", distribution.codename),
                format!(
                    "look for its name with `apt-cache search`; \
                     for Docker's image of Debian, write docker://debian:{package}"
                ),
            ));
        }
    }
    Err(failure)
}

/// Compiles the root's Python files with the interpreter and libraries of the root `native`.
fn compile_python(root: &Path, native: &Path) -> Result<()> {
    let (triplet, loader) = match Arch::HOST {
        Arch::Amd64 => ("x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
        Arch::Arm64 => ("aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
    };
    let libraries = ["usr/lib", "lib"].map(|lib| native.join(lib).join(triplet));
    let mut loaders = libraries.iter().map(|folder| folder.join(loader));
    let Some(loader) = loaders.find(|loader| loader.is_file()) else { return Ok(()) };
    let mut command = Command::new(loader);
    command.arg("--library-path").arg(format!(
        "{}:{}",
        libraries[0].display(),
        libraries[1].display()
    ));
    command.arg(native.join(PYTHON)).args(["-B", "-S", "-c", include_str!("compile.py")]).arg(root);
    command.env_clear().env("PYTHONHOME", native.join("usr")).env("PYTHONHASHSEED", "0");
    program::run(&mut command, "set TMPDIR to a folder with free space where programs may run")?;
    Ok(())
}

fn complete(tree: &mut Tree) -> Result<()> {
    for (path, mode) in [("root", 0o700), ("tmp", 0o1777), ("var/tmp", 0o1777), ("var/log", 0o755)]
    {
        tree.add_folder(Path::new(path), Attributes::root(mode))?;
    }
    for (path, text) in FILES {
        tree.add_file(
            Path::new(path),
            Attributes::root(0o644),
            text.len() as u64,
            text.as_bytes(),
        )?;
    }
    for (link, target) in LINKS.map(|(link, target)| (Path::new(link), Path::new(target))) {
        if tree.get(link).is_none() && tree.get(target).is_some() {
            tree.add(link, Kind::Symlink(target.to_owned()), Attributes::root(0o777))?;
        }
    }
    Ok(())
}
