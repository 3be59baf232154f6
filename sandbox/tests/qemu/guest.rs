//! What a command sees.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use holdfast_sandbox::{Command, Ending, MAX_INPUT_BYTES, MAX_OUTPUT_BYTES, Machine};

use crate::host::{Host, busybox, command, shell, success};

#[tokio::test]
async fn a_guest_is_an_ordinary_machine_with_only_loopback() {
    let host = Host::shared();
    let script = r#"
        for d in null zero urandom ptmx tty; do test -c /dev/$d; done
        for d in /tmp /run /dev/shm /bin "$HOME"; do echo x > $d/file; done
        test "$(cat /etc/hostname)" = "$(hostname)"
        ping -c1 localhost > /dev/null
        ping -c1 "$HOSTNAME" > /dev/null
        ls /sys/class/net
        echo $(ls /dev/fd/)
        grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | uniq
        echo piped | cat /dev/stdin > /dev/stdout
    "#;
    assert_eq!(success(&host.run(shell(script)).await), "lo\n0 1 2 3\n0000000000000000\npiped\n");
}

#[tokio::test]
async fn clones_share_no_randomness_name_or_file() {
    let host = Host::shared();
    let script = "test ! -e /mine; touch /mine; hostname; head -c16 /dev/urandom | md5sum; \
                  cat /proc/sys/kernel/random/boot_id";
    let exits = join_all((0..6).map(|_| host.run(shell(script)))).await;
    let outputs: String = exits.iter().map(success).collect();
    assert_eq!(outputs.lines().collect::<BTreeSet<_>>().len(), 18, "{outputs}");
}

#[tokio::test]
async fn a_clone_knows_the_time() {
    let host = Host::shared();
    let exit = host.run(shell("sleep 1; date +%s")).await;
    let seen = SystemTime::UNIX_EPOCH + Duration::from_secs(success(&exit).trim().parse().unwrap());
    assert!(exit.started_at <= seen && seen <= SystemTime::now());
    assert!(exit.duration >= Duration::from_secs(1));
}

#[tokio::test]
async fn sixteen_mebibytes_of_input_come_back_exactly() {
    let host = Host::shared();
    let mut noise = vec![0; MAX_INPUT_BYTES];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    let (stdin, file) = noise.split_at(MAX_INPUT_BYTES - 1_000_001);
    let mut command = shell("cat; cat '/new folder/a,b' empty >&2");
    command.stdin = stdin.into();
    command.files = [("/new folder/a,b".into(), file.into()), ("empty".into(), Vec::new())].into();

    let exit = host.run(command).await;
    assert_eq!(exit.ending, Ending::Exited(0));
    assert!(fs::read(&exit.stdout.path).unwrap() == stdin && !exit.stdout.truncated);
    assert!(fs::read(&exit.stderr.path).unwrap() == file && !exit.stderr.truncated);
}

#[tokio::test]
async fn output_is_cut_at_the_cap_and_the_command_goes_on() {
    let host = Host::shared();
    let exit = host.run(shell("dd if=/dev/zero bs=1M count=66 2> /dev/null; echo done >&2")).await;
    assert_eq!(exit.stdout.path.metadata().unwrap().len(), MAX_OUTPUT_BYTES);
    assert_eq!((exit.stdout.truncated, exit.stderr.truncated), (true, false));
    assert_eq!(fs::read(&exit.stderr.path).unwrap(), b"done\n");
}

#[tokio::test]
async fn a_command_gets_its_machines_size_and_environment_under_its_own() {
    let env = [("A".into(), "machine".into()), ("B".into(), "machine".into())].into();
    let machine = Machine { env, cpus: 2, memory_mib: 4096, ..busybox() };
    let script = r#"echo "$A|$B|$0"; nproc; free -g | awk '/Mem/ { print ($2 >= 3) }'"#;
    let env = [("B".into(), "$A 'quoted'".into())].into();
    let command = Command { env, ..command(&["sh", "-c", script, "a, b"]) };

    let host = Host::shared();
    let exit = host.run_on(&machine, command).await.unwrap();
    assert_eq!(success(&exit), "machine|$A 'quoted'|a, b\n2\n1\n");
}

#[tokio::test]
async fn usage_covers_background_processes() {
    let host = Host::shared();
    let script = "(while :; do :; done) & dd if=/dev/zero of=/dev/null bs=20M count=1; \
                  until [ $(cut -d' ' -f14 /proc/$!/stat) -ge 50 ]; do sleep 0.1; done";
    let exit = host.run(shell(script)).await;
    assert!(exit.cpu_used >= Duration::from_millis(500), "{exit:?}");
    assert!((20 << 20..40 << 20).contains(&exit.peak_memory_bytes), "{exit:?}");
}
