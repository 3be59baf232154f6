//! Starts processes, each as a user and in a session of its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::stdio;

use crate::account::Account;
use crate::failure::Doing;
use crate::inputs::Ready;
use crate::protocol::{NOT_EXECUTABLE, Secret};
use crate::{boot, wakeups};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Standard input, output and error.
pub(crate) type Streams = [OwnedFd; 3];

pub(crate) struct Program<'a> {
    pub(crate) argv: &'a [String],
    pub(crate) env: &'a BTreeMap<String, String>,
    pub(crate) secrets: &'a BTreeMap<String, Secret>,
}

impl Program<'_> {
    /// Returns the process's id.
    pub(crate) fn spawn(self, ready: &Ready, streams: Streams) -> io::Result<i32> {
        let Ready { account, workdir, .. } = ready;
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        // Opening `/dev/stdout` opens the pipe anew, which only its owner may do.
        if !account.is_root() {
            streams.iter().try_for_each(|stream| account.own(stream))?;
        }
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (mut command, [stdin, stdout, stderr]) = (Command::new(program), streams);
        command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr).current_dir(workdir);
        command.env_clear();
        command.envs([("PATH", DEFAULT_PATH), ("HOME", &account.home), ("HOSTNAME", &hostname)]);
        command.envs(self.env);
        command.envs(self.secrets.iter().map(|(name, value)| (name, OsStr::from_bytes(&value.0))));
        let account = account.clone();
        // SAFETY: the agent has one thread, so the child of its `fork` may do anything.
        unsafe { command.pre_exec(move || leave_agent(&account)) };
        command.spawn().map(|child| child.id() as i32).or_else(|error| explain(program, error))
    }
}

/// Does some work of the agent's own in a process, where it may block. Returns that process's id.
pub(crate) fn fork(
    Ready { account, workdir, .. }: &Ready,
    [stdin, stdout, stderr]: Streams,
    work: impl FnOnce() -> io::Result<()>,
) -> io::Result<i32> {
    // SAFETY: the agent has one thread, so the child may do anything.
    match unsafe { libc::fork() } {
        ..0 => return Err(io::Error::last_os_error()).doing("start a process"),
        0 => {}
        pid => return Ok(pid),
    }
    let done = (|| {
        stdio::dup2_stdin(&stdin)?;
        stdio::dup2_stdout(&stdout)?;
        stdio::dup2_stderr(&stderr)?;
        close_the_rest();
        leave_agent(account)?;
        std::env::set_current_dir(workdir).and_then(|()| work())
    })();
    let code =
        done.inspect_err(|error| eprintln!("{error}")).map_or_else(|error| errno(&error), |()| 0);
    // SAFETY: it ends the process, so nothing that `close_the_rest` has closed is closed again.
    unsafe { libc::_exit(code) }
}

/// An error that has been given words keeps its kind, and not its number.
fn errno(error: &io::Error) -> i32 {
    use libc::{EACCES, EEXIST, EIO, EISDIR, ENAMETOOLONG, ENOENT, ENOSPC, ENOTDIR, EROFS};
    let known = [ENOENT, EACCES, EEXIST, ENOTDIR, EISDIR, ENOSPC, EROFS, ENAMETOOLONG];
    known
        .into_iter()
        .find(|&it| io::Error::from_raw_os_error(it).kind() == error.kind())
        .unwrap_or(EIO)
}

/// Another channel's input would never end while this process held its pipe.
fn close_the_rest() {
    // SAFETY: the calls take only numbers, and the caller uses none of those descriptors again.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            (3..boot::MAX_OPEN_FILES).for_each(|fd| _ = libc::close(fd.into()));
        }
    }
}

fn leave_agent(account: &Account) -> io::Result<()> {
    wakeups::mask_child_signal(libc::SIG_UNBLOCK);
    rustix::process::setsid()?;
    // It fails unless the input is a terminal.
    let _ = rustix::process::ioctl_tiocsctty(stdio::stdin());
    account.assume()
}

fn explain(program: &str, error: io::Error) -> io::Result<i32> {
    match error.kind() {
        io::ErrorKind::NotFound => {
            let help =
                "\nhelp: no shell splits `command`; give each argument as a string of its own";
            Err(io::Error::other(format!(
                "cannot run `{program}`: the image has no such command, or lacks its interpreter{}",
                if program.contains(' ') { help } else { "" }
            )))
        }
        io::ErrorKind::PermissionDenied => {
            Err(io::Error::other(format!("cannot run `{program}`: {NOT_EXECUTABLE}")))
        }
        _ => Err(error).doing(format_args!("run `{program}`")),
    }
}
