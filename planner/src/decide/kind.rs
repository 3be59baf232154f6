//! Sorts tasks into kinds. Tasks of one kind are alike to every worker, whatever their job.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bucket_layout::limit::Limit;
use bucket_layout::offer::Needs;
use bucket_layout::plan::Plan;
use bucket_layout::report::Trouble;
use bucket_layout::{JobId, Resources};

use crate::inputs::Inputs;

/// What decides where and when a job's tasks can start, besides their size.
#[derive(Debug)]
pub(super) struct Class {
    /// Its cache is rounded up to the smallest in the cell that holds it.
    pub(super) needs: Needs,
    pub(super) priority: i32,
    pub(super) limits: Vec<Limit>,
    /// The job itself, if some worker cannot fetch it.
    pub(super) troubled: Option<JobId>,
    /// Stand for it and for its tenant in this tick, since a large cell compares millions.
    number: usize,
    tenant: usize,
}

pub(super) type Classes = BTreeMap<JobId, Rc<Class>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Kind<'a> {
    pub(super) class: &'a Class,
    pub(super) size: Resources,
}

impl Kind<'_> {
    pub(super) fn priority(self) -> i32 {
        self.class.priority
    }

    /// Whether a task that waits behind these should expect to wait for all of them.
    ///
    /// A limited queue leaves room, and another tenant's gives way for fairness.
    pub(super) fn holds_up(self, other: Self) -> bool {
        let (ours, theirs) = (self.class, other.class);
        ours.limits.is_empty()
            && (ours.priority > theirs.priority
                || (ours.priority == theirs.priority && ours.tenant == theirs.tenant))
    }
}

impl Ord for Kind<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.class.number, self.size).cmp(&(other.class.number, other.size))
    }
}

impl PartialOrd for Kind<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kind<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kind<'_> {}

pub(super) fn classes(plan: &Plan, inputs: &Inputs) -> Classes {
    let troubles = inputs.statuses.values().flat_map(|status| &status.troubles);
    let troubled: BTreeSet<_> = troubles
        .filter_map(|it| if let Trouble::Fetch { job, .. } = it { Some(*job) } else { None })
        .collect();
    let caches: BTreeSet<_> = inputs.statuses.values().map(|it| it.offer.cache_bytes).collect();
    let (mut known, mut tenants) = (BTreeMap::new(), BTreeMap::new());
    let classes = plan.jobs.iter().map(|(&id, planned)| {
        let job = &planned.job;
        let cache_bytes = *caches.range(job.cache_bytes..).next().unwrap_or(&job.cache_bytes);
        let limits: Vec<_> = Limit::on(job, &plan.tenants).map(|(limit, _)| limit).collect();
        let needs = Needs { cache_bytes, ..job.needs() };
        let (number, next_tenant) = (known.len(), tenants.len());
        let tenant = *tenants.entry(&job.terms.tenant).or_insert(next_tenant);
        let class = known.entry((needs, job.terms.priority, limits, troubled.get(&id).copied()));
        let class = class.or_insert_with_key(|key| {
            let (needs, priority, limits, troubled) = key.clone();
            Rc::new(Class { needs, priority, limits, troubled, number, tenant })
        });
        (id, class.clone())
    });
    classes.collect()
}
