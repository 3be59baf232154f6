//! Reaches a test's VMs from outside Holdfast: which exist, what their guests have written, and
//! when they may go on.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

const QEMU: &str = "qemu-system-x86_64";
const CONSOLES: &str = "consoles";
const GATES: &str = "gates";
const MARK: &str = "witness:";

/// A shell command that waits until the test opens the gate, so that no test depends on how long
/// a task takes.
pub const GATE: &str =
    "{ echo gate:waiting; read -r _; echo gate:passed; } </dev/ttyS1 >/dev/ttyS0";

/// Puts a script before the real QEMU that copies each console to a file, and feeds a second serial
/// port from a pipe. Both are named after QEMU's pid. Returns the variables that a worker needs.
pub(crate) fn install_witness(folder: &Path) -> [(&'static str, String); 2] {
    let (qemu, consoles) = (which::which(QEMU).expect("find QEMU"), folder.join(CONSOLES));
    let gates = folder.join(GATES);
    [&consoles, &gates].into_iter().try_for_each(fs::create_dir).expect("create a folder");
    // Under root, each QEMU is a user of its own.
    for (path, mode) in [(folder, 0o711), (&consoles, 0o777), (&gates, 0o777)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).expect("open a folder");
    }
    let script = format!(
        r#"#!/bin/sh
for word; do
    shift
    case $word in ringbuf,*) word="$word,logfile={}/$$,logappend=on" ;; esac
    set -- "$@" "$word"
done
gate={}/$$
mkfifo "$gate.in"
: >"$gate.out"
exec '{}' "$@" -chardev "pipe,id=gate,path=$gate" -device isa-serial,chardev=gate,index=1
"#,
        consoles.display(),
        gates.display(),
        qemu.display()
    );
    fs::write(folder.join(QEMU), script).expect("write the script");
    fs::set_permissions(folder.join(QEMU), Permissions::from_mode(0o755))
        .expect("make it executable");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").expect("PATH is set"));
    let writable = format!("{}:{}", consoles.display(), gates.display());
    [("PATH", path), ("HOLDFAST_QEMU_FOLDERS", writable)]
}

/// A shell command that leaves one word in [`Fleet::testimony`](crate::Fleet::testimony).
pub fn testify(word: &str) -> String {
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

/// The VMs whose tasks wait at the [`GATE`].
pub(crate) fn waiting(folder: &Path) -> Vec<Pid> {
    let is_waiting =
        |&vm: &Pid| count(folder, vm, "gate:waiting") > count(folder, vm, "gate:passed");
    find(folder).into_iter().filter(is_waiting).collect()
}

/// Returns when each task that was waiting has gone through.
pub(crate) fn open_gate(folder: &Path) {
    for vm in waiting(folder) {
        let passes = count(folder, vm, "gate:passed");
        let pipe = folder.join(GATES).join(format!("{vm}.in"));
        // Opened for writing alone, it would block if the VM had just ended.
        let pipe = File::options().read(true).write(true).open(pipe);
        pipe.and_then(|mut pipe| pipe.write_all(b"\n")).expect("open a gate");
        rig::wait_until("a task to pass the gate", crate::DEADLINE, || {
            count(folder, vm, "gate:passed") > passes || !find(folder).contains(&vm)
        });
    }
}

fn count(folder: &Path, vm: Pid, text: &str) -> usize {
    let console = fs::read(folder.join(CONSOLES).join(vm.to_string())).unwrap_or_default();
    String::from_utf8_lossy(&console).matches(text).count()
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
