//! Starting the process that carries one sandbox's traffic.
//!
//! Nobody has to find a relay again or end it: it lives until QEMU's end of their socket closes.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::exit::printable;

const REFUSALS_FILE: &str = "refusals";

/// A relay starts in milliseconds; this allows for a badly overloaded host.
const START_DEADLINE: Duration = Duration::from_secs(60);

/// How much of a failed relay's standard error is quoted.
const COMPLAINT_BYTES: u64 = 1000;

/// Runs `program relay` for the sandbox in `folder`, and returns QEMU's end of its socket.
pub(crate) async fn start(program: &Path, rules: &[String], folder: &Path) -> io::Result<OwnedFd> {
    let (for_qemu, for_relay) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.arg("relay").arg("--").args(rules).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(for_relay)).stderr(Stdio::piped());
    command.stdout(File::create(folder.join(REFUSALS_FILE))?);
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    // Once `child` is dropped, tokio reaps it when it ends.
    let child = command.spawn()?;
    // It holds a copy of the relay's end, which would hide the relay's death.
    drop(command);

    for_qemu.set_nonblocking(true)?;
    let mut for_qemu = tokio::net::UnixStream::from_std(for_qemu)?;
    match timeout(START_DEADLINE, for_qemu.read_u8()).await {
        Ok(Ok(network::READY)) => Ok(for_qemu.into_std()?.into()),
        _ => {
            let (program, complaint) = (program.display(), complaint(child).await);
            Err(io::Error::other(format!("`{program} relay` did not start: {complaint}")))
        }
    }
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
