//! Commands that use up whatever they can, and a host that runs out itself.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use holdfast_sandbox::{Command, Ending, Exit, MAX_OUTPUT_BYTES, Machine, RunError};
use tokio_util::sync::CancellationToken;

use crate::host::{Host, busybox, collected, collecting, new_id, shell, stdout, until};

/// Leaves a file to collect, and then runs `line`.
fn after_a_note(line: &str) -> Command {
    collecting(&["note"], &format!("echo kept > note; {line}"))
}

/// Only a living agent hands back files.
#[track_caller]
fn assert_note_came_back(exit: &Exit) {
    assert_eq!(collected(exit), [("note".into(), b"kept\n".into())].into(), "{exit:?}");
}

#[tokio::test]
async fn the_agent_outlives_a_fork_bomb() {
    let line = "set +e; mkfifo never; bomb() { bomb | bomb & read x < never; }; bomb";
    let command = Command { timeout: Duration::from_secs(10), ..after_a_note(line) };
    let host = Host::shared();
    let exit = host.run(command).await;
    assert!(matches!(exit.ending, Ending::TimedOut | Ending::OutOfMemory), "{exit:?}");
    assert_note_came_back(&exit);
}

#[tokio::test]
async fn a_memory_hog_runs_out_of_memory() {
    let host = Host::shared();
    let exit = host.run(after_a_note("tail /dev/zero")).await;
    assert_eq!(exit.ending, Ending::OutOfMemory);
    assert_note_came_back(&exit);
}

#[tokio::test]
async fn a_disk_filler_fails_at_the_size_of_its_disk() {
    let (host, machine) = (Host::shared(), Machine { disk_mib: 200, ..busybox() });
    let line = "dd if=/dev/zero of=fill bs=1M 2>&1 || du -m fill; exit 1";
    let exit = host.run_on(&machine, after_a_note(line)).await.unwrap();
    let output = stdout(&exit);
    let mib: u32 = output.lines().last().unwrap().trim_end_matches("\tfill").parse().unwrap();
    assert!(output.contains("No space left") && (180..200).contains(&mib), "{output}");
    assert_eq!(exit.ending, Ending::Exited(1));
    assert_note_came_back(&exit);
}

#[tokio::test]
async fn endless_output_is_cut_and_holds_up_neither_a_stop_nor_a_time_out() {
    let (host, machine, id, stop) = (Host::shared(), busybox(), new_id(), CancellationToken::new());
    let (output, errors) = host.hypervisor.output_paths(&id).unwrap();
    // A full file does not show that the command has written more, so it says when it has.
    let line = "dd if=/dev/zero bs=1M count=65 2>/dev/null; echo past >&2; cat /dev/zero";
    let running = host.hypervisor.run(&id, &machine, after_a_note(line), stop.clone());
    let (exit, ()) = tokio::join!(running, async {
        until(|| errors.metadata().is_ok_and(|file| file.len() > 0)).await;
        stop.cancel();
    });
    let exit = exit.unwrap();
    assert_eq!((exit.ending, exit.stdout.truncated, exit.files), (Ending::Stopped, true, None));
    assert_eq!(output.metadata().unwrap().len(), MAX_OUTPUT_BYTES);

    let exit = host.run(Command { timeout: Duration::from_secs(3), ..after_a_note("yes") }).await;
    assert_eq!(exit.ending, Ending::TimedOut);
    assert_note_came_back(&exit);
}

#[tokio::test]
async fn a_crash_says_that_it_cost_the_files() {
    let host = Host::shared();
    let exit = host.run(after_a_note("echo c > /proc/sysrq-trigger")).await;
    assert!(matches!(exit.ending, Ending::GuestCrashed(_)) && exit.files.is_none(), "{exit:?}");
    assert!(exit.files_trouble.unwrap().contains("went down"));
}

#[tokio::test]
async fn a_write_to_a_read_only_disk_is_the_commands_own_failure() {
    let host = Host::shared();
    let line = "for disk in $(grep -l 1 /sys/block/vd*/ro | cut -d/ -f4); do \
                blockdev --setrw /dev/$disk; echo x | dd of=/dev/$disk conv=fsync || echo refused; done";
    assert_eq!(stdout(&host.run(shell(line)).await), "refused\nrefused\n");
}

#[tokio::test]
async fn a_host_that_cannot_write_is_not_the_commands_fault() {
    let host = Host::shared();
    let id = host.abandon(shell("echo up; while :; do date > file; sync; done")).await;
    // QEMU's writes now fail, as they would on a full disk.
    let pid = host.qemu(&id).unwrap();
    let owner = std::fs::metadata(format!("/proc/{pid}")).unwrap();
    let mut limit = std::process::Command::new("prlimit");
    limit.args(["--fsize=0", &format!("--pid={pid}")]).uid(owner.uid()).gid(owner.gid());
    assert!(limit.status().unwrap().success());
    let result = host.adopt(&id).await;
    assert!(
        matches!(&result, Err(RunError::Lost(text)) if text.contains("make room")),
        "{result:?}"
    );
}
