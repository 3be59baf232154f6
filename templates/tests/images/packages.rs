//! Roots made of the distribution's packages.

use std::fs;
use std::process::Command;

use holdfast_templates::{Arch, Result, Source, build_image};

use crate::packed::{FOREIGN, Packed, assert_bad_input, run};

fn build(from: &str, arch: Arch) -> Result<Packed> {
    Packed::by(|out| build_image(&Source::parse(from)?, arch, out))
}

#[test]
fn debian_python_has_a_shell_and_compiles_nothing_when_it_starts() {
    let image = build("debian:python3", Arch::HOST).unwrap();
    let root = image.extract();
    assert!(fs::symlink_metadata(root.join("bin/sh")).is_ok());
    assert!(!root.join("etc/hostname").exists() && !root.join("etc/resolv.conf").exists());

    // The root's own loader stands in for chroot, which needs privilege.
    let (triplet, loader) = match Arch::HOST {
        Arch::Amd64 => ("x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
        Arch::Arm64 => ("aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
    };
    let libraries = ["lib", "usr/lib"].map(|lib| root.join(lib).join(triplet));
    let trace = run(Command::new(libraries[0].join(loader))
        .env("LD_LIBRARY_PATH", std::env::join_paths(&libraries).unwrap())
        .env("PYTHONHOME", root.join("usr"))
        .arg(root.join("usr/bin/python3"))
        .args(["-v", "-S", "-B", "-c", "import hashlib, json, random, typing"]));
    let loaded: Vec<_> = trace.lines().filter(|line| line.contains("code object from")).collect();
    assert!(loaded.len() > 10 && loaded.iter().all(|line| line.ends_with(".pyc'")), "{trace}");
}

#[test]
fn python_for_the_other_architecture_is_compiled_too() {
    let image = build("debian:python3", FOREIGN).unwrap();
    let root = image.extract();
    let python = fs::canonicalize(root.join("usr/bin/python3")).unwrap();
    let elf_machine = if FOREIGN == Arch::Arm64 { 183 } else { 62 };
    assert_eq!(fs::read(&python).unwrap()[18], elf_machine);

    let library = root.join("usr/lib").join(python.file_name().unwrap());
    assert!(fs::read_dir(library.join("json/__pycache__")).unwrap().count() > 0);
}

#[test]
fn an_unknown_package_is_bad_input() {
    for arch in [Arch::HOST, FOREIGN] {
        let cause = format!("no package python3-holdfast-typo for {arch}");
        assert_bad_input(build("debian:python3-holdfast-typo", arch), &cause);
    }
}
