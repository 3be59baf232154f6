//! Writes out the files that tasks left, each task's in a folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bucket_layout::{Digest, DownloadError, keys};
use reporter::Row;
use tempfile::{NamedTempFile, TempDir};

use crate::{Client, Error, archive};

/// Below `NAME_MAX`, with room for a hash.
const MAX_FOLDER_BYTES: usize = 200;

/// What became of one task's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Downloaded {
    /// Where they are.
    pub folder: PathBuf,
    /// How many were written. None if the folder was there already, and so was left alone.
    pub files: Option<u64>,
    /// Entries that were not safe to write, such as links that lead out of the folder.
    pub refused: u64,
}

impl Client {
    /// Downloads a row's files into a new folder in `to`. None if it has no files.
    pub async fn download(&self, row: &Row, to: &Path) -> Result<Option<Downloaded>, Error> {
        let Some(blob) = row.files() else { return Ok(None) };
        if let Some(present) = Downloaded::present(&row.task, to) {
            return Ok(Some(present));
        }
        let failed = |error| failure(&row.task, to, &error);
        let tar =
            fs::create_dir_all(to).and_then(|()| NamedTempFile::with_prefix_in(".holdfast-", to));
        let (file, tar) = tar.map_err(failed)?.into_parts();
        let (key, mut file) =
            (keys::output(row.job_id, blob.digest), tokio::fs::File::from_std(file));
        match self.bucket.download(&key, blob, &mut file).await {
            Err(DownloadError::Bucket(error)) => return Err(error.into()),
            Err(DownloadError::Disk(error)) => return Err(failed(error)),
            Ok(()) => {}
        }
        let (task, to) = (row.task.clone(), to.to_owned());
        self.surroundings.compute(move || Downloaded::unpack(&tar, &task, &to)).await.map(Some)
    }
}

impl Downloaded {
    /// Unpacks a task's tar. Its folder appears whole or not at all, and never replaces another.
    pub fn unpack(tar: &Path, task: &str, to: &Path) -> Result<Self, Error> {
        if let Some(present) = Self::present(task, to) {
            return Ok(present);
        }
        let folder = to.join(folder_name(task));
        let unpack = || {
            fs::create_dir_all(to)?;
            let draft = TempDir::with_prefix_in(".holdfast-", to)?;
            let root = draft.path().join("files");
            let counts = archive::unpack(File::open(tar)?, &root)?;
            fs::rename(root, &folder).map(|()| counts)
        };
        let (files, refused) = unpack().map_err(|error| failure(task, to, &error))?;
        Ok(Self { folder, files: Some(files), refused })
    }

    fn present(task: &str, to: &Path) -> Option<Self> {
        let folder = to.join(folder_name(task));
        folder.symlink_metadata().is_ok().then_some(Self { folder, files: None, refused: 0 })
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
}
