//! Which task starts next: one of the job that has the fewest CPUs running.

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::job::{History, Job};
use bucket_layout::{AssignmentId, JobId, Resources};

use super::fetch::Stock;
use crate::Config;
use crate::state::State;

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// How many CPUs' worth of smaller tasks went ahead of one whose turn it was.
    overtaken_by: u32,
}

pub(super) struct Next {
    pub(super) assignment: AssignmentId,
    pub(super) job: Arc<Job>,
    pub(super) position: u32,
    pub(super) history: History,
    pub(super) resources: Resources,
}

impl Turns {
    /// Small tasks may fill the room that a large one cannot use yet, but only one workerful of
    /// them. Then the worker drains until the large one fits, so that it cannot starve.
    pub(super) fn next(&mut self, config: &Config, state: &State, stock: &Stock) -> Option<Next> {
        let mut busy: BTreeMap<JobId, u32> = BTreeMap::new();
        for running in state.running().values() {
            *busy.entry(running.job.id).or_default() += running.task.resources.cpus.0;
        }
        let free =
            config.capacity.minus(state.running().values().map(|it| it.task.resources).sum());
        if free.cpus.0 == 0 {
            return None;
        }
        let mut ready = ready(config, state, stock);
        ready.sort_by_key(|it| (busy.get(&it.job.id).copied(), it.job.submitted_at, it.position));
        let place = ready.iter().position(|it| it.resources.fits_in(free))?;
        if place == 0 {
            self.overtaken_by = 0;
        } else if self.overtaken_by < config.capacity.cpus.0 {
            self.overtaken_by += ready[place].resources.cpus.0;
        } else {
            return None;
        }
        Some(ready.swap_remove(place))
    }
}

/// The first waiting task of each assignment, where all that it needs is on this host.
fn ready(config: &Config, state: &State, stock: &Stock) -> Vec<Next> {
    let first = state.assignments().filter_map(|(id, assignment)| {
        let sliced = state.slice()?.jobs.get(&assignment.job).filter(|it| !it.cancelled)?;
        let position = (&state.waiting(id, assignment) - &assignment.recalled).first()?;
        (assignment.resources.fits_in(config.capacity) && stock.has(assignment.job, position)).then(
            || Next {
                assignment: id,
                job: sliced.job.clone(),
                position,
                history: state.progress().histories(id, assignment).of(position),
                resources: assignment.resources,
            },
        )
    });
    first.collect()
}
