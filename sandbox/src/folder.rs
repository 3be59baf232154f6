//! A sandbox on disk: all that another process needs in order to take it over.
//!
//! | File | Appears |
//! |---|---|
//! | `origin.json`, `stdout`, `stderr` | with the folder, which is renamed into place |
//! | `qemu.lock`, `monitor.sock`, `agent.sock` | before QEMU runs |
//! | `files.tar` | before QEMU runs, if files are to be collected; cut to length after it has ended |
//! | `start.json` | before the guest is told to start |
//! | `result.json` | before the VM is killed |
//!
//! A long-lived sandbox has its writable `disk` here, and `count.json` in place of the last three.
//! One that may become a service's instance has a disk for its `code` too.
//!
//! Each record is written once, by rename. Nothing is synced: the page cache outlives any process,
//! and after a reboot the boot id voids the whole folder. No record holds the command or its secrets.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use guest_agent::protocol::{PerStream, Stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::verdict::{Allowance, Verdict};
use crate::{Accel, Exit, Output, RunError, collected, host};

const FORMAT_VERSION: u32 = 2;
const ORIGIN: &str = "origin.json";
const START: &str = "start.json";
const RESULT: &str = "result.json";
const COUNT: &str = "count.json";

/// The origin, and one for each stream.
const FILES_AT_FIRST: usize = 1 + Stream::BOTH.len();

/// `NAME_MAX`: an id names a folder.
const MAX_ID_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
struct Origin {
    version: u32,
    boot_id: String,
}

/// The command may have started.
#[derive(Serialize, Deserialize)]
pub(crate) struct Started {
    pub(crate) accel: Accel,
    pub(crate) at: SystemTime,
    pub(crate) allowance: Allowance,
}

/// A long-lived sandbox is somebody's from here on.
#[derive(Serialize, Deserialize)]
struct Count {
    at: SystemTime,
    uptime: Duration,
}

/// The command is over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finished {
    pub(crate) accel: Accel,
    pub(crate) started_at: SystemTime,
    pub(crate) verdict: Verdict,
}

/// How far a sandbox got.
pub(crate) enum Progress {
    Unstarted,
    Started(Started),
    Settled(Result<Finished, RunError>),
}

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn named(parent: &Path, id: &str) -> io::Result<Self> {
        if matches!(id, "" | "." | "..") || id.contains(['/', '\0']) || id.len() > MAX_ID_BYTES {
            return Err(io::Error::other(format!("the id {id:?} is not a file name")));
        }
        Ok(Self(parent.join(id)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Builds the folder in `scratch`, then moves it into place.
    pub(crate) fn create(&self, scratch: &Path) -> io::Result<()> {
        let staging = tempfile::tempdir_in(scratch)?;
        let staged = Self(staging.path().to_owned());
        staged.write(ORIGIN, &Origin { version: FORMAT_VERSION, boot_id: host::boot_id()? })?;
        for stream in Stream::BOTH {
            fs::File::create(&staged.outputs()[stream])?;
        }
        fs::rename(staging.path(), &self.0)?;
        let _ = staging.keep();
        Ok(())
    }

    /// Whether it holds just what [`Self::create`] put there, since this host last booted.
    pub(crate) fn is_untouched(&self) -> bool {
        fs::read_dir(&self.0).is_ok_and(|files| files.count() == FILES_AT_FIRST)
            && matches!(self.progress(), Ok(Progress::Unstarted))
    }

    pub(crate) fn outputs(&self) -> PerStream<PathBuf> {
        PerStream { stdout: self.0.join("stdout"), stderr: self.0.join("stderr") }
    }

    pub(crate) fn files(&self) -> PathBuf {
        self.0.join("files.tar")
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    pub(crate) fn code(&self) -> PathBuf {
        self.0.join("code")
    }

    pub(crate) fn start_counting(&self) -> io::Result<()> {
        match self.read::<Count>(COUNT)? {
            Some(_) => Ok(()),
            None => self.write(COUNT, &Count { at: SystemTime::now(), uptime: host::uptime() }),
        }
    }

    pub(crate) fn counted(&self) -> Option<(SystemTime, Duration)> {
        let Count { at, uptime } = self.read(COUNT).ok()??;
        crate::process::lives_in(&self.0).then(|| (at, host::uptime().saturating_sub(uptime)))
    }

    pub(crate) fn record_start(&self, started: &Started) -> io::Result<()> {
        self.write(START, started)
    }

    pub(crate) fn record_result(&self, result: &Result<Finished, RunError>) -> io::Result<()> {
        self.write(RESULT, result)
    }

    pub(crate) fn progress(&self) -> io::Result<Progress> {
        let lost = |reason: &str| Ok(Progress::Settled(Err(RunError::Lost(reason.into()))));
        let Some(origin) = self.read::<Origin>(ORIGIN)? else {
            return lost("this host has no record of the sandbox");
        };
        if origin.boot_id != host::boot_id()? {
            return lost("the host rebooted");
        }
        if origin.version > FORMAT_VERSION {
            return lost("a newer version of Holdfast started the sandbox");
        }
        Ok(match self.read(RESULT)? {
            Some(result) => Progress::Settled(result),
            None => self.read(START)?.map_or(Progress::Unstarted, Progress::Started),
        })
    }

    /// For once QEMU has ended.
    pub(crate) async fn exit(&self, Finished { accel, started_at, verdict }: Finished) -> Exit {
        let PerStream { stdout, stderr } = self.outputs();
        let (files, files_trouble) = collected::accept(self.files(), verdict.files).await;
        Exit {
            ending: verdict.ending,
            stdout: Output { path: stdout, truncated: verdict.truncated.stdout },
            stderr: Output { path: stderr, truncated: verdict.truncated.stderr },
            files,
            files_trouble,
            accel,
            started_at,
            duration: verdict.duration,
            cpu_used: verdict.cpu_used,
            peak_memory_bytes: verdict.peak_memory_bytes,
        }
    }

    fn write(&self, name: &str, record: &impl Serialize) -> io::Result<()> {
        let partial = self.0.join("partial.json");
        fs::write(&partial, serde_json::to_vec(record)?)?;
        fs::rename(partial, self.0.join(name))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }
}
