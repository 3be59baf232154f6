//! What is put in place ahead of a command: its user, working folder, files and standard input.
//!
//! A failure here is the command's, not the agent's. The first is kept, to be its ending.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags};

use crate::account::Account;
use crate::disks::Disks;
use crate::failure::Doing;
use crate::protocol::{Disk, Setting};

/// Outside the writable layer, so that it leaves no trace there.
pub(crate) const MOUNT_POINT: &str = "/dev/inputs";

pub(crate) struct Inputs(io::Result<Ready>);

pub(crate) struct Ready {
    pub(crate) account: Account,
    pub(crate) workdir: PathBuf,
    pub(crate) stdin: VecDeque<Vec<u8>>,
}

impl Default for Inputs {
    fn default() -> Self {
        Self(Err(io::Error::other("the command was not prepared")))
    }
}

impl Inputs {
    pub(crate) fn prepare(setting: &Setting, disks: &Disks) -> Self {
        Self(Ready::new(setting, disks))
    }

    pub(crate) fn workdir(&self) -> &Path {
        self.0.as_ref().map_or(Path::new("/"), |ready| &ready.workdir)
    }

    pub(crate) fn add_stdin(&mut self, data: Vec<u8>) {
        if let Ok(ready) = &mut self.0 {
            ready.stdin.push_back(data);
        }
    }

    pub(crate) fn add_file(&mut self, path: &str, offset: u64, data: &[u8]) {
        let Ok(ready) = &self.0 else { return };
        let written = ready.write_at(&ready.workdir.join(path), offset, data);
        if let Err(error) = written.doing(format_args!("write the file `{path}`")) {
            self.0 = Err(error);
        }
    }

    /// Something else that the command needs is not in place.
    pub(crate) fn fail(&mut self, error: &io::Error) {
        if self.0.is_ok() {
            self.0 = Err(io::Error::other(error.to_string()));
        }
    }

    pub(crate) fn finish(self) -> io::Result<Ready> {
        self.0.map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull => {
                io::Error::other(format!("{error}\nhelp: inputs count toward `disk`; raise it"))
            }
            _ => error,
        })
    }
}

impl Ready {
    /// With no inputs, in a working folder that may be missing.
    pub(crate) fn bare(user: &str, workdir: PathBuf) -> io::Result<Self> {
        Ok(Self { account: Account::look_up(user)?, workdir, stdin: VecDeque::new() })
    }

    fn new(Setting { user, workdir, places, .. }: &Setting, disks: &Disks) -> io::Result<Self> {
        let ready = Self::bare(user, workdir.into())?;
        ready
            .create_folders(&ready.workdir)
            .doing(format_args!("create the working folder `{workdir}`"))?;
        if !places.is_empty() {
            ready.copy_inputs(disks.path(Disk::Inputs), places)?;
        }
        Ok(ready)
    }

    /// Copies, where a mount would do for reading: a command may rename or remove its inputs.
    fn copy_inputs(&self, disk: &Path, places: &[String]) -> io::Result<()> {
        fs::create_dir(MOUNT_POINT)?;
        rustix::mount::mount(disk, MOUNT_POINT, "erofs", MountFlags::RDONLY, None)
            .doing("mount the inputs as EROFS")?;
        for (number, place) in places.iter().enumerate() {
            let target: PathBuf = self.workdir.join(place).components().collect();
            self.create_folders(target.parent().unwrap_or(&target))
                .and_then(|()| self.copy(&Path::new(MOUNT_POINT).join(number.to_string()), &target))
                .doing(format_args!("put an input at `{place}`"))?;
        }
        rustix::mount::unmount(MOUNT_POINT, UnmountFlags::empty())?;
        fs::remove_dir(MOUNT_POINT)
    }

    /// A folder that is already there keeps its owner, its mode and its other files.
    fn copy(&self, source: &Path, target: &Path) -> io::Result<()> {
        let found = fs::symlink_metadata(source)?;
        let mode = found.permissions().mode() & 0o777;
        if found.is_dir() {
            if !target.is_dir() {
                let _ = fs::remove_file(target);
                self.create_folder(target, mode | 0o700)?;
            }
            return fs::read_dir(source)?.try_for_each(|entry| {
                let name = entry?.file_name();
                self.copy(&source.join(&name), &target.join(&name))
            });
        }
        // Replace a link, not what it points to. `/etc/hosts` cannot go, and is overwritten.
        let _ = fs::remove_file(target);
        if found.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
            return self.account.own_path(target);
        }
        let mut file = self.create_file(target)?;
        io::copy(&mut File::open(source)?, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode | 0o600))?;
        file.set_modified(found.modified()?)
    }

    fn write_at(&self, path: &Path, offset: u64, data: &[u8]) -> io::Result<()> {
        let file = if offset == 0 {
            self.create_folders(path.parent().unwrap_or(path))?;
            self.create_file(path)?
        } else {
            File::options().write(true).open(path)?
        };
        file.write_all_at(data, offset)
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        // The image may have a pipe there, which nobody will ever read.
        options.write(true).create(true).truncate(true).custom_flags(libc::O_NONBLOCK);
        let file = options.open(path)?;
        self.account.own(&file)?;
        Ok(file)
    }

    pub(crate) fn create_folders(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
        // Once `a` is made, `a/..` is there too.
        let mut missing = missing.into_iter().rev().filter(|folder| !folder.is_dir());
        missing.try_for_each(|folder| self.create_folder(folder, 0o755))
    }

    fn create_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().mode(mode).create(path)?;
        self.account.own_path(path)
    }
}
