//! Bringing a command's files back, as a tar on a disk of its own.
//!
//! ```text
//! Ordered --the command is over--> Waiting --its processes are gone--> Packing --> Done
//! ```
//!
//! A child process does the packing, so that the agent goes on answering the host and survives
//! whatever the files do to their reader. Nothing is written to the writable layer, which may be full.

mod archive;
mod changes;
mod globs;
mod tape;

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use self::archive::Archive;
use self::changes::Changes;
use self::globs::Globs;
use self::tape::Tape;
use crate::disks::Disks;
use crate::failure::Doing;
use crate::mask::Secrets;
use crate::protocol::{Collect, Collected, Disk, Start};
use crate::root::Root;
use crate::usage::Children;

/// Until killed processes are gone, a fork bomb's may leave no room for another. One that is stuck
/// in the kernel is not awaited longer than this.
const WAIT_FOR_THE_KILLED: Duration = Duration::from_secs(20);

/// All that packing needs, gathered before the command can take any of it away.
pub(crate) struct Order {
    selection: Selection,
    disk: File,
    max_bytes: u64,
    secrets: Secrets,
}

enum Selection {
    Globs(Globs),
    Changes(Changes),
}

impl Order {
    pub(crate) fn new(
        start: &Start,
        workdir: &Path,
        root: &Root,
        disks: &Disks,
    ) -> io::Result<Option<Self>> {
        let selection = match &start.collect {
            Collect::Nothing => return Ok(None),
            Collect::Globs(globs) => Selection::Globs(Globs::parse(globs, workdir)?),
            Collect::Changes => Selection::Changes(Changes::from_now(&root.writable)?),
        };
        let disk = tape::open(disks.path(Disk::Outputs)).doing("open the disk for outputs")?;
        let (max_bytes, secrets) = (start.max_collected_bytes, Secrets::of(start));
        Ok(Some(Self { selection, disk, max_bytes, secrets }))
    }

    fn pack(&self) -> io::Result<Collected> {
        let mut archive = Archive::new(Tape::new(&self.disk), self.max_bytes, &self.secrets);
        match &self.selection {
            Selection::Globs(globs) => globs.pack(&mut archive),
            Selection::Changes(changes) => changes.pack(&mut archive),
        }?;
        archive.finish()
    }

    fn fork_packer(&self) -> io::Result<Collection> {
        let (report, mut writer) = io::pipe()?;
        // SAFETY: the agent has one thread, so its child may do anything.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                let collected = self.pack().unwrap_or_else(|error| self.failure(error));
                // A reason is short, so this fits the pipe.
                let _ = writer.write_all(&rmp_serde::to_vec(&collected).unwrap_or_default());
                std::process::exit(0)
            }
            pid => Ok(Collection::Packing { pid, report }),
        }
    }

    fn failure(&self, error: io::Error) -> Collected {
        Collected::none(self.secrets.quote(format_args!("cannot collect files: {error}")))
    }
}

pub(crate) enum Collection {
    Ordered(Order),
    Waiting(Order, Instant),
    Packing { pid: i32, report: PipeReader },
    Done(Collected),
}

impl Collection {
    pub(crate) fn result(&self) -> Option<&Collected> {
        match self {
            Self::Done(collected) => Some(collected),
            _ => None,
        }
    }

    /// How long the agent may sleep if nothing happens.
    pub(crate) fn patience(&self) -> Option<Duration> {
        match self {
            Self::Waiting(_, since) => Some(WAIT_FOR_THE_KILLED.saturating_sub(since.elapsed())),
            _ => None,
        }
    }

    /// For once the command is over. Says whether anything moved.
    pub(crate) fn advance(&mut self, children: &Children) -> bool {
        let mut moved = true;
        *self = match (std::mem::replace(self, Self::Done(Collected::default())), children) {
            (Self::Ordered(order), _) => Self::Waiting(order, Instant::now()),
            (Self::Waiting(order, since), _)
                if matches!(children, Children::NoneLeft)
                    || since.elapsed() >= WAIT_FOR_THE_KILLED =>
            {
                order.fork_packer().unwrap_or_else(|error| Self::Done(order.failure(error)))
            }
            (Self::Packing { pid, report }, Children::Ended(child)) if child.pid == pid => {
                let died = |_| Collected::none("collecting files took more memory than was left");
                Self::Done(rmp_serde::from_read(report).unwrap_or_else(died))
            }
            (unchanged, _) => {
                moved = matches!(children, Children::Ended(_));
                unchanged
            }
        };
        moved
    }

    /// The host is about to end the VM, and a packer with it.
    pub(crate) fn abandon(&mut self) {
        if self.result().is_none() {
            *self =
                Self::Done(Collected::none("the task was stopped before its files were collected"));
        }
    }
}
