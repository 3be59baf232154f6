//! Starting a command once for many sandboxes, which differ only in their input and their files.

use std::path::PathBuf;
use std::time::Duration;

use guest_agent::protocol::{Collect, Event, Request, Setting, Start};
use tokio::time::timeout;

use crate::handshake::{await_quiet, queue_behind_identity};
use crate::vm::{DISK_FAILED, Sign, Vm};
use crate::warm::{DEADLINE, QUOTED_BYTES, account};
use crate::{Command, Ending, Machine, RunError};

/// All that the snapshot holds of a command.
#[derive(Debug)]
pub(crate) struct Prestart {
    #[expect(dead_code, reason = "it is part of the snapshot's key, by way of `Debug`")]
    owner: String,
    setting: Setting,
    start: Start,
    pub(crate) inputs: Option<PathBuf>,
}

impl Prestart {
    pub(crate) fn of(command: &Command, machine: &Machine) -> Option<Self> {
        Some(Self {
            owner: command.prestart.clone()?,
            // Until a clone has a relay, there is no network to bring up.
            setting: Setting { network: false, ..command.setting(machine) },
            start: Start {
                timeout: Duration::MAX,
                collect: Collect::Nothing,
                ..command.start(machine)
            },
            inputs: command.inputs.as_ref().map(|inputs| inputs.image.clone()),
        })
    }

    /// Returns once the command waits, in a guest that was told to mount its root.
    pub(crate) async fn run(&self, vm: &mut Vm) -> Result<(), RunError> {
        let input_bytes = self.inputs.iter().flat_map(|it| it.metadata()).map(|it| it.len()).sum();
        let prepare = Request::Prepare(self.setting.clone());
        vm.link.send(&prepare).map_err(RunError::host("prepare the command"))?;
        await_quiet(vm, input_bytes).await?;
        queue_behind_identity(vm, Request::Prestart(self.start.clone()))?;

        let mut printed = Vec::new();
        let ending = match timeout(DEADLINE, until_waiting(vm, &mut printed)).await {
            Ok(ending) => ending?,
            Err(_) => Some(Ending::TimedOut),
        };
        let Some(ending) = ending else { return Ok(()) };
        Err(RunError::Warm(format!(
            "the command ended before it waited for input: {}\n\
             help: with `prestart`, it must read standard input before it uses `files`, or ends",
            account(&ending, &printed)
        )))
    }
}

/// Returns the command's ending, if that comes first. `printed` gets the end of its output.
async fn until_waiting(vm: &mut Vm, printed: &mut Vec<u8>) -> Result<Option<Ending>, RunError> {
    loop {
        match vm.next().await {
            Sign::Said(Event::Waiting) => return Ok(None),
            Sign::Said(Event::Ended(summary)) => return Ok(Some(summary.ending.into())),
            Sign::Said(Event::Output { data, .. }) => {
                printed.extend(data);
                printed.drain(..printed.len().saturating_sub(QUOTED_BYTES));
            }
            Sign::Said(_) => {}
            Sign::Halted => return Ok(Some(Ending::NotRunnable("its guest stopped".into()))),
            Sign::DiskFailed => return Err(RunError::Host(DISK_FAILED.into())),
            Sign::Vanished => {
                return Err(RunError::Host("QEMU ended as the command started".into()));
            }
        }
    }
}
