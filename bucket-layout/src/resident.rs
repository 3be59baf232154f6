//! Long-lived sandboxes, which the code calls *residents*.
//!
//! Each is held by one result log under one *tenure*, or else by the planner. Its holder commits every
//! change of phase in that log, and runs no VM for it while the last word there may be `Asleep`. So
//! when the log is sealed, the planner knows which ones it may give to others.
//!
//! ```text
//!           offered            wake              its VM vanishes, or the log is sealed
//! planner ----------> Asleep <------> Awake ------------------------------------------> Lost
//!    ^                  |   hibernate   ^                                                |
//!    +------------------+               +------------------------------------------------+
//!  GivenBack, or the log is sealed        claimed from a pool; forked; its worker returns
//! ```

mod hosting;
mod orders;
mod pool;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::hosting::{Description, Door, Hosting, Platform, Sighting, State, Stock};
pub use self::orders::{Order, Orders, PlannedResident, Wish};
pub use self::pool::{Grant, MAX_POOL_SIZE, Pool, PoolsRecord};
use crate::offer::Needs;
use crate::template::Template;
use crate::{
    AssignmentId, Blob, KeyId, Record, ResidentId, Resources, SandboxName, Size, TemplateName,
    Terms, WriteId,
};

/// Awake or not. Each is some 200 bytes of every status, and a file in the state folder.
pub const MAX_PER_WORKER: usize = 10_000;

/// A sandbox's variables are in every plan, so they are kept short.
pub const MAX_ENV_BYTES: usize = 32 << 10;

/// Why one has ended, when its user asked for that.
pub const DESTROYED: &str = "it was destroyed";

/// Why one has ended, when nobody did.
pub const EXPIRED: &str = "its time was up";

/// What a VM is, whoever's it becomes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// What the user called its template.
    pub name: TemplateName,
    /// That build, which it keeps for life.
    pub template: Arc<Template>,
    /// How large it is.
    pub size: Size,
}

impl Shape {
    /// What it needs of a worker on these terms, besides room.
    pub fn needs(&self, terms: &Terms) -> Needs {
        Needs::of_parts(self.template.arch, self.template.parts(), terms)
    }
}

/// All that never changes about one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Its identity.
    pub id: ResidentId,
    /// What users call it. Two may share one.
    pub name: SandboxName,
    /// Its VM.
    pub shape: Shape,
    /// As a job's.
    pub terms: Terms,
    /// Variables, over the template's.
    pub env: BTreeMap<String, String>,
    /// By its creator's clock.
    pub created_at: Timestamp,
    /// When it is destroyed, by the clock of whoever holds it then.
    pub expires_at: Option<Timestamp>,
    /// It hibernates once nobody has used it for so long.
    pub idle: Option<Duration>,
}

impl Spec {
    /// For one that was given none.
    pub fn default_name(id: ResidentId) -> SandboxName {
        format!("sandbox-{id:.12}").parse().expect("letters, digits and a dash")
    }

    /// What it reserves while it is awake.
    pub fn resources(&self) -> Resources {
        self.shape.size.resources()
    }

    /// What it needs of a worker, besides room.
    pub fn needs(&self) -> Needs {
        self.shape.needs(&self.terms)
    }

    /// Whether its time is up.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

/// How far one is, as its holder's log says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// All of it is in its checkpoint; or it has never run.
    Asleep,
    /// Its VM may be running.
    Awake,
    /// It is asleep, and its holder will never wake it.
    GivenBack,
    /// Its VM has gone or cannot be reached, for this reason. Only its user starts it again.
    Lost(String),
    /// It is destroyed, for this reason.
    Ended(String),
}

impl Phase {
    /// Whether its holder has done with it.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Asleep | Self::Awake)
    }
}

/// All that is known of one. A holder's log has a new one for each change of phase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// Which.
    pub spec: Arc<Spec>,
    /// One worker's unbroken hold on it, which outlasts that worker's logs.
    pub tenure: AssignmentId,
    /// Rises with each account of a tenure. An offer has 0.
    pub serial: u64,
    /// How far it is.
    pub phase: Phase,
    /// The latest. It is kept after a wake, for a user who has lost the rest.
    pub checkpoint: Option<Checkpoint>,
    /// Whether it should be awake.
    pub is_wanted: bool,
}

/// One lies beside each checkpoint, for a recovery.
impl Record for Account {
    const KIND: [u8; 4] = *b"acct";
    const MAX_BYTES: u64 = 4 << 20;
}

/// A sandbox's memory and disk changes, in the bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts the sandbox's checkpoints.
    pub number: u64,
    /// Tells it from an upload of that number which came to nothing.
    pub write: WriteId,
    /// Its content.
    pub blob: Blob,
    /// The [`Platform::machine_type`] that it needs.
    pub machine_type: String,
    /// The accelerator that it needs.
    pub accel: String,
    /// What it is encrypted under, if it is.
    pub key: Option<KeyId>,
}

/// What is left of one that was destroyed. It also refuses a replayed request, and a returning copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grave {
    /// Why.
    pub cause: String,
    /// By the planner's clock.
    pub ended_at: Timestamp,
}

impl Record for Grave {
    const KIND: [u8; 4] = *b"grav";
    const MAX_BYTES: u64 = 64 << 10;
}

/// Which sandbox a name was last given to. It only keeps two creators from both using it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameRecord {
    /// The sandbox.
    pub id: ResidentId,
}

impl Record for NameRecord {
    const KIND: [u8; 4] = *b"snam";
    const MAX_BYTES: u64 = 4 << 10;
}
