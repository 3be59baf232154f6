//! Starting the process that carries one sandbox's traffic.
//!
//! Nobody has to find a relay again or end it: it lives until QEMU's end of their socket closes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Pid;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::confine;
use crate::confine::cgroup::{self, Limits};
use crate::exit::printable;

const REFUSALS_FILE: &str = "refusals";

/// Twice what a relay writes at most.
const MAX_REFUSAL_BYTES: u64 = 48 << 10;

/// A relay starts in milliseconds; this allows for a badly overloaded host.
const START_DEADLINE: Duration = Duration::from_secs(60);

/// How much of a failed relay's standard error is quoted.
const COMPLAINT_BYTES: u64 = 1000;

/// Runs `program relay` for the sandbox in `folder`, and returns QEMU's end of its socket.
pub(crate) async fn start(program: &Path, rules: &[String], folder: &Path) -> io::Result<OwnedFd> {
    let (for_qemu, for_relay) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.arg("relay");
    // It leaves root only once it runs, since its program may be where no other user can look.
    if let Some(first) = confine::user::first_uid() {
        command.arg("--first-uid").arg(first.to_string());
    }
    command.arg("--").args(rules).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(for_relay)).stderr(Stdio::piped());
    command.stdout(File::create(folder.join(REFUSALS_FILE))?);
    // SAFETY: `leave_parent` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(confine::leave_parent) };
    let failure = |cause: String| {
        let help = "help: check that this is the `holdfast` program, and restart the worker";
        io::Error::other(format!("`{} relay` did not start: {cause}\n{help}", program.display()))
    };
    let mut child = command.spawn().map_err(|cause| failure(cause.to_string()))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(Errno::SRCH)?;
    // It holds a copy of the relay's end, which would hide the relay's death.
    drop(command);

    for_qemu.set_nonblocking(true)?;
    let mut for_qemu = tokio::net::UnixStream::from_std(for_qemu)?;
    if !matches!(timeout(START_DEADLINE, for_qemu.read_u8()).await, Ok(Ok(network::READY))) {
        return Err(failure(complaint(child).await));
    }
    cgroup::enclose(pid, Limits::RELAY).await?;
    drop(child.stderr.take());
    tokio::spawn(async move {
        let _ = child.wait().await;
        cgroup::remove(pid);
    });
    Ok(for_qemu.into_std()?.into())
}

/// What the relay of the sandbox in `folder` has refused so far, one line each.
pub(crate) fn refusals(folder: &Path) -> Vec<String> {
    let mut text = String::new();
    if let Ok(file) = File::open(folder.join(REFUSALS_FILE)) {
        let _ = file.take(MAX_REFUSAL_BYTES).read_to_string(&mut text);
    }
    text.lines().map(printable).collect()
}

/// Ends a relay, and returns what it had to say.
async fn complaint(mut child: Child) -> String {
    let mut text = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = timeout(START_DEADLINE, stderr.take(COMPLAINT_BYTES).read_to_end(&mut text)).await;
    }
    let _ = child.kill().await;
    let text = printable(&String::from_utf8_lossy(&text));
    if text.is_empty() { "it gave no reason".into() } else { text }
}
