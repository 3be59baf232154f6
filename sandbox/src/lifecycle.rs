//! One sandbox, owned by one task.
//!
//! ```text
//!  run              VM ready, inputs in           watch ends           release
//! ------> Unstarted ---------------------> Started ------------> Settled ---------> gone
//!             |                                                     ^
//!             +-----------------------------------------------------+
//!                       refused, stopped, or no VM to be had
//! ```
//!
//! Each state is on disk before anything that depends on it happens, so `adopt` is one table:
//!
//! | Found | Then |
//! |---|---|
//! | `Unstarted` | the command never began: a host error |
//! | `Started`, QEMU alive | ask the guest, and watch as if never away |
//! | `Started`, QEMU gone | lost |
//! | `Settled` | the same result again |

use std::io;
use std::time::{Duration, SystemTime};

use guest_agent::protocol::{CHUNK_BYTES, Request, Start};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::folder::{Finished, Folder, Progress, Started};
use crate::launcher::Launcher;
use crate::vm::Vm;
use crate::watch::{Allowance, Verdict, watch};
use crate::{
    Accel, Command, Ending, Exit, MAX_OUTPUT_BYTES, Machine, RunError, handshake, host, process,
};

/// A longer time-out means "never", and would overflow a clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Takes a new folder from `Unstarted` to `Settled`.
pub(crate) async fn run(
    folder: &Folder,
    launcher: &Launcher,
    machine: &Machine,
    command: Command,
    stop: &CancellationToken,
) -> Result<Exit, RunError> {
    let unstarted = |ending| {
        let (accel, verdict) = (launcher.likely_accel(), Verdict::bare(ending));
        Ok(Finished { accel, started_at: SystemTime::now(), verdict })
    };
    if let Some(objection) = command.objection() {
        return settle(folder, unstarted(Ending::NotRunnable(objection))).await;
    }
    let mut env = machine.env.clone();
    env.extend(command.env.clone());
    let start = Start {
        argv: command.argv.clone(),
        env,
        timeout: command.timeout.min(MAX_TIMEOUT),
        max_output_bytes: MAX_OUTPUT_BYTES,
        keep_background: false,
    };
    let mut prepared = stop.run_until_cancelled(prepare(folder, launcher, machine, command)).await;
    let result = match &mut prepared {
        Some(Ok((vm, accel))) => begin(folder, vm, *accel, machine, start, stop).await,
        Some(Err(error)) => Err(error.clone()),
        None => unstarted(Ending::Stopped),
    };
    settle(folder, result).await
}

/// Takes a folder from whatever state it is in to `Settled`.
pub(crate) async fn adopt(folder: &Folder, stop: &CancellationToken) -> Result<Exit, RunError> {
    let result = match folder.progress() {
        Ok(Progress::Unstarted) => Err(RunError::interrupted()),
        Ok(Progress::Started(started)) => resume(folder, &started, stop).await,
        Ok(Progress::Settled(result)) => return conclude(folder, result).await,
        Err(error) => Err(RunError::lost("read the sandbox's records")(error)),
    };
    settle(folder, result).await
}

/// A VM with the command's inputs inside. Cancelling this kills it.
async fn prepare(
    folder: &Folder,
    launcher: &Launcher,
    machine: &Machine,
    command: Command,
) -> Result<(Vm, Accel), RunError> {
    let accel = launcher.accel(machine).await?;
    let mut vm = launcher.fresh_vm(machine, accel, folder.path()).await?;
    send_inputs(&mut vm, command).map_err(RunError::host("send the command's inputs"))?;
    handshake::await_quiet(&mut vm).await?;
    Ok((vm, accel))
}

fn send_inputs(vm: &mut Vm, command: Command) -> io::Result<()> {
    for (path, content) in command.files {
        // An empty file takes one empty piece.
        for offset in (0..content.len().max(1)).step_by(CHUNK_BYTES) {
            let data = content[offset..content.len().min(offset + CHUNK_BYTES)].to_vec();
            vm.link.send(&Request::File { path: path.clone(), offset: offset as u64, data })?;
        }
    }
    let mut pieces = command.stdin.chunks(CHUNK_BYTES);
    pieces.try_for_each(|data| vm.link.send(&Request::Stdin { data: data.to_vec() }))
}

async fn begin(
    folder: &Folder,
    vm: &mut Vm,
    accel: Accel,
    machine: &Machine,
    start: Start,
    stop: &CancellationToken,
) -> Result<Finished, RunError> {
    let capture = Capture::open(&folder.outputs()).map_err(RunError::host("store output"))?;
    let (cpus, memory_mib) = (machine.cpus, machine.memory_mib);
    let allowance = Allowance { since: host::uptime(), timeout: start.timeout, cpus, memory_mib };
    let started = Started { accel, at: SystemTime::now(), allowance };
    // This only queues the request. It leaves during `watch`, after the record below.
    handshake::queue_start(vm, start)?;
    folder.record_start(&started).map_err(RunError::host("record the sandbox's start"))?;
    vm.process.detach();
    follow(vm, capture, &started, stop).await
}

async fn resume(
    folder: &Folder,
    started: &Started,
    stop: &CancellationToken,
) -> Result<Finished, RunError> {
    let found = Vm::find(folder.path()).await.map_err(RunError::lost("reach the VM"))?;
    let mut vm = found.ok_or(RunError::Lost("QEMU ended while nobody was watching".into()))?;
    let capture = Capture::open(&folder.outputs()).map_err(RunError::lost("store output"))?;
    vm.link.attach(capture.received()).map_err(RunError::lost("reach the guest"))?;
    follow(&mut vm, capture, started, stop).await
}

async fn follow(
    vm: &mut Vm,
    capture: Capture,
    started: &Started,
    stop: &CancellationToken,
) -> Result<Finished, RunError> {
    let verdict = watch(vm, capture, &started.allowance, stop).await?;
    Ok(Finished { accel: started.accel, started_at: started.at, verdict })
}

async fn settle(folder: &Folder, result: Result<Finished, RunError>) -> Result<Exit, RunError> {
    // The caller still gets the result; only a later `adopt` would find the sandbox lost.
    if let Err(error) = folder.record_result(&result)
        && folder.path().exists()
    {
        tracing::warn!("cannot record a result in {}: {error}", folder.path().display());
    }
    conclude(folder, result).await
}

async fn conclude(folder: &Folder, result: Result<Finished, RunError>) -> Result<Exit, RunError> {
    if let Err(error) = process::kill_in(folder.path()).await {
        tracing::warn!("cannot end the QEMU of {}: {error}", folder.path().display());
    }
    result.map(|finished| folder.exit(finished))
}
