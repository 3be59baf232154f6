//! What came of a run.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use guest_agent::protocol;
use serde::{Deserialize, Serialize};

use crate::Accel;

/// Of each stream. It bounds what a guest can make the host store.
pub const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Text from a guest goes into logs and reports, which a few lines serve better than a page.
const MAX_GUEST_TEXT_CHARS: usize = 1000;

/// A command that is over, however it went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exit {
    /// Why it is over.
    pub ending: Ending,
    /// Its standard output.
    pub stdout: Output,
    /// Its standard error.
    pub stderr: Output,
    /// A tar of what was collected, which exists until the sandbox is released. `None` if nothing
    /// matched.
    pub files: Option<PathBuf>,
    /// Why files are missing or incomplete.
    pub files_trouble: Option<String>,
    /// What ran its VM.
    pub accel: Accel,
    /// When it started, by the host's clock.
    pub started_at: SystemTime,
    /// How long it ran, whenever its result was collected.
    pub duration: Duration,
    /// User and system time of its processes; of the whole VM if the guest could not say.
    pub cpu_used: Duration,
    /// The most memory that it was seen to hold; 0 if the guest could not say.
    pub peak_memory_bytes: u64,
}

/// One stream of a command's output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// A file with the exact bytes, which exists until the sandbox is released.
    pub path: PathBuf,
    /// Whether the command is known to have written more than the file holds.
    pub truncated: bool,
}

/// Why a command is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Its main process exited with this code.
    Exited(i32),
    /// This signal killed its main process.
    Signalled(i32),
    /// It could not be started, for this reason.
    NotRunnable(String),
    /// It failed after the guest had run out of memory.
    OutOfMemory,
    /// It ran past its time-out.
    TimedOut,
    /// The caller stopped it.
    Stopped,
    /// The guest's kernel panicked, rebooted or powered off under it.
    GuestCrashed(String),
}

impl Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => write!(f, "killed by signal {signal}"),
            Self::NotRunnable(reason) | Self::GuestCrashed(reason) => f.write_str(reason),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}

impl From<protocol::Ending> for Ending {
    fn from(ending: protocol::Ending) -> Self {
        match ending {
            protocol::Ending::Exited(code) => Self::Exited(code),
            protocol::Ending::Signalled(signal) => Self::Signalled(signal),
            protocol::Ending::NotRunnable(reason) => Self::NotRunnable(printable(&reason)),
            protocol::Ending::OutOfMemory => Self::OutOfMemory,
            protocol::Ending::TimedOut => Self::TimedOut,
            protocol::Ending::Stopped => Self::Stopped,
        }
    }
}

/// Why a run has no [`Exit`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RunError {
    /// The template does not boot or mount. If others do on this host, another host would fare no better.
    #[error("{0}")]
    Template(String),
    /// The template boots, and its warm line fails.
    #[error("{0}")]
    Warm(String),
    /// This host's fault. The command certainly never started.
    #[error("{0}")]
    Host(String),
    /// The VM vanished after the command may have started.
    #[error("{0}")]
    Lost(String),
}

impl RunError {
    /// Whoever was starting the sandbox went away before the command could start.
    pub(crate) fn interrupted() -> Self {
        Self::Host("the sandbox's start was interrupted before its command began".into())
    }

    /// For `map_err`: the host could not do `action`.
    pub(crate) fn host<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Host(format!("cannot {action}: {error}"))
    }

    /// For `map_err`: the host could not do `action`, and the command may have started.
    pub(crate) fn lost<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Lost(format!("cannot {action}: {error}"))
    }
}

/// A guest's text, made short and harmless to a terminal.
pub(crate) fn printable(text: &str) -> String {
    let harmless = |c: &char| !c.is_control() || *c == '\n';
    text.trim().chars().filter(harmless).take(MAX_GUEST_TEXT_CHARS).collect()
}
