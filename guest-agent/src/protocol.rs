//! What host and guest say to each other.
//!
//! ```text
//! host                                  guest
//!  | Attach{nonce, received} ------------> |  on every new connection
//!  | <------------ Attached{nonce, started}|  whatever came before this is stale
//!  | Identify, File*, Stdin*, Start -----> |  ignored once a command has started
//!  | <------------------- Output{offset}*  |  kept, and sent again after an Attach,
//!  | Acknowledge{received}* -------------> |  until acknowledged
//!  | <------------------------------ Ended |  may overtake output; repeated after an Attach
//! ```
//!
//! A VM outlives the daemon that started it, so a newer host meets older guests. Fields and
//! variants are encoded by name: add them (fields with `#[serde(default)]`), and never rename one.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frame::Message;

/// Changes only when a peer that ignores unknown fields and messages would go wrong.
pub const VERSION: u32 = 1;

/// Starts the console line on which the agent says why it cannot go on.
pub const CONSOLE_PREFIX: &str = "holdfast-guest: ";

/// The most data in one message: small enough that neither side needs a large buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

/// How far one stream may run ahead of its acknowledgement. This bounds the stale output that a
/// new connection has to skip.
pub const WINDOW_BYTES: u64 = 512 << 10;

/// A message from the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Opens a conversation, and rewinds the output to what the host has.
    Attach {
        /// The host's [`VERSION`].
        version: u32,
        /// Echoed in [`Event::Attached`].
        nonce: u64,
        /// Bytes of output that the host has stored.
        received: PerStream<u64>,
    },
    /// Makes a clone a machine of its own.
    Identify(Identity),
    /// A piece of a file for the next command. Offset 0 creates the file and its folders.
    File {
        /// Where the file goes.
        path: String,
        /// Where in the file the data goes.
        offset: u64,
        /// At most [`CHUNK_BYTES`].
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// A piece of the next command's standard input.
    Stdin {
        /// At most [`CHUNK_BYTES`].
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// Starts the command, unless one has started already.
    Start(Start),
    /// Lets the guest forget output.
    Acknowledge {
        /// Bytes of output that the host has stored.
        received: PerStream<u64>,
    },
    /// Kills the command.
    Stop,
    /// Forgets a command that has ended, so that another may start.
    Forget,
}

/// A message from the guest. The guest runs untrusted code as root: believe none of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Answers [`Request::Attach`].
    Attached {
        /// The guest's [`VERSION`].
        version: u32,
        /// From the request.
        nonce: u64,
        /// Whether a [`Request::Start`] has arrived.
        started: bool,
    },
    /// A piece of the command's output.
    Output {
        /// The stream that it belongs to.
        stream: Stream,
        /// Bytes of that stream before this piece.
        offset: u64,
        /// At most [`CHUNK_BYTES`].
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// The command is over.
    Ended(Summary),
}

impl Message for Request {
    /// Twice the 2 MiB that Linux allows for arguments and environment.
    const MAX_BYTES: usize = 4 << 20;
}

impl Message for Event {
    /// A chunk, with ample room for the fields around it.
    const MAX_BYTES: usize = 2 * CHUNK_BYTES;
}

/// What clones of one snapshot must not share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The machine's name.
    pub hostname: String,
    /// The time, since the Unix epoch.
    pub now: Duration,
    /// A new seed for the kernel's random number generator.
    pub entropy: [u8; 32],
}

/// A command to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Laid over a default `PATH`, `HOME` and `HOSTNAME`.
    pub env: BTreeMap<String, String>,
    /// The guest keeps time too, so that a command ends on time while the host is away.
    pub timeout: Duration,
    /// Each stream is cut after this many bytes.
    pub max_output_bytes: u64,
    /// Lets background processes outlive the command, as a warm-up's servers should.
    pub keep_background: bool,
}

/// Which files to bring back once a command is over.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collect {
    /// None.
    #[default]
    Nothing,
    /// What these match: absolute, or relative to the working folder. A folder is taken whole.
    Globs(Vec<String>),
    /// All that the command changed, as an OCI layer.
    Changes,
}

/// How a command ended, and what it used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Why it is over.
    pub ending: Ending,
    /// From its start to the end of its main process.
    pub duration: Duration,
    /// User and system time of all its processes.
    pub cpu_used: Duration,
    /// The most memory that it was seen to hold.
    pub peak_memory_bytes: u64,
    /// The final length of each stream.
    pub output_bytes: PerStream<u64>,
    /// Whether each stream was cut.
    pub truncated: PerStream<bool>,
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
    /// It failed after the kernel had killed a process for want of memory.
    OutOfMemory,
    /// It ran past [`Start::timeout`].
    TimedOut,
    /// The host sent [`Request::Stop`].
    Stopped,
}

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both streams.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// A value for each [`Stream`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerStream<T> {
    /// The value for standard output.
    pub stdout: T,
    /// The value for standard error.
    pub stderr: T,
}

impl<T> PerStream<T> {
    /// Applies `f` to both values.
    pub fn map<U>(&self, f: impl Fn(&T) -> U) -> PerStream<U> {
        PerStream { stdout: f(&self.stdout), stderr: f(&self.stderr) }
    }
}

impl<T> Index<Stream> for PerStream<T> {
    type Output = T;

    fn index(&self, stream: Stream) -> &T {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

impl<T> IndexMut<Stream> for PerStream<T> {
    fn index_mut(&mut self, stream: Stream) -> &mut T {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}
