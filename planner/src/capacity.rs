//! Sums a cell up, for its capacity snapshot.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::capacity::{Amount, Capacity, WarmTemplate, Workers};
use bucket_layout::limit::Limit;
use bucket_layout::offer::{Needs, Offer};
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::report::Status;
use bucket_layout::{CellName, JobId, Resources, Terms};

use crate::inputs::Inputs;

/// How many tasks of each job and size have not started.
type Backlog = BTreeMap<(JobId, Resources), u64>;

pub(crate) fn snapshot(cell: &CellName, generation: u64, plan: &Plan, inputs: &Inputs) -> Capacity {
    let mut capacity = Capacity {
        written_at: inputs.now,
        generation,
        healthy: plan.logs.values().all(|log| log.standing != Standing::Held),
        ..Capacity::empty(cell.clone())
    };
    let mut available = Vec::new();
    for (&id, log) in &plan.logs {
        let Some(status) = inputs.statuses.get(&id) else { continue };
        capacity.running_tasks += status.running.len() as u64;
        if log.standing == Standing::Live && inputs.is_responsive(id) && inputs.is_open(id, log) {
            available.push(&**status);
            let is_paused = |job| plan.jobs.get(job).is_some_and(|planned| planned.pause.is_on());
            let has_no_queue = log.assignments.values().all(|it| is_paused(&it.job));
            capacity.idle_workers += u64::from(has_no_queue && status.is_idle());
        }
    }
    capacity.workers = available.len() as u64;
    capacity.unavailable_workers = plan.logs.len() as u64 - capacity.workers;
    note_room(&mut capacity, &available);
    capacity.warm_templates = warm_templates(&available);

    let backlog = backlog(plan, inputs);
    for (&(_, size), &tasks) in &backlog {
        capacity.backlog_tasks += tasks;
        capacity.backlog += Amount::of(size, tasks);
    }
    capacity.wanted_workers = wanted_workers(&capacity, plan, inputs, &backlog);
    capacity
}

fn note_room(capacity: &mut Capacity, available: &[&Status]) {
    let (mut kinds, mut largest) = (BTreeMap::new(), Resources::default());
    for status in available {
        let Offer { capacity: each, host_cpus, arch, labels, cache_bytes, secrets } = &status.offer;
        let used = status.used();
        let free = each.minus(used);
        capacity.total += (*each).into();
        capacity.used += used.into();
        capacity.free += free.into();
        let fit = free.least(status.offer.largest());
        if fit.cpus.0 > 0 && fit.disk.0.min(1) == each.disk.0.min(1) {
            largest = std::cmp::max_by_key(largest, fit, |it| (it.memory, it.cpus, it.disk));
        }
        let kind =
            kinds.entry((each, host_cpus, arch, labels, secrets)).or_insert_with(|| Workers {
                workers: 0,
                arch: *arch,
                labels: labels.clone(),
                each: (*each).into(),
                host_cpus: host_cpus.0,
                cache_bytes: 0,
                secrets: secrets.clone(),
                free: Amount::default(),
            });
        kind.workers += 1;
        kind.cache_bytes = kind.cache_bytes.max(*cache_bytes);
        kind.free += free.into();
    }
    capacity.largest_fit = largest.into();
    capacity.offers_complete = kinds.len() <= Capacity::MAX_LISTED;
    capacity.offers = most_common(kinds.into_values(), |kind| kind.workers);
}

fn warm_templates(available: &[&Status]) -> Vec<WarmTemplate> {
    let mut all = BTreeMap::new();
    for status in available {
        let held: BTreeMap<_, _> = status.warm.iter().map(|it| (it.digest, &it.template)).collect();
        for (digest, template) in held {
            let new = || WarmTemplate { template: template.clone(), digest, workers: 0 };
            all.entry(digest).or_insert_with(new).workers += 1;
        }
    }
    most_common(all.into_values(), |warm| warm.workers)
}

fn most_common<T>(all: impl Iterator<Item = T>, count: fn(&T) -> u64) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|it| Reverse(count(it)));
    all.truncate(Capacity::MAX_LISTED);
    all
}

fn backlog(plan: &Plan, inputs: &Inputs) -> Backlog {
    let mut backlog = Backlog::new();
    let mut add = |job, size, tasks| {
        if tasks > 0 {
            *backlog.entry((job, size)).or_default() += tasks;
        }
    };
    for (&id, planned) in plan.jobs.iter().filter(|(_, planned)| !planned.pool.is_empty()) {
        for group in &planned.job.tasks.groups {
            add(id, group.resources, (&planned.pool & &group.positions.clone().into()).len());
        }
    }
    for (id, log) in &plan.logs {
        match inputs.statuses.get(id) {
            Some(status) => status
                .holdings_of(&log.assignments)
                .for_each(|it| add(it.assignment.job, it.assignment.resources, it.waiting.len())),
            None => {
                log.assignments.values().for_each(|it| add(it.job, it.resources, it.open.len()))
            }
        }
    }
    backlog
}

