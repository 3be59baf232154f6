//! Commands, files and connections in a long-lived sandbox, any number at once.
//!
//! ```text
//! host                                    guest
//!  | Open{channel, call, received} -------> |  starts the call, or takes the channel up again
//!  | <--------------------- Opened{received}|
//!  | Input*, EndInput --------------------> |  at most a window ahead of `Took`
//!  | <------------------------------- Took* |
//!  | <----------------------------- Output* |  at most a window ahead of `Acknowledge`
//!  | Acknowledge* ------------------------> |
//!  | <------------------------------- Ended |  after the last output
//!  | Close -------------------------------> |
//! ```
//!
//! A *channel* is one call, and lasts until it is closed. A *line* is one connection of a client to
//! it. Acknowledgements come from that client, so a channel loses nothing when its line breaks: not
//! to a restart of the daemon, nor to a move to another host.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ending, Identity, PerStream, Secret, Setting, Stream};

/// Open at once in one guest. Each may hold three windows of its memory.
pub const MAX_CHANNELS: usize = 128;

/// How long a channel waits for another line. It outlasts a restart of a daemon, and a move.
pub const LINGER: Duration = Duration::from_secs(300);

/// What every call in a long-lived sandbox starts from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// Its name, the time, and fresh randomness.
    pub identity: Identity,
    /// Its user, working folder and network.
    pub setting: Setting,
    /// Laid over a default `PATH`, `HOME` and `HOSTNAME`.
    pub env: BTreeMap<String, String>,
    /// Laid over all else, and masked in output and files.
    pub secrets: BTreeMap<String, Secret>,
}

/// What a channel is for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// What it does.
    pub action: Action,
    /// In place of the sandbox's user.
    pub user: Option<String>,
    /// In place of its working folder, or relative to it.
    pub workdir: Option<String>,
    /// When to kill it, with its process group.
    pub timeout: Option<Duration>,
}

/// Each has input and output. A transfer that fails says why on standard error, and exits with an `errno`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Runs a program. What it leaves in the background lives on.
    Exec {
        /// The program and its arguments.
        argv: Vec<String>,
        /// Laid over the sandbox's.
        env: BTreeMap<String, String>,
        /// Gives it a terminal in place of pipes.
        terminal: Option<Size>,
    },
    /// Runs a service's server, as [`Self::Exec`] does. Its channel waits for a line for ever, and
    /// its output for no acknowledgement: what has been sent, or cannot be kept, is forgotten.
    Serve {
        /// The program and its arguments.
        argv: Vec<String>,
        /// Where the entries of [`Disk::Inputs`](super::Disk::Inputs) are mounted first.
        places: Vec<String>,
    },
    /// Connects to a TCP port on the guest's loopback.
    Connect(u16),
    /// Outputs a file.
    Read(String),
    /// Replaces a file with the input, and makes its folders.
    Write(String),
    /// Outputs a tar whose one top entry is this file or folder.
    Pack(String),
    /// Unpacks a tar into this folder. If there is none, the tar's top entry takes this name.
    Unpack(String),
}

/// Of a terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "in characters")]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// From the host, on one line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Begins the line, and ends any other to the same channel.
    Open {
        /// Drawn by the client.
        channel: u64,
        /// None if it has been opened before, and so must not start again.
        call: Option<Call>,
        /// Bytes of output that the client has.
        received: PerStream<u64>,
    },
    /// At most [`CHUNK_BYTES`](super::CHUNK_BYTES).
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// There is no more.
    EndInput,
    /// Bytes of output that the client has.
    Acknowledge(PerStream<u64>),
    /// The terminal has a new size.
    Resize(Size),
    /// For its process group.
    Signal(i32),
    /// The line has broken. The channel waits for another, for [`LINGER`].
    Detach,
    /// Kills it if it still runs, and forgets it.
    Close,
}

/// From the guest, on one line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum News {
    /// Answers [`Order::Open`].
    Opened {
        /// Bytes of input that the guest has.
        received: u64,
    },
    /// Answers it otherwise, and says why.
    Refused(String),
    /// At most [`CHUNK_BYTES`](super::CHUNK_BYTES).
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Bytes of input that it has passed on.
    Took(u64),
    /// It is over.
    Ended(Ending),
}
