//! A template's warm line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use guest_agent::protocol::{Collect, PerStream, Request, Start};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::exit::printable;
use crate::handshake::{await_quiet, queue_behind_identity};
use crate::verdict::Allowance;
use crate::vm::Vm;
use crate::watch::watch;
use crate::{Command, Ending, MAX_OUTPUT_BYTES, Machine, RunError};

/// Long enough to load a large program, short enough that a line which hangs is reported.
pub(crate) const DEADLINE: Duration = Duration::from_secs(600);

/// How much of a failed line's standard error is quoted.
pub(crate) const QUOTED_BYTES: usize = 600;

/// Runs the line, if there is one, in a guest that was told to mount its root.
pub(crate) async fn warm_up(
    vm: &mut Vm,
    machine: &Machine,
    scratch: &Path,
) -> Result<(), RunError> {
    let Some(line) = &machine.warm else { return Ok(()) };
    let prepare = Request::Prepare(Command::default().setting(machine));
    vm.link.send(&prepare).map_err(RunError::host("prepare the warm line"))?;
    await_quiet(vm, 0).await?;

    let folder = tempfile::tempdir_in(scratch).map_err(RunError::host("store output"))?;
    let outputs = PerStream { stdout: "out", stderr: "err" }.map(|s| folder.path().join(s));
    let capture = Capture::open(&outputs).map_err(RunError::host("store output"))?;
    let start = Start {
        argv: vec!["/bin/sh".into(), "-c".into(), line.clone()],
        env: machine.env.clone(),
        secrets: BTreeMap::new(),
        timeout: DEADLINE,
        max_output_bytes: MAX_OUTPUT_BYTES,
        keep_background: true,
        collect: Collect::Nothing,
        max_collected_bytes: 0,
    };
    let allowance = Allowance::from_now(machine, &start);
    queue_behind_identity(vm, Request::Start(start))?;
    let verdict = watch(vm, capture, None, &allowance, &CancellationToken::new()).await;
    match verdict.map_err(RunError::host("run the warm line"))?.ending {
        Ending::Exited(0) => vm.link.send(&Request::Forget).map_err(RunError::host("go on")),
        ending => {
            let account = account(&ending, &fs::read(&outputs.stderr).unwrap_or_default());
            Err(RunError::Warm(format!(
                "the template's warm line failed: {account}\n\
                 help: build the template again with a `--warm` line that succeeds"
            )))
        }
    }
}

/// An ending, with the last that was said before it.
pub(crate) fn account(ending: &Ending, stderr: &[u8]) -> String {
    let tail = &stderr[stderr.len().saturating_sub(QUOTED_BYTES)..];
    printable(&format!("{ending}\n{}", String::from_utf8_lossy(tail)))
}
