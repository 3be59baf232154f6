//! The hard rules of placement: what a worker offers, what a job needs, and whether the two agree.
//!
//! The planner, the worker, the choice of a cell and `holdfast why` all ask here, so they never
//! disagree.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::part::Part;
use crate::tenant::Grants;
use crate::{Arch, Cpus, Label, Labels, Resources, TenantName, Terms};

/// What a worker has. It changes only when its daemon is started with other flags.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offer {
    /// What its sandboxes may reserve together, with any over-commit of CPUs.
    pub capacity: Resources,
    /// Its CPUs before over-commit. No one sandbox gets more.
    pub host_cpus: Cpus,
    /// What it can boot.
    pub arch: Arch,
    /// What its operator says of it.
    pub labels: Labels,
    /// The most that it keeps of layers, kernels and inputs.
    pub cache_bytes: u64,
    /// The secrets that its sandboxes can be given.
    pub secrets: Grants,
}

/// What each of a job's tasks needs of a worker, besides room.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Needs {
    /// That of its templates.
    pub arch: Arch,
    /// The worker must have each of these.
    pub labels: Labels,
    /// For one task's kernel, layers and inputs.
    pub cache_bytes: u64,
    /// Whose secrets.
    pub tenant: TenantName,
    /// Which.
    pub secrets: Vec<String>,
}

impl Needs {
    /// Of a job on these terms.
    pub fn new(arch: Arch, cache_bytes: u64, terms: &Terms) -> Self {
        let (labels, secrets) = (terms.requires.clone(), terms.secrets.clone());
        Self { arch, labels, cache_bytes, tenant: terms.tenant.clone(), secrets }
    }

    /// Of a VM that is made of these parts.
    pub(crate) fn of_parts<'a>(
        arch: Arch,
        parts: impl Iterator<Item = &'a Part>,
        terms: &Terms,
    ) -> Self {
        Self::new(arch, parts.fold(0, |sum, part| sum.saturating_add(part.blob.bytes)), terms)
    }
}

/// Why a worker could never run a task, however idle it is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    /// It is of this architecture.
    Arch(Arch),
    /// It lacks this label.
    Label(Label),
    /// It has too few CPUs, or too little memory or disk.
    TooSmall,
    /// Its cache cannot hold one task's files.
    Cache,
    /// It does not grant this secret to the tenant.
    Secret(String),
}

/// Reads as the end of "the worker …".
impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arch(arch) => write!(f, "is {arch}"),
            Self::Label(label) => write!(f, "lacks the label {label}"),
            Self::TooSmall => write!(f, "is too small"),
            Self::Cache => write!(f, "has a cache that is too small"),
            Self::Secret(name) => write!(f, "does not grant the secret {name}"),
        }
    }
}

impl Offer {
    /// Of a worker like this machine, with no over-commit, labels or secrets, and a boundless cache.
    pub fn plain(capacity: Resources) -> Self {
        let (labels, secrets, host_cpus) = (Labels::new(), Grants::default(), capacity.cpus);
        Self { capacity, host_cpus, arch: Arch::HOST, labels, cache_bytes: u64::MAX, secrets }
    }

    /// The largest sandbox that it could run.
    pub fn largest(&self) -> Resources {
        Resources { cpus: self.capacity.cpus.min(self.host_cpus), ..self.capacity }
    }

    /// The first rule that keeps a task of this size from it.
    pub fn misfit(&self, needs: &Needs, size: Resources) -> Option<Misfit> {
        let mut labels = needs.labels.iter();
        if self.arch != needs.arch {
            Some(Misfit::Arch(self.arch))
        } else if let Some((key, value)) = labels.find(|it| self.labels.get(it.0) != Some(it.1)) {
            Some(Misfit::Label(Label { key: key.clone(), value: value.clone() }))
        } else if !size.fits_in(self.largest()) {
            Some(Misfit::TooSmall)
        } else if needs.cache_bytes > self.cache_bytes {
            Some(Misfit::Cache)
        } else {
            self.secrets.lacks(&needs.tenant, &needs.secrets).map(|it| Misfit::Secret(it.into()))
        }
    }
}
