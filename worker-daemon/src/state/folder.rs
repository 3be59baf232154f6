//! The files of a state folder.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bucket_layout::{Digest, Disk, Record, ResidentId, SandboxId};
use bytes::Bytes;

/// Given up when the disk is full, so that the journal can be written and the spool can drain.
const RESERVE_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum File {
    Identity,
    Journal,
    /// The last known good slice, exactly as the planner wrote it.
    Plan,
    Reserve,
    Meter,
    /// The capacity history that is not uploaded yet.
    Load,
    /// The last known good keys that sign tokens.
    Signers,
    Running(SandboxId),
    Instance(SandboxId),
    Resident(ResidentId),
    /// Its latest, which the bucket has too unless it is a fork's seed.
    Checkpoint(ResidentId),
    Spool(u64),
    /// What goes beside the row of a spool entry, numbered as in [`reporter::Row::blobs`].
    Output(u64, u8),
    /// A section of a task list, or a catalogue.
    Tasks(Digest),
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => write!(f, "identity"),
            Self::Journal => write!(f, "journal"),
            Self::Plan => write!(f, "plan"),
            Self::Reserve => write!(f, "reserve"),
            Self::Meter => write!(f, "meter"),
            Self::Load => write!(f, "load"),
            Self::Signers => write!(f, "signers"),
            Self::Resident(id) => write!(f, "resident-{id}"),
            Self::Checkpoint(id) => write!(f, "checkpoint-{id}"),
            Self::Running(id) => write!(f, "running-{id}"),
            Self::Instance(id) => write!(f, "instance-{id}"),
            Self::Spool(number) => write!(f, "spool-{number}"),
            Self::Output(number, stream) => write!(f, "output-{number}-{stream}"),
            Self::Tasks(digest) => write!(f, "tasks-{digest}"),
        }
    }
}

impl File {
    /// Of the files that there are many of.
    fn parse(name: &str) -> Option<Self> {
        match name.split('-').collect::<Vec<_>>()[..] {
            ["running", id] => id.parse().ok().map(Self::Running),
            ["instance", id] => id.parse().ok().map(Self::Instance),
            ["resident", id] => id.parse().ok().map(Self::Resident),
            ["checkpoint", id] => id.parse().ok().map(Self::Checkpoint),
            ["spool", number] => number.parse().ok().map(Self::Spool),
            ["output", number, stream] => {
                Some(Self::Output(number.parse().ok()?, stream.parse().ok()?))
            }
            ["tasks", digest] => digest.parse().ok().map(Self::Tasks),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Folder(pub(crate) Arc<dyn Disk>);

impl Folder {
    pub(crate) fn put(&self, file: File, bytes: &[u8]) -> io::Result<()> {
        self.0.put(&file.to_string(), bytes)
    }

    /// Takes in a file of any size without copying it. Its name is durable after the next `put`.
    pub(crate) fn link(&self, file: File, source: &Path) -> io::Result<()> {
        self.0.link(&file.to_string(), source)?;
        self.0.sync(&file.to_string())
    }

    /// As [`Self::put`], for a file that lets others be removed.
    pub(crate) fn put_at_any_cost(&self, file: File, bytes: &[u8]) -> io::Result<()> {
        self.put(file, bytes)
            .or_else(|_| self.remove(File::Reserve).and_then(|()| self.put(file, bytes)))
    }

    /// Also shows whether the disk takes writes.
    pub(crate) fn fill_reserve(&self) -> io::Result<()> {
        self.put(File::Reserve, &vec![0; RESERVE_BYTES])
    }

    pub(crate) fn map(&self, file: File) -> io::Result<Option<Bytes>> {
        self.0.map(&file.to_string())
    }

    pub(crate) fn read<T: Record>(&self, file: File) -> io::Result<Option<T>> {
        self.0.read(&file.to_string())
    }

    pub(crate) fn remove(&self, file: File) -> io::Result<()> {
        self.0.remove(&file.to_string())
    }

    /// The files that there are many of, in order, with their sizes.
    pub(crate) fn list(&self) -> io::Result<Vec<(File, u64)>> {
        let files =
            self.0.list()?.into_iter().filter_map(|(name, size)| Some((File::parse(&name)?, size)));
        let mut files: Vec<_> = files.collect();
        files.sort();
        Ok(files)
    }
}
