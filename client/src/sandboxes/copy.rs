//! Copies files and folders to and from a sandbox, as `cp -r` would.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use bucket_layout::SandboxName;
use bytes::{Buf, Bytes};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use worker_api::{Action, CHUNK_BYTES, Call, Complaint, Ending, Handles, Order, Stream, wiring};

use super::Sandboxes;
use crate::{Error, archive};

/// A guest could send for ever. This is the largest disk that one has.
const MAX_ARCHIVE_BYTES: u64 = 1 << 40;

/// What came out of a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Copied {
    /// Where it is.
    pub path: PathBuf,
    /// How many files and links.
    pub files: u64,
    /// Entries that were not safe to write, such as links that lead out of it.
    pub refused: u64,
}

impl Sandboxes<'_> {
    /// Into the folder `to` if there is one or it ends in `/`, and otherwise under that name.
    pub async fn copy_in(
        &self,
        from: &Path,
        (target, to): (&SandboxName, &str),
        user: Option<String>,
    ) -> Result<(), Error> {
        let unreadable =
            |error| Error::Input(format!("{error}\nhelp: check the path on this machine"));
        fs::metadata(from)
            .map_err(|error| unreadable(format!("cannot read `{}`: {error}", from.display())))?;
        let (name, to) = match is_contents(from) {
            true => (Some(".".as_ref()), format!("{to}/")),
            false => (None, to.to_owned()),
        };
        let ((Handles { input, control, output }, ends), from) = (wiring(), from.to_owned());
        let packing = spawn_blocking(move || {
            // The input stays open until the guest has been told, or it would take half for the whole.
            let packed = guest_agent::pack_into(
                BufWriter::with_capacity(CHUNK_BYTES, Feed(&input)),
                &from,
                name,
            );
            packed.inspect_err(|_| drop(control.send(Order::Close)))
        });
        let hearing = spawn_blocking(move || Heard::new(output).finish());
        let call = Call { action: Action::Unpack(to), user, workdir: None, timeout: None };
        let ending = self.call(target, call, ends).await?;
        match (packing.await.map_err(io::Error::other)?, ending) {
            (Err(error), Ending::Stopped) => Err(unreadable(error.to_string())),
            (_, ending) => judge(ending, &hearing.await.map_err(io::Error::other)?),
        }
    }

    /// Likewise. Nothing is written, or points, outside the copy, and nothing is changed unless all has arrived.
    pub async fn copy_out(
        &self,
        (target, from): (&SandboxName, &str),
        to: &Path,
        user: Option<String>,
    ) -> Result<Copied, Error> {
        let is_folder = to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = Path::new(from).file_name().filter(|_| is_folder && !is_contents(from.as_ref()));
        let path = std::path::absolute(name.map_or(to.to_owned(), |name| to.join(name)))?;
        let failed = |error: io::Error| {
            Error::Download(format!(
                "cannot write {}: {error}\nhelp: check the path, and the space on its disk",
                path.display()
            ))
        };
        // The user's own path is followed, and no link below it.
        let place = path.canonicalize().unwrap_or(path.clone());
        let is_stream = fs::metadata(&path).is_ok_and(|it| !it.is_file() && !it.is_dir());
        let beside = &match place.parent() {
            _ if is_stream => env::temp_dir(),
            Some(folder) if !place.is_dir() => folder.to_owned(),
            _ => place.clone(),
        };
        let draft = fs::create_dir_all(beside)
            .and_then(|()| TempDir::with_prefix_in(".holdfast-", beside))
            .map_err(failed)?;

        let ((Handles { output, .. }, ends), root) = (wiring(), draft.path().join("files"));
        let into = root.clone();
        let unpacking = spawn_blocking(move || {
            let mut heard = Heard::new(output);
            let counts = archive::unpack_within((&mut heard).take(MAX_ARCHIVE_BYTES), &into, 1);
            let complaint = if counts.is_ok() { heard.finish() } else { heard.complaint };
            (counts, complaint)
        });
        let call =
            Call { action: Action::Pack(from.to_owned()), user, workdir: None, timeout: None };
        let ending = self.call(target, call, ends).await;
        let (counts, complaint) = unpacking.await.map_err(io::Error::other)?;
        match ending? {
            Ending::Stopped if counts.is_err() => {}
            ending => judge(ending, &complaint)?,
        }
        let (files, refused) = counts.map_err(failed)?;
        let top = fs::read_dir(&root)
            .and_then(|mut entries| entries.next().ok_or(io::ErrorKind::InvalidData)?);
        let deliver = |top: fs::DirEntry| match is_stream {
            true => io::copy(&mut File::open(top.path())?, &mut File::create(&path)?).map(drop),
            false => merge(&top.path(), &place),
        };
        top.and_then(deliver).map_err(failed)?;
        Ok(Copied { path, files, refused })
    }
}

/// Whether a path ends in `.`, which stands for what is in a folder.
fn is_contents(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').find(|it| !it.is_empty())
        == Some(b".")
}

/// Moves `new` to `place`. A folder that is there keeps its other files, and a file its mode.
fn merge(new: &Path, place: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !(is_folder(new) && is_folder(place)) {
        if let [Ok(fresh), Ok(old)] = [new, place].map(fs::symlink_metadata)
            && fresh.is_file()
            && old.is_file()
        {
            fs::set_permissions(new, Permissions::from_mode(old.mode() & 0o777))?;
        }
        return fs::rename(new, place);
    }
    fs::read_dir(new)?
        .try_for_each(|entry| entry.and_then(|it| merge(&it.path(), &place.join(it.file_name()))))
}

fn judge(ending: Ending, complaint: &Complaint) -> Result<(), Error> {
    let cause = match ending {
        Ending::Exited(0) => return Ok(()),
        Ending::NotRunnable(cause) => cause,
        Ending::Exited(_) => complaint.to_string(),
        _ => {
            return Err(Error::Unable(
                "the copy was killed in the sandbox\nhelp: it may be short of memory".to_owned(),
            ));
        }
    };
    Err(Error::Input(format!("in the sandbox: {cause}")))
}

struct Feed<'a>(&'a mpsc::Sender<Vec<u8>>);

impl Write for Feed<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(data.to_vec())
            .map(|()| data.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a call's standard output, and keeps the start of its standard error.
struct Heard {
    output: mpsc::Receiver<(Stream, Vec<u8>)>,
    unread: Bytes,
    complaint: Complaint,
}

impl Heard {
    fn new(output: mpsc::Receiver<(Stream, Vec<u8>)>) -> Self {
        Self { output, unread: Bytes::new(), complaint: Complaint::default() }
    }

    fn finish(mut self) -> Complaint {
        let _ = io::copy(&mut (&mut self).take(MAX_ARCHIVE_BYTES), &mut io::sink());
        self.complaint
    }
}

impl Read for Heard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.output.blocking_recv() {
                Some((Stream::Stdout, data)) => self.unread = data.into(),
                Some((Stream::Stderr, data)) => self.complaint.hear(&data),
                None => break,
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}
