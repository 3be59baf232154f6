//! Calls and their endings, as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use guest_agent::protocol::NOT_EXECUTABLE;
use serde::{Deserialize, Serialize};

use crate::{Action, Call, Ending, Operation, Refusal, Size};

/// A command and its variables together: what Linux allows, less a quarter for the sandbox's own.
const MAX_COMMAND_BYTES: usize = 3 << 19;

/// `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// What shells make of these endings.
const SIGNAL_EXIT_BASE: i32 = 128;
const NOT_RUNNABLE: i32 = 127;
const NOT_PERMITTED: i32 = 126;
const TIMED_OUT: i32 = 124;

/// It has exactly one of `command`, `port`, `read`, `write`, `pack` and `unpack`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "see openapi.yaml")]
pub struct CallJson {
    pub command: Option<Vec<String>>,
    pub port: Option<u16>,
    pub read: Option<String>,
    pub write: Option<String>,
    pub pack: Option<String>,
    pub unpack: Option<String>,
    pub env: BTreeMap<String, String>,
    pub terminal: Option<Size>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub timeout_seconds: Option<f64>,
    pub stdin: Option<String>,
    pub stdin_base64: Option<String>,
}

impl CallJson {
    /// Takes out the input that came with it.
    pub fn take_stdin(&mut self) -> Result<Vec<u8>, Refusal> {
        match (self.stdin.take(), self.stdin_base64.take()) {
            (text, None) => Ok(text.unwrap_or_default().into()),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|it| Refusal::bad_request(format!("`stdin_base64`: {it}"))),
            _ => Err(Refusal::bad_request("give one of `stdin` and `stdin_base64`")),
        }
    }

    /// Checks it, also for being the operation that was authorised.
    pub fn check(self, operation: Operation) -> Result<Call, Refusal> {
        let Self { command, port, read, write, pack, unpack, env, terminal, user, workdir, .. } =
            self;
        let bytes = command.iter().flatten().map(|word| word.len() + 1).sum::<usize>();
        check_env(&env, MAX_COMMAND_BYTES.saturating_sub(bytes))?;
        let is_bad = |path: &String| path.len() > MAX_PATH_BYTES || path.contains('\0');
        let has_bad_path =
            [&read, &write, &pack, &unpack, &user, &workdir].into_iter().flatten().any(is_bad);
        let timeout = self.timeout_seconds.map(Duration::try_from_secs_f64).transpose();
        if bytes > MAX_COMMAND_BYTES || command.iter().flatten().any(|word| word.contains('\0')) {
            return Err(Refusal::bad_request("a command has at most 1.5 MiB, and no NUL"));
        } else if has_bad_path {
            return Err(Refusal::bad_request(format!(
                "a path has at most {MAX_PATH_BYTES} bytes, and no NUL"
            )));
        } else if self.stdin.is_some() || self.stdin_base64.is_some() {
            return Err(Refusal::bad_request("on a channel, input goes in binary frames"));
        }
        let exec = command.filter(|argv| !argv.is_empty()).map(|argv| Action::Exec {
            argv,
            env,
            terminal,
        });
        let files = [
            read.map(Action::Read),
            write.map(Action::Write),
            pack.map(Action::Pack),
            unpack.map(Action::Unpack),
        ];
        let mut actions = [exec, port.map(Action::Connect)].into_iter().chain(files).flatten();
        match (actions.next(), actions.next(), timeout) {
            (.., Err(_)) => Err(Refusal::bad_request("`timeout_seconds` is out of range")),
            (Some(action), None, Ok(timeout)) if Operation::of(&action) == operation => {
                Ok(Call { action, user, workdir, timeout })
            }
            _ => Err(Refusal::bad_request(match operation {
                Operation::Files => "give exactly one of `read`, `write`, `pack` and `unpack`",
                Operation::Forward => "give a `port`, and no command or file",
                _ => "give a `command` of at least one word, and no port or file",
            })),
        }
    }
}

impl From<Call> for CallJson {
    fn from(Call { action, user, workdir, timeout }: Call) -> Self {
        let rest = Self {
            user,
            workdir,
            timeout_seconds: timeout.map(|it| it.as_secs_f64()),
            ..Self::default()
        };
        match action {
            Action::Exec { argv, env, terminal } => {
                Self { command: Some(argv), env, terminal, ..rest }
            }
            // Only a worker starts one.
            Action::Serve { .. } => rest,
            Action::Connect(port) => Self { port: Some(port), ..rest },
            Action::Read(path) => Self { read: Some(path), ..rest },
            Action::Write(path) => Self { write: Some(path), ..rest },
            Action::Pack(path) => Self { pack: Some(path), ..rest },
            Action::Unpack(path) => Self { unpack: Some(path), ..rest },
        }
    }
}

pub(crate) fn check_env(env: &BTreeMap<String, String>, max_bytes: usize) -> Result<(), Refusal> {
    let is_bad = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    if env.iter().any(|pair| is_bad(&pair)) {
        Err(Refusal::bad_request("a variable needs a name without `=`, and cannot hold a NUL"))
    } else if env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > max_bytes {
        Err(Refusal::bad_request(format!("the variables are over the limit of {max_bytes} bytes")))
    } else {
        Ok(())
    }
}

/// How a call ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndingJson {
    /// As a shell would have it.
    pub exit_code: i32,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// Whether its time-out did.
    pub timed_out: bool,
    /// Why it could not start.
    pub not_runnable: Option<String>,
}

impl From<Ending> for EndingJson {
    fn from(ending: Ending) -> Self {
        let exited =
            |exit_code| Self { exit_code, signal: None, timed_out: false, not_runnable: None };
        let killed = |signal| Self {
            signal: Some(signal),
            ..exited(SIGNAL_EXIT_BASE.saturating_add(signal))
        };
        match ending {
            Ending::Exited(code) => exited(code),
            Ending::Signalled(signal) => killed(signal),
            Ending::OutOfMemory | Ending::Stopped => killed(9),
            Ending::TimedOut => Self { timed_out: true, ..exited(TIMED_OUT) },
            Ending::NotRunnable(cause) => {
                let code =
                    if cause.ends_with(NOT_EXECUTABLE) { NOT_PERMITTED } else { NOT_RUNNABLE };
                Self { not_runnable: Some(cause), ..exited(code) }
            }
        }
    }
}

impl From<EndingJson> for Ending {
    fn from(json: EndingJson) -> Self {
        match json {
            EndingJson { not_runnable: Some(cause), .. } => Self::NotRunnable(cause),
            EndingJson { timed_out: true, .. } => Self::TimedOut,
            EndingJson { signal: Some(signal), .. } => Self::Signalled(signal),
            EndingJson { exit_code, .. } => Self::Exited(exit_code),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_one_thing_and_the_one_that_its_token_was_checked_for() {
        let check = |json, operation| {
            serde_json::from_str::<CallJson>(json).unwrap().check(operation).is_ok()
        };
        assert!(check(r#"{"command": ["true"]}"#, Operation::Exec));
        assert!(check(r#"{"read": "a"}"#, Operation::Files));
        assert!(!check(r#"{"command": ["true"]}"#, Operation::Files));
        assert!(!check(r#"{"read": "a", "command": ["true"]}"#, Operation::Files));
        assert!(!check(r#"{"command": ["true"], "timeout_seconds": -1}"#, Operation::Exec));
        assert!(!check(r#"{"command": ["true"], "env": {"A=B": ""}}"#, Operation::Exec));
    }
}
