//! Runs the system's programs, never through a shell.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Error, Result};

/// Enough of a failed program's last words to show the cause, and to fit on a screen.
const MAX_QUOTED_LINES: usize = 20;

/// A command for `name`, which the Debian package `package` provides.
pub(crate) fn find(name: &str, package: &str) -> Result<Command> {
    // Debian leaves the sbin folders out of an ordinary user's PATH.
    let mut path = env::var_os("PATH").unwrap_or_else(|| OsString::from("/usr/bin:/bin"));
    path.push(":/usr/sbin:/sbin");
    let program = which::which_in(name, Some(path), "/").map_err(|_| {
        Error::host(
            format!("{name} is not installed"),
            format!("install it; on Debian or Ubuntu: sudo apt-get install {package}"),
        )
    })?;
    let mut command = Command::new(program);
    // Messages are parsed, and a timestamp from the caller's environment would change the output.
    command.env("LC_ALL", "C").env_remove("SOURCE_DATE_EPOCH").stdin(Stdio::null());
    Ok(command)
}

/// Runs `command` and returns its standard output. A failure quotes it, and suggests `help`.
pub(crate) fn run(command: &mut Command, help: &str) -> Result<String> {
    try_run(command).map_err(|problem| Error::host(problem, help))
}

/// As [`run`], for callers that decide from the message whose fault a failure is.
pub(crate) fn try_run(command: &mut Command) -> Result<String, String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    let output = command.output().map_err(|cause| format!("cannot run {name}: {cause}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<&str> = stdout.lines().chain(stderr.lines()).collect();
    let last = &lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..];
    Err(format!("{name} failed ({}):\n  {}", output.status, last.join("\n  ")))
}
