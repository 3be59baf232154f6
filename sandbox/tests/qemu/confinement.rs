//! What holds a running QEMU, as the kernel tells it and as QEMU itself finds it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, process, thread};

use holdfast_sandbox::{Hypervisor, Machine, confinement};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::host::{Host, PATIENCE, busybox, new_id, shell, success, until};

const SLEEPER: &str = "echo up; sleep 1000";

/// Set in a copy of this program that runs as an ordinary user: where its files are.
const USERS_DIR: &str = "SANDBOX_TEST_USERS_DIR";
const NOBODY: u32 = 65_534;

pub(crate) fn holds(name: &str) -> bool {
    confinement().iter().find(|safeguard| safeguard.name == name).unwrap().state.is_ok()
}

/// Like [`holds`], but says that the test is skipped if not.
fn needs(name: &str) -> bool {
    let safeguard = confinement().into_iter().find(|safeguard| safeguard.name == name).unwrap();
    safeguard.state.map_err(|weakness| rig::skip(&weakness.what, &weakness.remedy)).is_ok()
}

pub(crate) fn proc(pid: Pid, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn status(pid: Pid, field: &str) -> BTreeSet<String> {
    let status = proc(pid, "status");
    let values = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    values.unwrap().split_whitespace().map(String::from).collect()
}

/// Returns the user's id.
#[track_caller]
pub(crate) fn assert_has_own_user(pid: Pid) -> u32 {
    let uids = status(pid, "Uid");
    assert_eq!((uids.len(), &uids), (1, &status(pid, "Gid")));
    assert!(status(pid, "Groups").is_empty() && status(pid, "NoNewPrivs").contains("1"));
    assert!(status(pid, "CapPrm").contains("0000000000000000"));
    let uid = uids.first().unwrap().parse().unwrap();
    assert!(uid > NOBODY);
    uid
}

/// The folders of the cgroups that were made for the process.
pub(crate) fn cgroups(pid: Pid) -> Vec<PathBuf> {
    let own = proc(pid, "cgroup");
    let made = own.lines().filter(|line| line.ends_with(&format!("-{pid}")));
    let folder = |line: &str| line.split_once(':').unwrap().1.replacen(':', "", 1);
    made.map(|line| format!("/sys/fs/cgroup/{}", folder(line)).into()).collect()
}

/// The number under which the process holds the file whose name contains `name`.
fn descriptor(pid: Pid, name: &str) -> String {
    let mut all = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let found = all.find(|it| fs::read_link(it.path()).unwrap().to_string_lossy().contains(name));
    found.unwrap().file_name().into_string().unwrap()
}

/// Asks the QEMU of a sandbox that nobody watches to open a file. Returns its error, if any.
fn qemu_opens(host: &Host, id: &str, path: &str, to_write: bool) -> Result<(), String> {
    let folder = fs::File::open(host.folder(id)).unwrap();
    let address = format!("/proc/self/fd/{}/monitor.sock", folder.as_raw_fd());
    let mut monitor = UnixStream::connect(address).unwrap();
    monitor.set_read_timeout(Some(PATIENCE)).unwrap();
    let file = json!({
        "driver": "file", "node-name": new_id().replace(' ', ""), "filename": path,
        "read-only": !to_write, "locking": "off",
    });
    let open = json!({ "execute": "blockdev-add", "arguments": file, "id": "open" });
    write!(monitor, "{}{open}", json!({ "execute": "qmp_capabilities" })).unwrap();
    let lines = BufReader::new(monitor).lines();
    let mut replies = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let reply = replies.find(|reply| reply["id"] == "open").unwrap();
    reply["error"]["desc"].as_str().map_or(Ok(()), |error| Err(error.to_owned()))
}

/// QEMU reads its layer, but cannot write it, nor read files that its user could.
async fn assert_files_are_closed(host: &Host, machine: &Machine) -> String {
    let id = new_id();
    tokio::select! {
        early = host.run_as(&id, machine, shell(SLEEPER)) => panic!("ended early: {early:?}"),
        () = host.first_output(&id) => {}
    }
    let layer = descriptor(host.qemu(&id).unwrap(), machine.layers[0].to_str().unwrap());
    let layer = format!("/proc/self/fd/{layer}");
    assert_eq!(qemu_opens(host, &id, &layer, false), Ok(()));

    let credentials = tempfile::NamedTempFile::new().unwrap();
    fs::set_permissions(&credentials, Permissions::from_mode(0o644)).unwrap();
    for (path, to_write) in [
        (&layer[..], true),
        (credentials.path().to_str().unwrap(), false),
        (&format!("/proc/{}/environ", process::id()), false),
        ("stdout", false),
    ] {
        let error = qemu_opens(host, &id, path, to_write).unwrap_err();
        assert!(error.contains("Permission denied"), "{error}");
    }
    id
}

#[tokio::test]
async fn qemu_opens_only_the_files_that_it_was_handed() {
    if needs("files") {
        let host = Host::shared();
        let id = assert_files_are_closed(&host, &busybox()).await;
        host.hypervisor.release(&id).await.unwrap();
    }
}

#[tokio::test]
async fn each_qemu_is_a_user_of_its_own_who_can_write_nothing_shared() {
    if !(needs("user") && needs("network")) {
        return;
    }
    // As if the worker's own parent had left it open.
    let stray = tempfile::NamedTempFile::new().unwrap();
    rustix::io::fcntl_setfd(&stray, rustix::io::FdFlags::empty()).unwrap();
    let host = Host::shared();
    let ids = [host.abandon(shell(SLEEPER)).await, host.abandon(shell(SLEEPER)).await];
    let [pid, neighbour] = ids.each_ref().map(|id| host.qemu(id).unwrap());
    let uid = assert_has_own_user(pid);
    assert_ne!(uid, assert_has_own_user(neighbour));
    assert!(
        fs::read_link(format!("/proc/{pid}/fd/{}", stray.as_raw_fd())).ok()
            != Some(stray.path().into())
    );
    let network =
        |of: &dyn ToString| fs::read_link(format!("/proc/{}/ns/net", of.to_string())).unwrap();
    assert_eq!(BTreeSet::from([network(&pid), network(&neighbour), network(&"self")]).len(), 3);

    // A shell as that user is under no Landlock, so this is what the user alone achieves.
    let user_can = |line: &str| {
        let mut shell = process::Command::new("/bin/sh");
        shell
            .args(["-c", line])
            .uid(uid)
            .gid(uid)
            .current_dir("/")
            .output()
            .unwrap()
            .status
            .success()
    };
    let held = |pid, name| format!("/proc/{pid}/fd/{}", descriptor(pid, name));
    for shared in ["image.erofs", "memfd:snapshot"] {
        assert!(user_can(&format!("head -c1 {}", held(pid, shared))), "{shared}");
        assert!(!user_can(&format!("head -c1 {0} 1<>{0}", held(pid, shared))), "{shared}");
        assert!(!user_can(&format!("head -c1 {}", held(neighbour, shared))), "{shared}");
    }
    assert!(!user_can(&format!("cat /proc/{pid}/cwd/stdout")));
    assert!(!user_can(&format!("cat /proc/{}/environ", process::id())));
    assert!(user_can(&format!("kill -0 {pid}")) && !user_can(&format!("kill -0 {neighbour}")));
    for id in ids {
        host.hypervisor.release(&id).await.unwrap();
    }
}

#[tokio::test]
async fn a_cgroup_limits_each_qemu_and_goes_with_it_even_if_nobody_saw_it_end() {
    if !needs("cgroup") {
        return;
    }
    let host = Host::shared();
    for crashes in [false, true] {
        let id = host.abandon(shell(SLEEPER)).await;
        let cgroups = cgroups(host.qemu(&id).unwrap());
        let limit = |files: [&str; 2]| {
            let mut paths = cgroups.iter().flat_map(|it| files.map(|file| it.join(file)));
            paths.find_map(|path| fs::read_to_string(path).ok()).unwrap()
        };
        // Twice 128 MiB and its page tables, translated code, overhead, and the disk if on tmpfs.
        let memory: u64 = limit(["memory.max", "memory.limit_in_bytes"]).trim().parse().unwrap();
        assert!((258 + 1024 + 256..16 << 10).contains(&(memory >> 20)), "{memory}");
        assert_eq!(limit(["pids.max"; 2]), "129\n");
        assert!(limit(["cpu.max", "cpu.cfs_quota_us"]).starts_with("200000"));

        let are_gone = || !cgroups.iter().any(|cgroup| cgroup.exists());
        if crashes {
            host.signal(&id, Signal::KILL);
            let successor = tempfile::tempdir().unwrap();
            until(|| Hypervisor::open(crate::host::config(successor.path())).is_ok() && are_gone())
                .await;
        }
        host.hypervisor.release(&id).await.unwrap();
        assert!(are_gone());
    }
}

#[tokio::test]
async fn an_ordinary_user_runs_sandboxes_and_is_told_what_is_weaker() {
    let machine = match env::var_os(USERS_DIR) {
        Some(dir) => machine_in(Path::new(&dir)),
        None if rustix::process::geteuid().is_root() => return run_again_as_nobody(),
        None => busybox(),
    };
    let weakness = confinement().into_iter().find(|it| it.name == "user").unwrap().state;
    assert_eq!(weakness.unwrap_err().remedy, "run the worker as root");

    let host = Host::new(|_| ());
    assert_eq!(success(&host.run_on(&machine, shell("echo hello")).await.unwrap()), "hello\n");
    if needs("files") {
        let id = assert_files_are_closed(&host, &machine).await;
        if let Ok(granted) = env::var("HOLDFAST_QEMU_FOLDERS") {
            assert_eq!(qemu_opens(&host, &id, &format!("{granted}/file"), true), Ok(()));
        }
    }
}

/// The busybox machine, from copies of its files.
fn machine_in(dir: &Path) -> Machine {
    Machine {
        boot_digest: "distribution".into(),
        digest: "busybox".into(),
        kernel: dir.join("kernel"),
        modules: dir.join("modules"),
        layers: vec![dir.join("layer")],
        env: [].into(),
        workdir: None,
        user: None,
        warm: None,
        cpus: 1,
        memory_mib: 128,
        disk_mib: 64,
    }
}

/// Root's files may be out of another user's reach, so that user gets copies to own.
fn run_again_as_nobody() {
    let (dir, machine) = (tempfile::tempdir().unwrap(), busybox());
    let (test, agent) = (env::current_exe().unwrap(), crate::host::config(dir.path()).agent);
    for (from, to) in [
        (&test, Path::new("deps/test")),
        (&agent, Path::new("holdfast-guest")),
        (&machine.kernel, Path::new("kernel")),
        (&machine.modules, Path::new("modules")),
        (&machine.layers[0], Path::new("layer")),
        (&machine.modules, Path::new("granted/file")),
    ] {
        let to = dir.path().join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, &to).unwrap();
        for path in to.ancestors().take_while(|path| path.starts_with(&dir)) {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
    let mut copy = process::Command::new(dir.path().join("deps/test"));
    copy.args(["--exact", thread::current().name().unwrap()]).uid(NOBODY).gid(NOBODY);
    copy.env(USERS_DIR, dir.path()).env("HOLDFAST_QEMU_FOLDERS", dir.path().join("granted"));
    copy.envs(rig::arm64_guest().map(|_| ("HOLDFAST_TEST_ARM64_GUEST", dir.path())));
    let output = copy.current_dir(&dir).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}
