//! Every way in which a command can end.

use std::time::Duration;

use holdfast_sandbox::{Command, Ending, MAX_INPUT_BYTES, RunError};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use crate::host::{Host, busybox, collecting, command, new_id, shell, stdout};

#[tokio::test]
async fn the_main_process_decides() {
    let host = Host::shared();
    let unread = Command { stdin: vec![0; 1 << 20], ..shell("exec <&-; exit 3") };
    for (command, ending) in [
        (shell("sleep 1000 & exit 7"), Ending::Exited(7)),
        (shell("kill -9 $$"), Ending::Signalled(9)),
        (shell("(exit 1 &); (exit 2 &); exit 0"), Ending::Exited(0)),
        (Command { timeout: Duration::MAX, ..command(&["false"]) }, Ending::Exited(1)),
        (unread, Ending::Exited(3)),
    ] {
        assert_eq!(host.run(command).await.ending, ending);
    }
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    let host = Host::shared();
    let with_file = |path: &str| Command { files: [(path.into(), vec![1])].into(), ..shell(":") };
    for (command, reason) in [
        (command(&["pyhton"]), "`pyhton`: the image has no such command"),
        (command(&["/etc/hosts"]), "not executable"),
        (command(&["echo", "a\0b"]), "nul byte"),
        (command(&[]), "empty"),
        (command(&["echo", &"x".repeat(3 << 20)]), "limit of 2 MiB"),
        (collecting(&["out/[a"], ":"), "`out/[a` is not a valid glob"),
        (Command { workdir: Some("/bin/busybox".into()), ..shell(":") }, "working folder"),
        (Command { secrets: [("KEY".into(), vec![0])].into(), ..shell(":") }, "`KEY` holds a NUL"),
        (with_file("/bin/busybox/file"), "cannot write the file `/bin/busybox/file`"),
        (Command { stdin: vec![0; MAX_INPUT_BYTES], ..with_file("a") }, "limit of 16 MiB"),
    ] {
        let ending = host.run(command).await.ending;
        assert!(matches!(&ending, Ending::NotRunnable(text) if text.contains(reason)), "{ending}");
    }
}

#[tokio::test]
async fn a_guest_that_goes_down_has_crashed_and_is_not_lost() {
    let host = Host::shared();
    for (line, reason) in [
        ("echo c > /proc/sysrq-trigger", "Kernel panic"),
        ("reboot -f", "rebooted"),
        ("poweroff -f", "powered off"),
    ] {
        let ending = host.run(shell(line)).await.ending;
        assert!(matches!(&ending, Ending::GuestCrashed(text) if text.contains(reason)), "{ending}");
    }
}

#[tokio::test]
async fn a_time_out_keeps_the_output() {
    let (host, timeout) = (Host::shared(), Duration::from_secs(2));
    let exit = host.run(Command { timeout, ..shell("echo so far; sleep 1000") }).await;
    assert_eq!((&exit.ending, &*stdout(&exit)), (&Ending::TimedOut, "so far\n"));
    assert!(exit.duration >= timeout);
}

#[tokio::test]
async fn the_host_times_out_a_guest_that_is_frozen() {
    let (host, timeout) = (Host::shared(), Duration::from_secs(3));
    let id = host.abandon(Command { timeout, ..shell("echo up; sleep 1000") }).await;
    host.signal(&id, Signal::STOP);

    let exit = host.adopt(&id).await.unwrap();
    assert_eq!((exit.ending, exit.duration), (Ending::TimedOut, timeout));
    assert_eq!(host.qemu(&id), None);
}

#[tokio::test]
async fn a_stop_ends_a_command_before_or_after_its_start() {
    let (host, machine, stop) = (Host::shared(), busybox(), CancellationToken::new());
    for output in ["up\n", ""] {
        let id = new_id();
        let running =
            host.hypervisor.run(&id, &machine, shell("echo up; sleep 1000"), stop.clone());
        let stopping = stop.run_until_cancelled(async {
            host.first_output(&id).await;
            stop.cancel();
        });
        let exit = tokio::join!(running, stopping).0.unwrap();
        assert_eq!((&exit.ending, &*stdout(&exit)), (&Ending::Stopped, output));
    }
}

#[tokio::test]
async fn a_killed_qemu_is_a_lost_sandbox() {
    let (host, machine, id) = (Host::shared(), busybox(), new_id());
    let (result, ()) = tokio::join!(host.run_as(&id, &machine, shell("echo; sleep 1000")), async {
        host.first_output(&id).await;
        host.signal(&id, Signal::KILL);
    });
    assert!(matches!(result, Err(RunError::Lost(_))), "{result:?}");
}
