//! Starts a command's main process.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::failure::Doing;
use crate::inputs::Ready;
use crate::protocol::Start;
use crate::wakeups;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns the process's id.
pub(crate) fn spawn(
    start: &Start,
    Ready { account, workdir, .. }: &Ready,
    stdin: PipeReader,
    [stdout, stderr]: [PipeWriter; 2],
) -> io::Result<i32> {
    let (program, arguments) =
        start.argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    // Opening `/dev/stdout` opens the pipe anew, which only its owner may do.
    for pipe in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
        if !account.is_root() {
            account.own(pipe)?;
        }
    }
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut command = Command::new(program);
    command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr).current_dir(workdir);
    command.env_clear();
    command.envs([("PATH", DEFAULT_PATH), ("HOME", &account.home), ("HOSTNAME", &hostname)]);
    command.envs(&start.env);
    command.envs(start.secrets.iter().map(|(name, value)| (name, OsStr::from_bytes(&value.0))));
    let account = account.clone();
    // SAFETY: the agent has one thread, so the child of its `fork` may do anything.
    unsafe {
        command.pre_exec(move || {
            wakeups::mask_child_signal(libc::SIG_UNBLOCK);
            rustix::process::setsid()?;
            account.assume()
        })
    };
    match command.spawn() {
        Ok(child) => Ok(child.id() as i32),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let help =
                "\nhelp: no shell splits `command`; give each argument as a string of its own";
            Err(io::Error::other(format!(
                "cannot run `{program}`: the image has no such command, or lacks its interpreter{}",
                if program.contains(' ') { help } else { "" }
            )))
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(io::Error::other(format!(
                "cannot run `{program}`: it is not executable\nhelp: name its interpreter first, such as `sh`"
            )))
        }
        Err(error) => Err(error).doing(format_args!("run `{program}`")),
    }
}
