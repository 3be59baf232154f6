//! Sees a test's VMs from outside Holdfast: which exist, and what their guests have written.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

const QEMU: &str = "qemu-system-x86_64";
const CONSOLES: &str = "consoles";
const MARK: &str = "witness:";

/// Puts a script before the real QEMU that copies each console to a file. Returns the new `PATH`.
pub(crate) fn install_witness(folder: &Path) -> String {
    let (qemu, consoles) = (which::which(QEMU).expect("find QEMU"), folder.join(CONSOLES));
    fs::create_dir(&consoles).expect("create a folder");
    let script = format!(
        r#"#!/bin/sh
for word; do
    shift
    case $word in ringbuf,*) word="$word,logfile={}/$$,logappend=on" ;; esac
    set -- "$@" "$word"
done
exec '{}' "$@"
"#,
        consoles.display(),
        qemu.display()
    );
    fs::write(folder.join(QEMU), script).expect("write the script");
    fs::set_permissions(folder.join(QEMU), Permissions::from_mode(0o755))
        .expect("make it executable");
    format!("{}:{}", folder.display(), std::env::var("PATH").expect("PATH is set"))
}

/// A shell line that leaves one word in [`testimony`].
pub(crate) fn testify(word: &str) -> String {
    format!("echo {MARK}{word} >/dev/ttyS0")
}

pub(crate) fn testimony(folder: &Path) -> Vec<String> {
    let mut words = Vec::new();
    for console in fs::read_dir(folder.join(CONSOLES)).expect("list the consoles").flatten() {
        let text = String::from_utf8_lossy(&fs::read(console.path()).expect("read a console"))
            .into_owned();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        words.extend(
            whole_lines.filter_map(|line| Some(line.split_once(MARK)?.1.trim().to_owned())),
        );
    }
    words
}

/// The QEMUs that work inside the folder, and so were started by its test.
pub(crate) fn find(folder: &Path) -> Vec<Pid> {
    let ours = |process: fs::DirEntry| {
        let link = |name| fs::read_link(process.path().join(name)).ok();
        let is_ours = link("cwd")?.starts_with(folder) && link("exe")?.ends_with(QEMU);
        Pid::from_raw(process.file_name().to_str()?.parse().ok()?).filter(|_| is_ours)
    };
    fs::read_dir("/proc").expect("list processes").flatten().filter_map(ours).collect()
}

pub(crate) fn kill(folder: &Path) {
    find(folder).into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
}
