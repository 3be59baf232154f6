//! Writes a file that a user has named, so that a failure leaves what was there.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// The next content of a file. Dropping it changes nothing.
pub(crate) struct Replacement {
    file: File,
    /// Where it is, and where it goes. None for a pipe or a device, which is written directly.
    rename: Option<(TempPath, PathBuf)>,
}

impl Replacement {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Err(io::Error::other("this needs a file's name"));
        }
        let old = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => Some(old?),
        };
        if old.as_ref().is_some_and(|it| !it.is_file()) {
            return Ok(Self { file: File::create(path)?, rename: None });
        }
        // Through a link, not over it.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // Otherwise the error would name the draft.
        fs::metadata(folder)?;
        let permissions = old.map_or(Permissions::from_mode(0o666), |it| it.permissions());
        let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        let (file, draft) = draft.into_parts();
        Ok(Self { file, rename: Some((draft, path)) })
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        let Some((draft, path)) = self.rename else { return Ok(()) };
        self.file.sync_all()?;
        Ok(draft.persist(path)?)
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changes_only_at_the_commit_and_keeps_its_link_and_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        Replacement::of(&link).unwrap().write_all(b"half").unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

        let mut next = Replacement::of(&link).unwrap();
        next.write_all(b"new").and_then(|()| next.commit()).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(link.is_symlink());
    }
}
