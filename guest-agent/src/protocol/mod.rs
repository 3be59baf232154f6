//! What host and guest say to each other.
//!
//! ```text
//! host                                  guest
//!  | Attach{nonce, received} ------------> |  on every new connection
//!  | <------------ Attached{nonce, started}|  whatever came before this is stale
//!  | Mount ------------------------------> |  once; before it, the guest has touched no disk
//!  | Prepare, File*, Stdin* -------------> |  ignored once a command has started,
//!  | Identify, Start --------------------> |  as are these
//!  | Live* ------------------------------> |  before and after the Start; all again after an Attach
//!  | <------------------- Output{offset}*  |  kept, and sent again after an Attach,
//!  | Acknowledge{received}* -------------> |  until acknowledged
//!  | <------------------------------ Ended |  may overtake output; repeated after an Attach
//!  | <-------------------------- Collected |  if files were asked for; repeated likewise
//! ```
//!
//! A long-lived sandbox gets `Settle` in place of a command, and then has [channels](channel).
//!
//! A VM outlives the daemon that started it, so a newer host meets older guests. Fields and
//! variants are encoded by name: add them (fields with `#[serde(default)]`), and never rename one.

pub mod channel;
mod disk;
mod live;
mod stream;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::disk::Disk;
pub use self::live::{LIVE_FOLDER, LivePiece};
pub use self::stream::{PerStream, Stream};
use crate::frame::Message;

/// Changes only when a peer that ignores unknown fields and messages would go wrong.
pub const VERSION: u32 = 2;

/// Starts the console line on which the agent says why it cannot go on.
pub const CONSOLE_PREFIX: &str = "holdfast-guest: ";

/// The most data in one message: small enough that neither side needs a large buffer.
pub const CHUNK_BYTES: usize = 32 << 10;

/// How far one stream may run ahead of its acknowledgement. This bounds the stale output that a
/// new connection has to skip.
pub const WINDOW_BYTES: u64 = 512 << 10;

/// Files, folders and links in one collected tar. It bounds the work of whoever unpacks it.
pub const MAX_COLLECTED_FILES: u64 = 1_000_000;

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
    /// Builds the root file system from [`Disk::Layers`] and [`Disk::Writable`].
    Mount {
        /// The length of each layer, lowest first. They lie end to end.
        layer_bytes: Vec<u64>,
    },
    /// Readies the machine for the next command.
    Prepare(Setting),
    /// Makes a clone a machine of its own.
    Identify(Identity),
    /// A piece of a file for the next command. Offset 0 creates the file and its folders.
    File {
        /// Where the file goes: absolute, or relative to the working folder.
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
    /// A piece of a file that may be replaced while the command runs.
    Live(LivePiece),
    /// Starts the command, unless one has started already.
    Start(Start),
    /// Starts the command ahead of its input. A later `Start` gives it that, and starts its clock.
    Prestart(Start),
    /// Lets the guest forget output.
    Acknowledge {
        /// Bytes of output that the host has stored.
        received: PerStream<u64>,
    },
    /// Kills the command, and gives up on its files.
    Stop,
    /// Forgets a command that has ended, so that another may start.
    Forget,
    /// Makes the machine a long-lived sandbox. It comes again whenever that has been away.
    Settle(channel::Home),
    /// On the line with this number.
    Line(u64, channel::Order),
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
    /// The command of a [`Request::Prestart`] waits. If it ends first, `Ended` comes instead.
    Waiting,
    /// The command is over.
    Ended(Summary),
    /// The command's files are on [`Disk::Outputs`].
    Collected(Collected),
    /// A [`Request::Live`] could not be written, so the command keeps an earlier version.
    LiveRefused,
    /// On the line with this number.
    Line(u64, channel::News),
}

impl Message for Request {
    /// Twice the 2 MiB that Linux allows for arguments and environment, for the globs beside them.
    const MAX_BYTES: usize = 4 << 20;
}

impl Message for Event {
    /// A chunk, with ample room for the fields around it.
    const MAX_BYTES: usize = 2 * CHUNK_BYTES;
}

/// As whom, where and with what a command runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// As Docker's `USER`; empty for root.
    pub user: String,
    /// The working folder, from the root. It is created if it is missing.
    pub workdir: String,
    /// Where the entries `0`, `1` and so on of [`Disk::Inputs`] are copied to.
    pub places: Vec<String>,
    /// Whether there is a network card to bring up.
    pub network: bool,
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
    /// Laid over `env`, and masked in all that leaves the guest.
    pub secrets: BTreeMap<String, Secret>,
    /// The guest keeps time too, so that a command ends on time while the host is away.
    pub timeout: Duration,
    /// Each stream is cut after this many bytes.
    pub max_output_bytes: u64,
    /// Lets background processes outlive the command, as a warm-up's servers should.
    pub keep_background: bool,
    /// Which files to bring back.
    pub collect: Collect,
    /// The size of [`Disk::Outputs`].
    pub max_collected_bytes: u64,
}

/// A value that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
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

/// What came of a [`Collect`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collected {
    /// The length of the tar; 0 if there is none.
    pub bytes: u64,
    /// Why files are missing or incomplete.
    pub trouble: Option<String>,
}

impl Collected {
    /// No files, for this reason.
    pub fn none(trouble: impl ToString) -> Self {
        Self { bytes: 0, trouble: Some(trouble.to_string()) }
    }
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

/// How [`Ending::NotRunnable`] ends if the program is there, and its user may not run it.
pub const NOT_EXECUTABLE: &str =
    "it is not executable\nhelp: name its interpreter first, such as `sh`";
