//! Talking to a guest before its command starts, and whom to blame if it does not answer.

use std::time::{Duration, SystemTime};

use guest_agent::protocol::{Event, Identity, PerStream, Request, VERSION};
use tokio::time::timeout;

use crate::live_files::Feed;
use crate::vm::{DISK_FAILED, Sign, Vm};
use crate::{LiveFiles, RunError, host};

/// An agent mounts the most layers, or takes in the largest files, in seconds; this allows for a
/// badly overloaded host.
const ANSWER_DEADLINE: Duration = Duration::from_secs(120);

/// What copying inputs adds to that. Emulated, it does far more even when the files are tiny.
const MIN_INPUT_BYTES_PER_SECOND: u64 = 16 << 10;

/// A guest that hangs is given up on some day, however large its inputs.
const MAX_COPYING: Duration = Duration::from_secs(2 * 3600);

/// Of live files, between two answers of the guest: 1 MiB, so that no start copies them whole.
const PIECES_AT_ONCE: usize = 32;

/// How QEMU refuses a kernel or an initramfs: the template's fault, not the host's.
const KERNEL_COMPLAINTS: [&str; 5] =
    ["kernel header", "load kernel", "PVH ELF Note", "linux kernel", "initrd"];

/// Waits until the agent of a booting guest is up. Silence is the template's fault.
pub(crate) async fn await_boot(vm: &mut Vm, deadline: Duration) -> Result<(), RunError> {
    let silence = || unbootable(&format!("nothing was heard from it in {} s", deadline.as_secs()));
    timeout(deadline, greet(vm)).await.map_err(|_| silence())?
}

/// Waits until the agent has dealt with all that was sent to it, such as copying `input_bytes`.
/// This kernel has booted, so silence is the host's fault.
pub(crate) async fn await_quiet(vm: &mut Vm, input_bytes: u64) -> Result<(), RunError> {
    let copying = Duration::from_secs(input_bytes / MIN_INPUT_BYTES_PER_SECOND);
    let deadline = ANSWER_DEADLINE + copying.min(MAX_COPYING);
    timeout(deadline, greet(vm)).await.map_err(RunError::host("reach the guest"))?
}

/// Queues a command, behind a new name, the time and fresh randomness for its machine.
pub(crate) fn queue_behind_identity(vm: &mut Vm, start: Request) -> Result<(), RunError> {
    let name = host::unique_name().map_err(RunError::host("get random bytes"))?;
    let identity = identity(format!("sandbox-{name}"))?;
    let requests = [Request::Identify(identity), start];
    requests.iter().try_for_each(|request| vm.link.send(request)).map_err(|error| {
        RunError::Template(format!("the template's environment or warm line is too long: {error}"))
    })
}

/// With the time and fresh randomness.
pub(crate) fn identity(hostname: String) -> Result<Identity, RunError> {
    let entropy = host::random().map_err(RunError::host("get random bytes"))?;
    Ok(Identity { hostname, now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), entropy })
}

/// As [`await_quiet`], with the files in place too. From then on they are kept up to date.
pub(crate) async fn send_live_files(
    vm: &mut Vm,
    files: LiveFiles,
    input_bytes: u64,
) -> Result<(), RunError> {
    let mut feed = Feed::of(files);
    vm.link.feed = Feed::default();
    loop {
        let pieces = std::iter::from_fn(|| feed.next_due()).take(PIECES_AT_ONCE);
        let requests: Vec<_> = pieces.map(Request::Live).collect();
        let sent = requests.iter().try_for_each(|request| vm.link.send(request));
        sent.map_err(RunError::host("send the guest's files"))?;
        await_quiet(vm, input_bytes).await?;
        if requests.len() < PIECES_AT_ONCE {
            vm.link.feed = feed;
            return Ok(());
        }
    }
}

async fn greet(vm: &mut Vm) -> Result<(), RunError> {
    vm.link.attach(PerStream::default()).map_err(RunError::host("greet the guest"))?;
    match vm.next().await {
        Sign::Said(Event::Attached { version: VERSION, .. }) => Ok(()),
        Sign::Said(_) => Err(RunError::Host(format!(
            "the guest agent does not speak protocol {VERSION}\n\
             help: install `holdfast` and `holdfast-guest` from the same release"
        ))),
        Sign::Halted => {
            Err(unbootable(vm.last_words().await.as_deref().unwrap_or("it reset in silence")))
        }
        Sign::DiskFailed => Err(RunError::Host(DISK_FAILED.into())),
        Sign::Vanished => Err(match vm.complaints().await {
            text if KERNEL_COMPLAINTS.iter().any(|phrase| text.contains(phrase)) => {
                unbootable(&text)
            }
            text => RunError::Host(format!("QEMU ended as it started: {text}")),
        }),
    }
}

fn unbootable(cause: &str) -> RunError {
    RunError::Template(format!(
        "the template does not boot: {cause}\n\
         help: it needs sound layers, enough memory, and a kernel with virtio, EROFS, ext4 and \
         overlayfs"
    ))
}
