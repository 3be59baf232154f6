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
use std::time::SystemTime;

use guest_agent::protocol::{CHUNK_BYTES, Collect, Request, Start};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::collected::{self, Activity};
use crate::folder::{Finished, Folder, Progress, Started};
use crate::launcher::{Extras, Launcher};
use crate::live_files::{self, Feed};
use crate::prestart::Prestart;
use crate::verdict::{Allowance, Verdict};
use crate::vm::Vm;
use crate::watch::watch;
use crate::{
    Accel, Command, Ending, Exit, LiveFiles, Machine, RunError, disks, handshake, process,
};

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
    if let Some(objection) =
        command.objection().or_else(|| live_files::objection(&command.live, machine))
    {
        return settle(folder, unstarted(Ending::NotRunnable(objection))).await;
    }
    let start = command.start(machine);
    let mut prepared = stop.run_until_cancelled(prepare(folder, launcher, machine, command)).await;
    let result = match &mut prepared {
        Some(Ok((vm, accel))) => begin(folder, vm, *accel, machine, start, stop).await,
        Some(Err(error)) => Err(error.clone()),
        None => unstarted(Ending::Stopped),
    };
    settle(folder, result).await
}

/// Takes a folder from whatever state it is in to `Settled`.
pub(crate) async fn adopt(
    folder: &Folder,
    live: LiveFiles,
    stop: &CancellationToken,
) -> Result<Exit, RunError> {
    let result = match folder.progress() {
        Ok(Progress::Unstarted) => Err(RunError::interrupted()),
        Ok(Progress::Started(started)) => resume(folder, &started, live, stop).await,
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
    machine.check_size()?;
    let accel = launcher.accel(machine).await?;
    let inputs = command.inputs.as_ref().map(|inputs| disks::open(&inputs.image)).transpose()?;
    let input_bytes = inputs.iter().flat_map(|image| image.metadata()).map(|m| m.len()).sum();
    let outputs = (command.collect != Collect::Nothing)
        .then(|| collected::create_disk(&folder.files(), collected::max_bytes(machine.disk_mib)))
        .transpose()
        .map_err(RunError::host("make a disk for outputs"))?;
    let prestart = Prestart::of(&command, machine);
    let extras = Extras { inputs, outputs, network: &command.network, disk: None, prestart };
    let mut vm = launcher.fresh_vm(machine, extras, accel, folder.path()).await?;
    let live = command.live.clone();
    send_inputs(&mut vm, machine, command).map_err(RunError::host("send the command's inputs"))?;
    handshake::send_live_files(&mut vm, live, input_bytes).await?;
    Ok((vm, accel))
}

fn send_inputs(vm: &mut Vm, machine: &Machine, command: Command) -> io::Result<()> {
    let mut setting = command.setting(machine);
    if command.prestart.is_some() {
        // They are in its snapshot, and it may have changed them.
        setting.places.clear();
    }
    vm.link.send(&Request::Prepare(setting))?;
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
    let allowance = Allowance::from_now(machine, &start);
    let started = Started { accel, at: SystemTime::now(), allowance };
    // This only queues the request. It leaves during `watch`, after the record below.
    handshake::queue_behind_identity(vm, Request::Start(start))?;
    folder.record_start(&started).map_err(RunError::host("record the sandbox's start"))?;
    vm.process.detach();
    follow(folder, vm, capture, &started, stop).await
}

async fn resume(
    folder: &Folder,
    started: &Started,
    live: LiveFiles,
    stop: &CancellationToken,
) -> Result<Finished, RunError> {
    let found = Vm::find(folder.path()).await.map_err(RunError::lost("reach the VM"))?;
    let mut vm = found.ok_or(RunError::Lost("QEMU ended while nobody was watching".into()))?;
    let capture = Capture::open(&folder.outputs()).map_err(RunError::lost("store output"))?;
    vm.link.attach(capture.received()).map_err(RunError::lost("reach the guest"))?;
    vm.link.feed = Feed::of(live);
    follow(folder, &mut vm, capture, started, stop).await
}

async fn follow(
    folder: &Folder,
    vm: &mut Vm,
    capture: Capture,
    started: &Started,
    stop: &CancellationToken,
) -> Result<Finished, RunError> {
    let outputs = started.allowance.collects.then(|| Activity::of(folder.files()));
    let verdict = watch(vm, capture, outputs, &started.allowance, stop).await?;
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
    Ok(folder.exit(result?).await)
}
