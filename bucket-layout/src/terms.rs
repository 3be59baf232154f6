//! What holds for all the tasks of a job.

use serde::{Deserialize, Serialize};

use crate::{Labels, NamespaceName, TenantName, Tier};

/// On what terms a job runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Terms {
    /// Whose quota it uses, and whose secrets it may have.
    pub tenant: TenantName,
    /// A free slot goes to the highest.
    pub priority: i32,
    /// How many of its tasks may run at once.
    pub max_parallel: Option<u32>,
    /// How often a task starts again after a failure of its own.
    pub retries: u32,
    /// What its sandboxes may reach, as rules of the `network` crate. With none, they have no network.
    pub network: Vec<String>,
    /// The names of the secrets that its tasks get as variables.
    pub secrets: Vec<String>,
    /// The namespaces that its sandboxes find as files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<NamespaceName>,
    /// The labels that its workers must have.
    pub requires: Labels,
    /// Whom its sandboxes would rather not share a worker with.
    pub tier: Option<Tier>,
    /// Its command starts once on each worker, and its tasks are clones of that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prestart: bool,
}

impl Terms {
    /// Output is searched for the value of each.
    pub const MAX_SECRETS: usize = 64;

    /// A worker polls each, and a guest holds each in its RAM.
    pub const MAX_NAMESPACES: usize = 16;
}