/// Enough workers like those that it has to run all that could run now, and never fewer than are busy.
///
/// Tasks that a pause or a limit holds back ask for none, nor do those that such a worker could not run.
fn wanted_workers(capacity: &Capacity, plan: &Plan, inputs: &Inputs, backlog: &Backlog) -> u64 {
    let offers: Vec<_> = capacity.offers.iter().map(Workers::offer).collect();
    let mut left = limits_left(plan, inputs);
    let (mut demand, mut can_start) = (0.0, false);
    for (&(job, size), &waiting) in backlog {
        let Some(planned) = plan.jobs.get(&job).filter(|it| !it.cancelled && !it.pause.is_on())
        else {
            continue;
        };
        let needs = planned.job.needs();
        let offer = offers.iter().find(|offer| offer.misfit(&needs, size).is_none());
        if offer.is_none() && !offers.is_empty() {
            continue;
        }
        let limits: BTreeSet<_> = Limit::on(&planned.job, &plan.tenants).map(|it| it.0).collect();
        let allowed = |limit: &Limit| left.get(limit).map(|&left| limit.cost(size).slots_in(left));
        let tasks = limits.iter().filter_map(allowed).map(u64::from).fold(waiting, u64::min);
        for limit in limits {
            let cost = limit.cost(size).times(tasks as u32);
            left.entry(limit).and_modify(|left| *left = left.minus(cost));
        }
        can_start |= tasks > 0;
        demand +=
            offer.map_or(0.0, |it| tasks as f64 / f64::from(size.slots_in(it.capacity).max(1)));
    }
    for (needs, size, count) in homeless(plan, inputs) {
        let offer = offers.iter().find(|offer| offer.misfit(&needs, size).is_none());
        can_start |= count > 0 && (offer.is_some() || offers.is_empty());
        demand +=
            offer.map_or(0.0, |it| f64::from(count) / f64::from(size.slots_in(it.capacity).max(1)));
    }
    let (Amount { cpus, memory_mib, disk_mib }, total) = (capacity.used, capacity.total);
    let shares = [(cpus, total.cpus), (memory_mib, total.memory_mib), (disk_mib, total.disk_mib)];
    let fullness =
        shares.map(|(used, all)| used as f64 / all.max(1) as f64).into_iter().fold(0.0, f64::max);
    // Rounding must not ask for one more when the sum is whole.
    let needed = (fullness * capacity.workers as f64 + demand - 1e-6).ceil() as u64;
    // A request cannot wait for a machine.
    can_start |= inputs.services.as_ref().is_some_and(|it| !it.services.is_empty());
    needed.max(capacity.workers - capacity.idle_workers).max(can_start.into())
}

/// The long-lived sandboxes and the pools' VMs that no worker has room for, with how many of each.
fn homeless<'a>(
    plan: &'a Plan,
    inputs: &'a Inputs,
) -> impl Iterator<Item = (Needs, Resources, u32)> + 'a {
    let pending = plan.residents.values().filter(|it| it.holder.is_none() && it.wants_room());
    let pools = inputs.residents.pools.iter().flatten().map(|pool| {
        let id = pool.id();
        let granted =
            plan.logs.values().filter_map(|log| log.orders.pools.get(&id)).map(|it| it.count);
        let missing = granted.fold(pool.count, u32::saturating_sub);
        (pool.shape.needs(&Terms::default()), pool.shape.size.resources(), missing)
    });
    pending.map(|it| (it.account.spec.needs(), it.account.spec.resources(), 1)).chain(pools)
}

/// What is left of each limit after the tasks that run.
fn limits_left(plan: &Plan, inputs: &Inputs) -> BTreeMap<Limit, Resources> {
    let limits = plan.jobs.values().flat_map(|planned| Limit::on(&planned.job, &plan.tenants));
    let mut left: BTreeMap<_, _> = limits.collect();
    if left.is_empty() {
        return left;
    }
    for task in inputs.statuses.values().flat_map(|status| &status.running) {
        let Some(planned) = plan.jobs.get(&task.job) else { continue };
        for (limit, _) in Limit::on(&planned.job, &plan.tenants) {
            let cost = limit.cost(task.resources);
            left.entry(limit).and_modify(|left| *left = left.minus(cost));
        }
    }
    left
}
