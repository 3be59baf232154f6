//! Those who share a fleet: what each may use, and which secrets a worker has for each.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{Cpus, Mebibytes, Record, Resources, TenantName, WriteId};

/// A tenant's settings. One that has none has the defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// What its sandboxes may reserve together, in each cell.
    pub cpus: Option<Cpus>,
    /// Likewise.
    pub memory: Option<Mebibytes>,
    /// Its claim on a worker that others want too.
    pub weight: NonZeroU32,
}

impl Default for Tenant {
    fn default() -> Self {
        Self { cpus: None, memory: None, weight: NonZeroU32::MIN }
    }
}

impl Tenant {
    /// Its quota, if it has one. What is not set is boundless.
    pub fn quota(&self) -> Option<Resources> {
        (self.cpus.is_some() || self.memory.is_some()).then(|| Resources {
            cpus: self.cpus.unwrap_or(Cpus(u32::MAX)),
            memory: self.memory.unwrap_or(Mebibytes(u32::MAX)),
            disk: Mebibytes(u32::MAX),
        })
    }
}

/// Tenants by name.
pub type Tenants = BTreeMap<TenantName, Tenant>;

/// Every tenant that has settings. Clients change it by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantsRecord {
    /// Their settings.
    pub tenants: Tenants,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for TenantsRecord {
    const KIND: [u8; 4] = *b"tnts";
    /// Some 50,000 tenants.
    const MAX_BYTES: u64 = 4 << 20;
}

/// The names, and never the values, of the secrets that a worker has for each tenant.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grants(pub BTreeMap<TenantName, BTreeSet<String>>);

impl Grants {
    /// The first secret of `names` that a tenant is not granted.
    pub fn lacks<'a>(&self, tenant: &TenantName, names: &'a [String]) -> Option<&'a str> {
        let has = |name| self.0.get(tenant).is_some_and(|granted| granted.contains(name));
        names.iter().map(String::as_str).find(|&name| !has(name))
    }
}
