//! Reads what a sandbox has printed and left, in little memory whatever its size.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bucket_layout::Blob;
use bucket_layout::live::Tail;
use reporter::Captured;
use sandbox::RunError;

use crate::sandboxes::{Attachment, Exit, Output};

/// It hashes every file, so it runs off the daemon's loops.
pub(super) async fn collect(exit: sandbox::Exit, refusals: Vec<String>) -> Result<Exit, RunError> {
    let collected =
        tokio::task::spawn_blocking(|| read(exit, refusals)).await.map_err(io::Error::other);
    collected.flatten().map_err(|error| RunError::Lost(format!("cannot read its output: {error}")))
}

fn read(exit: sandbox::Exit, refusals: Vec<String>) -> io::Result<Exit> {
    let output = |sandbox::Output { path, truncated }| -> io::Result<Output> {
        let mut start = Vec::new();
        File::open(&path)?.take(Captured::START_BYTES as u64).read_to_end(&mut start)?;
        Ok(Output { start: start.into(), whole: attach(path)?, truncated })
    };
    Ok(Exit {
        ending: exit.ending,
        stdout: output(exit.stdout)?,
        stderr: output(exit.stderr)?,
        files: exit.files.map(attach).transpose()?,
        files_trouble: exit.files_trouble,
        refusals,
        accel: exit.accel.to_string(),
        started_at: exit.started_at.try_into().unwrap_or_default(),
        duration: exit.duration,
        cpu_used: exit.cpu_used,
        peak_memory_bytes: Some(exit.peak_memory_bytes).filter(|&bytes| bytes > 0),
    })
}

/// A large file is synced here, so that spooling it does not hold the daemon up.
fn attach(path: PathBuf) -> io::Result<Attachment> {
    let blob = Blob::of_file(&path)?;
    if blob.bytes >= Captured::START_BYTES as u64 {
        File::open(&path)?.sync_data()?;
    }
    Ok(Attachment { path, blob })
}

pub(super) fn tail(path: &Path, after: u64, max_bytes: u64) -> io::Result<Tail> {
    let mut file = File::open(path)?;
    let offset = file.metadata()?.len().saturating_sub(max_bytes).max(after);
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(Tail { offset, bytes: bytes.into() })
}
