//! Sandboxes that outlive whoever started them.

use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{env, fs};

use holdfast_sandbox::{Command, Config, Ending, Hypervisor, RunError};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::host::{Host, busybox, config, new_id, shell, stdout, success, until};

/// Set in a copy of this program that plays the daemon.
const DAEMON_DIR: &str = "SANDBOX_TEST_DAEMON_DIR";

/// Runs the calling test again in another process, where [`play_daemon`] takes over.
fn spawn_daemon(host: &Host) -> Child {
    let mut daemon = std::process::Command::new(env::current_exe().unwrap());
    daemon.args(["--exact", std::thread::current().name().unwrap()]);
    daemon.env(DAEMON_DIR, &host.config.dir).stdout(Stdio::null()).spawn().unwrap()
}

async fn play_daemon(die_with_parent: bool, command: Command) {
    let Some(dir) = env::var_os(DAEMON_DIR) else { return };
    let hypervisor =
        Hypervisor::open(Config { die_with_parent, ..config(Path::new(&dir)) }).unwrap();
    let _ = hypervisor.run("task", &busybox(), command, CancellationToken::new()).await;
    std::process::exit(0);
}

fn kill(mut daemon: Child) {
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

#[tokio::test]
async fn killing_the_daemon_again_and_again_loses_and_repeats_nothing() {
    let script = "hostname; for i in $(seq 40); do seq 20000; sleep 0.05; done; hostname; exit 5";
    play_daemon(false, shell(script)).await;
    let host = Host::new(|_| ());
    let folder = host.folder("task");
    let received = || folder.join("stdout").metadata().map_or(0, |file| file.len());

    let moments: [&dyn Fn() -> bool; 6] = [
        &|| folder.exists(),
        &|| host.qemu("task").is_some(),
        &|| folder.join("start.json").exists(),
        &|| received() > 0,
        &|| received() > 1 << 20,
        &|| received() > 3 << 20,
    ];
    let mut first_lines = Vec::new();
    for moment in moments {
        let daemon = spawn_daemon(&host);
        until(moment).await;
        kill(daemon);
        let so_far = fs::read_to_string(folder.join("stdout")).unwrap_or_default();
        first_lines.extend(so_far.lines().next().map(String::from));
    }

    let exit = host.adopt("task").await.unwrap();
    let name = &first_lines[0];
    let numbers: String = (1..=20000).map(|n| format!("{n}\n")).collect();
    assert_eq!(exit.ending, Ending::Exited(5));
    assert!(stdout(&exit) == format!("{name}\n{}{name}\n", numbers.repeat(40)));
    assert_eq!(host.qemu("task"), None);
}

#[tokio::test]
async fn a_vm_can_be_made_to_die_with_its_daemon() {
    play_daemon(true, shell("echo up; sleep 1000")).await;
    let host = Host::new(|_| ());
    let daemon = spawn_daemon(&host);
    host.first_output("task").await;
    kill(daemon);

    until(|| host.qemu("task").is_none()).await;
    assert!(matches!(host.adopt("task").await, Err(RunError::Lost(_))));
}

#[tokio::test]
async fn the_original_deadline_holds_while_nobody_watches() {
    let (host, timeout) = (Host::shared(), Duration::from_secs(4));
    let quick = host.abandon(Command { timeout, ..shell("echo a; sleep 1; seq 99999") }).await;
    let slow = host.abandon(Command { timeout, ..shell("echo a; sleep 5; echo late") }).await;
    // Both deadlines pass by the guests' own kind of clock.
    host.run(shell("sleep 6")).await;

    let (quick, slow) = (host.adopt(&quick).await.unwrap(), host.adopt(&slow).await.unwrap());
    assert_eq!(success(&quick).lines().count(), 100_000);
    assert!(quick.duration < timeout);
    assert_eq!((&slow.ending, &*stdout(&slow)), (&Ending::TimedOut, "a\n"));
}

#[tokio::test]
async fn a_crash_that_nobody_saw_is_still_a_crash() {
    let host = Host::shared();
    let id = host.abandon(shell("echo up; sleep 0.5; echo c > /proc/sysrq-trigger")).await;
    host.run(shell("sleep 1")).await;
    assert!(matches!(host.adopt(&id).await.unwrap().ending, Ending::GuestCrashed(_)));
}

#[tokio::test]
async fn an_announced_sandbox_has_not_started_and_an_unknown_one_is_lost() {
    let (host, [left, run]) = (Host::shared(), [new_id(), new_id()]);
    assert!(matches!(host.adopt(&left).await, Err(RunError::Lost(_))));

    host.hypervisor.announce(&left).unwrap();
    assert!(matches!(host.adopt(&left).await, Err(RunError::Host(_))));

    host.hypervisor.announce(&run).unwrap();
    let exit = host.run_as(&run, &busybox(), shell("exit 7")).await.unwrap();
    assert_eq!(exit.ending, Ending::Exited(7));
}

#[tokio::test]
async fn a_result_stays_until_it_is_released() {
    let (host, id) = (Host::shared(), new_id());
    let exit = host.run_as(&id, &busybox(), shell("hostname")).await.unwrap();
    assert_eq!(host.adopt(&id).await.unwrap(), exit);
    assert_eq!(host.run_as(&id, &busybox(), shell("false")).await.unwrap(), exit);
    assert!(host.hypervisor.sandboxes().unwrap().contains(&id));

    for _twice in 0..2 {
        host.hypervisor.release(&id).await.unwrap();
    }
    assert!(!host.hypervisor.sandboxes().unwrap().contains(&id) && !exit.stdout.path.exists());
    assert!(host.hypervisor.release("..").await.is_err());
}

#[tokio::test]
async fn a_running_qemu_is_confined_and_a_release_ends_it() {
    let host = Host::shared();
    let id = host.abandon(shell("echo up; sleep 1000")).await;
    let pid = host.qemu(&id).unwrap();
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    assert!(read("status").contains("Seccomp:\t2"));
    assert_eq!(read("environ"), "");
    assert_eq!(rustix::process::getsid(Some(pid)).unwrap(), pid);

    host.hypervisor.release(&id).await.unwrap();
    assert!(!read("cmdline").contains("qemu"));
}

#[tokio::test]
async fn a_sandbox_from_before_a_reboot_is_lost() {
    let host = Host::shared();
    let id = host.abandon(shell("echo up; sleep 1000")).await;
    // A reboot ends QEMU, changes the boot id, and may forget the latest files.
    host.signal(&id, Signal::KILL);
    fs::write(host.folder(&id).join("origin.json"), r#"{"version":1,"boot_id":"old"}"#).unwrap();
    fs::remove_file(host.folder(&id).join("start.json")).unwrap();
    assert_eq!(host.adopt(&id).await, Err(RunError::Lost("the host rebooted".into())));
}
