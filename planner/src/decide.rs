//! The pure core: from a parent plan and what was observed, the next plan.

mod deal;
mod fold;
mod kind;
mod level;
mod liveness;
mod recall;
mod residents;
mod seat;
pub(crate) mod services;
mod share;
#[cfg(test)]
pub(crate) mod tests;

use bucket_layout::Ranges;
use bucket_layout::job::{Outcome, Tally};
use bucket_layout::plan::{Plan, PlannedJob, Verdict};
use bucket_layout::request::Request;

use crate::inputs::{Inputs, verdict_log};
pub use liveness::BRAKE_HOLD;

/// A verdict becomes one segment, whose rows are held in memory.
const MAX_VERDICT_TASKS: u64 = 20_000;

/// The next plan. It equals the parent when there is nothing to publish.
pub(crate) fn plan(parent: &Plan, inputs: &Inputs) -> Plan {
    let mut plan = parent.clone();
    forget_what_is_carried_out(&mut plan, inputs);
    apply_requests(&mut plan, inputs);
    residents::admit(&mut plan, inputs);
    fold::admit_workers(&mut plan, inputs);
    order_drains(&mut plan, inputs);
    fold::read_logs(&mut plan, inputs);
    liveness::judge_silences(&mut plan, inputs);
    pass_verdicts(&mut plan, inputs);
    note_tenants(&mut plan, inputs);
    let taken = residents::decide(&mut plan, inputs);

    let classes = kind::classes(&plan, inputs);
    let mut seats = seat::seats(&plan, inputs, &classes, &taken.room);
    share::split_limits(&mut plan, &mut seats, inputs, &classes, &taken.quotas);
    deal::deal(&mut plan, &mut seats, inputs, &classes);
    recall::recall_what_cannot_start(&mut plan, &seats, inputs, &classes);
    recall::rebalance(&mut plan, &seats, inputs);
    recall::make_way(&mut plan, &seats);
    plan
}

fn forget_what_is_carried_out(plan: &mut Plan, inputs: &Inputs) {
    plan.jobs.retain(|id, _| !inputs.indexed_jobs.contains(id));
    for &(job, segment) in &inputs.copied_verdicts {
        let Some(job) = plan.jobs.get_mut(&job) else { continue };
        let Some(verdict) = job.verdicts.remove(&segment) else { continue };
        job.results.add(job.verdict_log, segment, &tally_of(&verdict));
    }
}

pub(crate) fn tally_of(verdict: &Verdict) -> Tally {
    let mut tally = Tally::default();
    tally.add(verdict.outcome, verdict.positions.len() as u32);
    tally
}

fn apply_requests(plan: &mut Plan, inputs: &Inputs) {
    for request in &inputs.requests {
        let Some(job) = request.job().filter(|job| !inputs.indexed_jobs.contains(&job.id)) else {
            continue;
        };
        let admit = || PlannedJob::new(job.clone(), verdict_log(job.id, inputs.era));
        let planned = plan.jobs.entry(job.id).or_insert_with(admit);
        match request {
            Request::Cancel(_) => planned.cancelled = true,
            Request::Pause(_, pause) => planned.pause = planned.pause.max(*pause),
            _ => {}
        }
    }
}

fn order_drains(plan: &mut Plan, inputs: &Inputs) {
    for request in &inputs.requests {
        if let Request::Drain(log, time) = *request
            && let Some(log) = plan.logs.get_mut(&log)
        {
            log.drain = Some(log.drain.map_or(time, |earlier| earlier.min(time)));
        }
    }
}

fn note_tenants(plan: &mut Plan, inputs: &Inputs) {
    let known = inputs.tenants.as_ref().unwrap_or(&plan.tenants);
    let terms = plan.residents.values().map(|planned| &planned.account.spec.terms);
    let names =
        plan.jobs.values().map(|planned| &planned.job.terms).chain(terms).map(|it| &it.tenant);
    plan.tenants = names.filter_map(|name| Some((name.clone(), *known.get(name)?))).collect();
}

/// Ends the tasks that the planner holds and that must not run.
fn pass_verdicts(plan: &mut Plan, inputs: &Inputs) {
    for job in plan.jobs.values_mut().filter(|job| !job.pool.is_empty()) {
        let (outcome, mut doomed): (_, Ranges) = if job.cancelled {
            (Outcome::Cancelled, job.pool.clone())
        } else {
            (Outcome::WorkerLost, &job.pool & &job.histories.lost_too_often())
        };
        job.pool -= &doomed;
        while !doomed.is_empty() {
            let positions = doomed.lowest(MAX_VERDICT_TASKS);
            doomed -= &positions;
            let histories = job.histories.within(&positions);
            let verdict = Verdict { outcome, positions, histories, decided_at: inputs.now };
            job.verdicts.insert(job.next_verdict, verdict);
            job.next_verdict = job.next_verdict.saturating_add(1);
        }
    }
}
