//! Sums a cell up, for its capacity snapshot.

use bucket_layout::Resources;
use bucket_layout::capacity::Capacity;
use bucket_layout::plan::{Plan, Standing};

use crate::Cell;
use crate::inputs::Inputs;

pub(crate) fn snapshot(cell: &Cell, generation: u64, plan: &Plan, inputs: &Inputs) -> Capacity {
    let (mut workers, mut total, mut used) = (0, Resources::default(), Resources::default());
    let mut running_tasks = 0;
    let mut backlog_tasks: u64 = plan.jobs.values().map(|job| job.pool.len()).sum();
    for (&id, log) in &plan.logs {
        let status = inputs.statuses.get(&id);
        for (&id, assignment) in &log.assignments {
            backlog_tasks +=
                status.map_or(assignment.open.len(), |it| it.waiting_of(id, assignment).len());
        }
        let Some(status) = status else { continue };
        running_tasks += status.running.len() as u64;
        if log.standing == Standing::Live && inputs.is_responsive(id) && status.takes_work() {
            (workers, total, used) = (workers + 1, total + log.capacity, used + status.used());
        }
    }
    Capacity {
        healthy: true,
        written_at: inputs.now,
        generation,
        workers,
        unavailable_workers: plan.logs.len() as u64 - workers,
        total: total.into(),
        used: used.into(),
        free: total.minus(used).into(),
        running_tasks,
        backlog_tasks,
        ..Capacity::empty(cell.name.clone())
    }
}
