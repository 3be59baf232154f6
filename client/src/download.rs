//! Writes out the files that tasks left, each task's in a folder of its own.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bucket_layout::{Digest, DownloadError, keys};
use jiff::Timestamp;
use reporter::Row;
use tempfile::{NamedTempFile, TempDir};

use crate::{Client, Error, archive};

/// Below `NAME_MAX`, with room for a hash.
const MAX_FOLDER_BYTES: usize = 200;

/// What became of one task's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Downloaded {
    /// Where they belong.
    pub folder: PathBuf,
    /// Whether they are there.
    pub state: FolderState,
    /// How many were written now.
    pub files: u64,
    /// Entries that were not safe to write, such as links that lead out of the folder.
    pub refused: u64,
}

/// What a download found or made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FolderState {
    /// It was written now.
    Written,
    /// It was written earlier, from the same result.
    Present,
    /// Something else is there, and was left alone.
    InTheWay,
}

/// The folder for one task's files.
#[derive(Debug, Clone)]
pub struct Destination {
    to: PathBuf,
    task: String,
    overwrite: bool,
}

impl Client {
    /// Downloads a row's files. None if it has none.
    pub async fn download(
        &self,
        row: &Row,
        place: Destination,
    ) -> Result<Option<Downloaded>, Error> {
        let Some(blob) = row.files() else { return Ok(None) };
        if place.is_in_the_way() {
            let state = if place.is_dated(row.finished_at) {
                FolderState::Present
            } else {
                FolderState::InTheWay
            };
            return Ok(Some(Downloaded { folder: place.folder(), state, files: 0, refused: 0 }));
        }
        let failed = |error| failure(&place.task, &place.to, &error);
        let tar = fs::create_dir_all(&place.to)
            .and_then(|()| NamedTempFile::with_prefix_in(".holdfast-", &place.to));
        let (file, tar) = tar.map_err(failed)?.into_parts();
        let (key, mut file) =
            (keys::output(row.job_id, blob.digest), tokio::fs::File::from_std(file));
        match self.bucket.download(&key, blob, &mut file).await {
            Err(DownloadError::Bucket(error)) => return Err(error.into()),
            Err(DownloadError::Disk(error)) => return Err(failed(error)),
            Ok(()) => {}
        }
        let finished_at = row.finished_at;
        self.surroundings.compute(move || place.unpack(&tar, finished_at)).await.map(Some)
    }
}

impl Destination {
    /// A folder in `to`, named after the task.
    pub fn new(to: &Path, task: &str, overwrite: bool) -> Result<Self, Error> {
        if to.metadata().is_ok_and(|found| !found.is_dir()) {
            return Err(Error::Input(format!(
                "{} is not a folder\nhelp: check --to",
                to.display()
            )));
        }
        Ok(Self { to: to.to_owned(), task: task.to_owned(), overwrite })
    }

    /// Its path.
    pub fn folder(&self) -> PathBuf {
        self.to.join(folder_name(&self.task))
    }

    /// Whether something is there that must stay.
    pub fn is_in_the_way(&self) -> bool {
        !self.overwrite && self.folder().symlink_metadata().is_ok()
    }

    /// Unpacks a task's tar. The folder appears whole or not at all, and is dated when the task
    /// ended, which tells it from that of another result.
    pub fn unpack(&self, tar: &Path, finished_at: Timestamp) -> Result<Downloaded, Error> {
        let folder = self.folder();
        let unpack = || {
            fs::create_dir_all(&self.to)?;
            let draft = TempDir::with_prefix_in(".holdfast-", &self.to)?;
            let root = draft.path().join("files");
            let counts = archive::unpack(File::open(tar)?, &root)?;
            if self.overwrite && folder.symlink_metadata().is_ok() {
                fs::rename(&folder, draft.path().join("replaced"))?;
            }
            fs::rename(root, &folder)?;
            let since_epoch =
                Duration::from_secs(finished_at.as_second().try_into().unwrap_or_default());
            File::open(&folder)?.set_modified(UNIX_EPOCH + since_epoch).map(|()| counts)
        };
        let (files, refused) = unpack().map_err(|error| failure(&self.task, &self.to, &error))?;
        Ok(Downloaded { folder, state: FolderState::Written, files, refused })
    }

    /// Our dates are whole seconds, since not every file system keeps more. One with a fraction is
    /// that of a folder which somebody else made in the same second.
    fn is_dated(&self, time: Timestamp) -> bool {
        let found = self.folder().symlink_metadata();
        found.is_ok_and(|found| (found.mtime(), found.mtime_nsec()) == (time.as_second(), 0))
    }
}

fn failure(task: &str, to: &Path, error: &std::io::Error) -> Error {
    Error::Download(format!(
        "cannot write the files of task `{task}` to {}: {error}\nhelp: check --to, and the space on its disk",
        to.display()
    ))
}

/// One name for each id. What a shell or a file system would read as more than a name is written as
/// in a URL, and a long one is cut and ends in a hash.
fn folder_name(task: &str) -> String {
    let mut name = String::new();
    for (at, c) in task.char_indices() {
        if name.len() >= MAX_FOLDER_BYTES {
            return format!("{name}%-{:.16}", Digest::of(task.as_bytes()));
        } else if matches!(c, '/' | '%' | '\\')
            || c.is_ascii_control()
            || (at == 0 && matches!(c, '.' | '-'))
        {
            name += &format!("%{:02X}", u32::from(c));
        } else {
            name.push(c);
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_has_a_folder_of_its_own_inside_the_destination() {
        let names = ["007", "HumanEval/0", "HumanEval%2F0", "..", "-rf", "é x"].map(folder_name);
        assert_eq!(names, ["007", "HumanEval%2F0", "HumanEval%252F0", "%2E.", "%2Drf", "é x"]);
        let [one, other] = ["a", "b"].map(|end| folder_name(&("/".repeat(1000) + end)));
        assert!(one != other && one.len() <= 255);
    }

    #[test]
    fn a_folder_that_a_user_made_in_the_second_that_its_task_ended_is_not_a_download() {
        let to = tempfile::tempdir().unwrap();
        let place = Destination::new(to.path(), "task", false).unwrap();
        fs::create_dir(place.folder()).unwrap();
        let is_ours = |millis| {
            let date = UNIX_EPOCH + Duration::from_millis(millis);
            File::open(place.folder()).unwrap().set_modified(date).unwrap();
            place.is_dated(Timestamp::from_millisecond(7_400).unwrap())
        };
        assert_eq!([7_000, 7_400, 7_900, 8_000].map(is_ours), [true, false, false, false]);
    }
}
