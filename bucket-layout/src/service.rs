//! Services: HTTP servers whose VMs, their *instances*, come and go with the traffic.
//!
//! ```text
//!  deploy ──▶ directory ◀── planner: a trial that has listened becomes current
//!                 │            │ roster             │ grant, trials
//!                 ▼            ▼                    ▼
//!  request ─────────▶ gateway ──────────────────▶ worker ──▶ instance
//! ```
//!
//! A gateway names the deployment with each request, so no worker reads the directory.

mod directory;
mod orders;
mod output;
mod presence;
mod roster;
mod route;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::directory::{Deployment, DeploymentRef, Directory, MAX_SERVICES, Past, Service};
pub use self::orders::{Grant, Order};
pub use self::output::{Line, Output, Source};
pub use self::presence::{Latencies, Presence, Traffic, Verdict};
pub use self::roster::{Member, Roster, share};
pub use self::route::{InvalidRoute, Route};
use crate::job::Inputs;
use crate::offer::Needs;
use crate::part::Part;
use crate::resident::Shape;
use crate::{Digest, Record, ServiceName, Terms};

/// The most that a tenant's own files take, as an image.
pub const MAX_CODE_BYTES: u64 = 1 << 30;

/// All that one deployment is. It is stored as a [part](crate::part).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Whose deployment.
    pub name: ServiceName,
    /// Its VM, with the shared runtime.
    pub shape: Shape,
    /// As a job's, with its tenant.
    pub terms: Terms,
    /// The tenant's own files, mounted over that runtime.
    pub code: Option<Inputs>,
    /// The server.
    pub program: Program,
    /// Which requests are its.
    pub routes: Vec<Route>,
    /// How many instances it has, and for how long.
    pub limits: Limits,
}

impl Record for Spec {
    const KIND: [u8; 4] = *b"sspc";
    const MAX_BYTES: u64 = 4 << 20;
}

impl Spec {
    /// Everything else that a worker fetches.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.shape.template.parts().chain(self.code.as_ref().map(|code| &code.part))
    }

    /// What it needs of a worker, besides room.
    pub fn needs(&self) -> Needs {
        Needs::of_parts(self.shape.template.arch, self.parts(), &self.terms)
    }

    /// Equal for two that say the same, whichever copies of their parts they name.
    pub fn identity(&self) -> Digest {
        let Self { name, shape, terms, code, program, routes, limits } = self;
        let vm = (&shape.name, shape.template.digest(), shape.size);
        let code = code.as_ref().map(|code| (code.part.blob, &code.places));
        let content = (name, vm, terms, code, program, routes, limits);
        Digest::of(&rmp_serde::to_vec(&content).expect("plain data"))
    }
}

/// What an instance runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The program and its arguments, with the template's entry point.
    pub argv: Vec<String>,
    /// Variables, over the template's.
    pub env: BTreeMap<String, String>,
    /// In place of the template's.
    pub workdir: Option<String>,
    /// In place of the template's.
    pub user: Option<String>,
    /// Where it listens, on the guest's loopback.
    pub port: u16,
}

/// The settings of `docs/services.md`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// In the whole cell.
    pub max_instances: u32,
    /// Requests under way in one instance.
    pub max_connections: u32,
    /// No instance gets more.
    pub max_requests: Option<u64>,
    /// An older instance is replaced.
    pub max_age: Option<Duration>,
    /// An instance that has not been needed for so long ends.
    pub idle: Duration,
    /// For the server to listen.
    pub start_timeout: Duration,
    /// For an answer to begin.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_instances: 1,
            max_connections: 32,
            max_requests: None,
            max_age: None,
            idle: Duration::from_secs(60),
            start_timeout: Duration::from_secs(60),
            timeout: Duration::from_secs(60),
        }
    }
}
