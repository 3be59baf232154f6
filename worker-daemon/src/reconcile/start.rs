//! Starts the tasks whose turn it is, and fetches what the next ones need.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bucket_layout::report::{RunningTask, Trouble};
use bucket_layout::template::Template;
use bucket_layout::{JobId, Task};
use futures::FutureExt;
use tokio::time::Instant;

use super::supply::{Outlook, trouble};
use super::turns::Queue;
use super::{Done, Reconciler};
use crate::Launch;
use crate::state::{Running, State};

impl Reconciler<'_> {
    pub(super) fn start_and_fetch(&mut self, state: &mut State) {
        let worker = &self.daemon.worker;
        self.lists.survey(worker, state);
        let unconfigured = self.namespaces.troubles(state);
        let mut outlook = self.start_what_fits(state, &unconfigured);

        for (job, fetch) in self.lists.fetches(worker, state) {
            self.under_way.push(fetch.map(move |fetched| Done::List(job, fetched)).boxed());
        }
        let of_lists = self.lists.setbacks().map(|(job, it)| (job.id, trouble(job, &it.cause)));
        state.troubles.fetch = std::mem::take(&mut outlook.troubles);
        state.troubles.fetch.extend(of_lists.chain(unconfigured));
        self.given_up.retain(|_, (_, until)| *until > Instant::now());
        state
            .troubles
            .fetch
            .extend(self.given_up.iter().map(|(&job, (why, _))| (job, why.clone())));
        for part in self.supply.prepare(worker, outlook) {
            let fetch = worker.sandboxes.fetch(part, &worker.bucket);
            self.under_way.push(fetch.map(move |fetched| Done::Part(part.blob, fetched)).boxed());
        }
        state.warm().keep(|blob| self.supply.has(blob));
    }

    /// Returns the outlook for the tasks that are left. Jobs that cannot get their configuration
    /// keep no room from others, in the cache or for their VMs.
    fn start_what_fits(
        &mut self,
        state: &mut State,
        unconfigured: &BTreeMap<JobId, String>,
    ) -> Outlook {
        let worker = &self.daemon.worker;
        let mut may_start = self.bench.rests_until().is_none()
            && !state.troubles(&worker.config).iter().any(Trouble::stops_starts);
        loop {
            let mut queues = self.turns.queues(&worker.config, state);
            queues.retain(|queue| !unconfigured.contains_key(&queue.job.id));
            let outlook = self.supply.look(worker, state, &mut self.lists, &queues);
            let is_ready = |at: usize| {
                may_start
                    && outlook.ready[at].is_some()
                    && self.namespaces.are_ready_for(&queues[at].job.terms)
            };
            let turn = self.turns.pick(&worker.config, state, &queues, is_ready);
            let next = turn.and_then(|at| Some((&queues[at], outlook.ready[at].clone()?)));
            let Some((queue, (position, template))) = next else { return outlook };
            // A failure is in the state's troubles, or the list's, and is tried again from there.
            may_start = match self.lists.task(worker, queue.job.id, position) {
                Some(task) => self.start(state, queue, position, task, template).is_ok(),
                None => false,
            };
        }
    }

    fn start(
        &mut self,
        state: &mut State,
        &Queue { assignment, ref job, resources, reason, .. }: &Queue,
        position: u32,
        task: Task,
        template: Arc<Template>,
    ) -> io::Result<()> {
        let worker = &self.daemon.worker;
        let (id, history) = (worker.surroundings.id(), state.history(assignment, position));
        let running = Running {
            log: state.journal().log,
            job: job.clone(),
            template: template.clone(),
            task: RunningTask {
                assignment,
                job: job.id,
                position,
                id: task.id.clone(),
                history,
                resources,
            },
            task_index: task.index,
            reason,
        };
        // In this order, a crash between the two leaves an orphan, and not a task that looks lost.
        worker.sandboxes.announce(id);
        state.begin(id, running).inspect_err(|_| self.release(id))?;
        self.supply.note_use(job, &template);
        state.warm().note_use(&job.templates, &job.terms.tenant, &template);
        let (terms, inputs) = (job.terms.clone(), job.inputs.clone());
        let config = self.namespaces.files_of(&job.terms);
        let launch = Launch { job: Some(job.id), template, resources, task, terms, inputs, config };
        let run = worker.sandboxes.run(id, launch, self.stops.entry(id).or_default().clone());
        let done = move |end| Done::Sandbox { id, was_adopted: false, end: Box::new(end) };
        self.under_way.push(run.map(done).boxed());
        Ok(())
    }
}
