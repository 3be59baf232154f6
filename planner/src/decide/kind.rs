//! Sorts tasks into kinds. Tasks of one kind are alike to every worker, whatever their job.

use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::limit::Limit;
use bucket_layout::plan::{Plan, PlannedJob};
use bucket_layout::report::Trouble;
use bucket_layout::{JobId, Resources, Terms};

use crate::inputs::Inputs;

/// What decides where and when a job's tasks can start, besides their size.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// Only the tenant, the priority and the secrets.
    pub(super) terms: Terms,
    pub(super) limits: Vec<Limit>,
    /// The smallest cache in the cell that holds it, or more than any does.
    pub(super) cache_bytes: u64,
    /// The job itself, if some worker cannot fetch it.
    pub(super) troubled: Option<JobId>,
}

pub(super) type Classes = BTreeMap<JobId, Class>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind<'a> {
    pub(super) class: &'a Class,
    pub(super) size: Resources,
}

impl Kind<'_> {
    pub(super) fn priority(self) -> i32 {
        self.class.terms.priority
    }

    /// Whether a task that waits behind these should expect to wait for all of them.
    ///
    /// A limited queue leaves room, and another tenant's gives way for fairness.
    pub(super) fn holds_up(self, other: Self) -> bool {
        let (ours, theirs) = (&self.class.terms, &other.class.terms);
        self.class.limits.is_empty()
            && (ours.priority > theirs.priority
                || (ours.priority == theirs.priority && ours.tenant == theirs.tenant))
    }
}

pub(super) fn classes(plan: &Plan, inputs: &Inputs) -> Classes {
    let troubles = inputs.statuses.values().flat_map(|status| &status.troubles);
    let troubled: BTreeSet<_> = troubles
        .filter_map(|it| if let Trouble::Fetch { job, .. } = it { Some(*job) } else { None })
        .collect();
    let caches: BTreeSet<_> =
        inputs.statuses.values().map(|status| status.offer.cache_bytes).collect();
    let class = |PlannedJob { job, .. }: &PlannedJob| Class {
        terms: Terms {
            tenant: job.terms.tenant.clone(),
            priority: job.terms.priority,
            secrets: job.terms.secrets.clone(),
            ..Terms::default()
        },
        limits: Limit::on(job, &plan.tenants).map(|(limit, _)| limit).collect(),
        cache_bytes: caches.range(job.cache_bytes..).next().copied().unwrap_or(job.cache_bytes),
        troubled: troubled.get(&job.id).copied(),
    };
    plan.jobs.iter().map(|(&id, planned)| (id, class(planned))).collect()
}
