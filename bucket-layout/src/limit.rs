//! Limits that span a cell: a job's `max_parallel` and a tenant's quota.
//!
//! No worker can see the whole cell, so the plan splits each limit into shares, and every worker
//! keeps within its own. The limit then holds with no planner.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::tenant::Tenants;
use crate::{JobId, Resources, TenantName};

/// Names one limit.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    /// A tenant's quota.
    Tenant(TenantName),
    /// A job's `max_parallel`.
    Job(JobId),
}

impl Limit {
    /// The limits on a job, each with its whole amount.
    pub fn on(job: &Job, tenants: &Tenants) -> impl Iterator<Item = (Self, Resources)> + use<> {
        let tenant = &job.terms.tenant;
        let quota = tenants.get(tenant).and_then(|it| it.quota());
        let quota = quota.map(|quota| (Self::Tenant(tenant.clone()), quota));
        quota
            .into_iter()
            .chain(job.terms.max_parallel.map(|most| (Self::Job(job.id), Self::tasks(most))))
    }

    /// What a running task of this size uses of it.
    pub fn cost(&self, size: Resources) -> Resources {
        match self {
            Self::Tenant(_) => Resources::new(size.cpus.0, size.memory.0),
            Self::Job(_) => Self::tasks(1),
        }
    }

    /// A job's limit counts tasks. Each is one CPU and one MiB, so that both kinds add up alike.
    pub fn tasks(count: u32) -> Resources {
        Resources::new(count, count)
    }
}

/// An amount of each limit. What it does not name is zero.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts(BTreeMap<Limit, Resources>);

impl Amounts {
    /// The amount of one limit.
    pub fn of(&self, limit: &Limit) -> Resources {
        self.0.get(limit).copied().unwrap_or_default()
    }

    /// Replaces the amount of one limit.
    pub fn set(&mut self, limit: &Limit, amount: Resources) {
        if amount == Resources::default() {
            self.0.remove(limit);
        } else {
            self.0.insert(limit.clone(), amount);
        }
    }

    /// Counts a running task against a limit.
    pub fn charge(&mut self, limit: &Limit, size: Resources) {
        self.set(limit, self.of(limit) + limit.cost(size));
    }

    /// Forgets the limits that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Limit) -> bool) {
        self.0.retain(|limit, _| keep(limit));
    }
}

/// One worker's shares.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    /// Rises with every change. A status repeats it, to show which shares the worker keeps to.
    pub serial: u64,
    /// It starts no task that would take it above these.
    pub allowed: Amounts,
}
