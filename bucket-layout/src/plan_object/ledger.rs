//! The planner's part of a plan object: how the plan differs from the one before it in its chain.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MAX_CHAIN, Place};
use crate::head::PlanId;
use crate::job::Job;
use crate::plan::{Plan, PlannedJob, PlannedLog};
use crate::tenant::Tenants;
use crate::{AssignmentId, Flaw, JobId, LogId, Record};

/// The changes from one plan to the next. The first of a chain has those from an empty plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// The ledgers to apply before this one, in order.
    pub earlier: Vec<Place>,
    parent: Option<PlanId>,
    tenants: Option<Tenants>,
    /// A job that was there already comes without its [`Job`], and with only those logs of its
    /// result index that have more.
    jobs: BTreeMap<JobId, PlannedJob<Option<Arc<Job>>>>,
    ended_jobs: Vec<JobId>,
    /// Each with only the assignments that are new or have changed, and the ids of those that ended.
    logs: BTreeMap<LogId, (PlannedLog, Vec<AssignmentId>)>,
    ended_logs: Vec<LogId>,
}

impl Record for Ledger {
    const KIND: [u8; 4] = *b"plan";
    const MAX_BYTES: u64 = 1 << 30;

    fn absurdity(&self) -> Option<&'static str> {
        (self.earlier.len() >= MAX_CHAIN).then_some("its chain is too long")
    }
}

impl Ledger {
    pub(super) fn between(before: &Plan, after: &Plan, earlier: Vec<Place>) -> Self {
        let jobs = changed(&before.jobs, &after.jobs).map(|(id, new)| {
            let (new_index, mut change) = (&new.results.segments, new.clone().with_job(None));
            match before.jobs.get(&id) {
                Some(old)
                    if old.job == new.job && ended(&old.results.segments, new_index).is_empty() =>
                {
                    change
                        .results
                        .segments
                        .retain(|log, it| old.results.segments.get(log) != Some(it));
                }
                _ => change.job = Some(new.job.clone()),
            }
            (id, change)
        });
        let none = BTreeMap::new();
        let logs = changed(&before.logs, &after.logs).map(|(id, new)| {
            let old = before.logs.get(&id).map_or(&none, |old| &old.assignments);
            let assignments = changed(old, &new.assignments).map(|(id, it)| (id, it.clone()));
            (id, (new.holding(assignments.collect()), ended(old, &new.assignments)))
        });
        Self {
            earlier,
            parent: after.parent,
            tenants: (before.tenants != after.tenants).then(|| after.tenants.clone()),
            jobs: jobs.collect(),
            ended_jobs: ended(&before.jobs, &after.jobs),
            logs: logs.collect(),
            ended_logs: ended(&before.logs, &after.logs),
        }
    }

    /// Turns the plan before it into its own.
    pub fn apply(self, mut plan: Plan) -> Result<Plan, Flaw> {
        plan.parent = self.parent;
        plan.tenants = self.tenants.unwrap_or(plan.tenants);
        self.ended_jobs.iter().for_each(|id| drop(plan.jobs.remove(id)));
        self.ended_logs.iter().for_each(|id| drop(plan.logs.remove(id)));
        for (id, mut change) in self.jobs {
            let job = match (change.job.take(), plan.jobs.remove(&id)) {
                (Some(job), _) => job,
                (None, Some(old)) => {
                    let more =
                        std::mem::replace(&mut change.results.segments, old.results.segments);
                    change.results.segments.extend(more);
                    old.job
                }
                (None, None) => return Err(Flaw::malformed("it changes a job that is not there")),
            };
            change.results.absurdity().map_or(Ok(()), |it| Err(Flaw::malformed(it)))?;
            plan.jobs.insert(id, change.with_job(job));
        }
        for (id, (mut log, ended)) in self.logs {
            let mut assignments =
                plan.logs.remove(&id).map(|it| it.assignments).unwrap_or_default();
            ended.iter().for_each(|id| drop(assignments.remove(id)));
            assignments.extend(std::mem::take(&mut log.assignments));
            plan.logs.insert(id, PlannedLog { assignments, ..log });
        }
        Ok(plan)
    }
}

fn changed<'a, K: Ord + Copy, V: PartialEq>(
    before: &'a BTreeMap<K, V>,
    after: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (K, &'a V)> {
    after.iter().filter(|(key, new)| before.get(key) != Some(new)).map(|(&key, new)| (key, new))
}

fn ended<K: Ord + Copy, V>(before: &BTreeMap<K, V>, after: &BTreeMap<K, V>) -> Vec<K> {
    before.keys().filter(|key| !after.contains_key(key)).copied().collect()
}
