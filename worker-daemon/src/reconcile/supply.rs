//! Gets the layers, kernels and inputs of waiting tasks onto this host, in the order of their turns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bucket_layout::job::Job;
use bucket_layout::part::Part;
use bucket_layout::template::Template;
use bucket_layout::{Blob, JobId, Mebibytes};
use tokio::time::Instant;

use super::cache::{Answer, Cache, Window};
use super::lists::Lists;
use super::setback::Setback;
use super::turns::Queue;
use crate::Worker;
use crate::state::State;

pub(super) struct Supply {
    cache: Cache,
    setbacks: BTreeMap<Blob, Setback>,
}

/// What one look at the queues found.
pub(super) struct Outlook {
    /// For each queue, a task that has all its files here.
    pub(super) ready: Vec<Option<(u32, Arc<Template>)>>,
    /// Why some of a job's tasks cannot have theirs.
    pub(super) troubles: BTreeMap<JobId, String>,
    window: Window,
    failing: BTreeSet<Blob>,
}

impl Supply {
    pub(super) fn open(worker: &Worker) -> Self {
        let cache = Cache::new(worker.config.offer.cache_bytes);
        let mut this = Self { cache, setbacks: BTreeMap::new() };
        this.take_stock(worker);
        this
    }

    /// Believes the disk over its own memory.
    pub(super) fn take_stock(&mut self, worker: &Worker) {
        self.cache.find(worker.sandboxes.cached().unwrap_or_default());
    }

    /// Services and long-lived sandboxes ask for room first, then every queue's next task, and then those behind
    /// them. No task passes one for which there is none yet, so a large image cannot starve.
    pub(super) fn look(
        &self,
        worker: &Worker,
        state: &State,
        lists: &mut Lists,
        queues: &[Queue],
    ) -> Outlook {
        let in_use = state.running().values().flat_map(|it| parts(&it.job, &it.template));
        let lively = state.residents.values().filter(|it| it.is_lively());
        let shapes = lively.map(|it| (&it.spec().shape, it.has_room()));
        let shelves = state.shelves.values().filter(|it| it.grant.count.max(it.vms()) > 0);
        let shapes = shapes.chain(shelves.map(|it| (&it.grant.shape, it.vms() > 0)));
        let lodged = shapes.clone().filter(|(_, has_vm)| *has_vm);
        let in_use = in_use.chain(lodged.flat_map(|(shape, _)| shape.template.parts().copied()));
        let instances = state.instances().values();
        let in_use = in_use
            .chain(instances.flat_map(|it| it.spec.parts().chain([&it.deployment.spec])).copied());
        let mut outlook = Outlook {
            ready: vec![None; queues.len()],
            troubles: BTreeMap::new(),
            window: self.cache.window(in_use.map(|part| part.blob)),
            failing: BTreeSet::new(),
        };
        state.expected.parts.iter().for_each(|parts| _ = self.ask_for(&mut outlook, parts));
        for (shape, _) in shapes {
            self.ask_for(&mut outlook, &Vec::from_iter(shape.template.parts().copied()));
        }
        let mut upcoming: Vec<_> = queues
            .iter()
            .map(|it| lists.upcoming(worker, &it.job, &it.waiting).into_iter())
            .collect();
        for only_the_next in [true, false] {
            for (at, (queue, tasks)) in queues.iter().zip(&mut upcoming).enumerate() {
                for (position, template) in tasks {
                    match self.ask(&mut outlook, &queue.job, &template) {
                        None | Some(Answer::TooLarge(_)) => continue,
                        Some(Answer::NoRoom) => return outlook,
                        Some(Answer::Present) => {
                            _ = outlook.ready[at].get_or_insert((position, template))
                        }
                        Some(Answer::Coming) => {}
                    }
                    if only_the_next {
                        break;
                    }
                }
            }
        }
        outlook
    }

    /// None while one of its parts waits to be tried again.
    fn ask(&self, outlook: &mut Outlook, job: &Job, template: &Template) -> Option<Answer> {
        let parts: Vec<_> = parts(job, template).collect();
        if let Some(cause) = self.lack(parts.iter()) {
            outlook.troubles.entry(job.id).or_insert_with(|| trouble(job, cause));
        }
        let answer = self.ask_for(outlook, &parts)?;
        if let Answer::TooLarge(bytes) = answer {
            let (origin, size) = (&template.origin, Mebibytes::covering(bytes));
            let cause = format!("a task on {origin} needs {size}, more than its --cache-size");
            outlook.troubles.entry(job.id).or_insert_with(|| trouble(job, &cause));
        }
        Some(answer)
    }

    fn ask_for(&self, outlook: &mut Outlook, parts: &[Part]) -> Option<Answer> {
        let mut is_resting = false;
        for (&blob, setback) in parts.iter().filter_map(|it| self.setbacks.get_key_value(&it.blob))
        {
            is_resting |= setback.waits_until().is_some();
            outlook.failing.insert(blob);
        }
        (!is_resting).then(|| self.cache.ask(&mut outlook.window, parts))
    }

    /// Why one of these parts has not arrived.
    pub(super) fn lack<'p>(&self, mut parts: impl Iterator<Item = &'p Part>) -> Option<&str> {
        parts.find_map(|part| Some(self.setbacks.get(&part.blob)?.cause.as_str()))
    }

    pub(super) fn has_all(&self, template: &Template) -> bool {
        template.parts().all(|part| self.has(part.blob))
    }

    pub(super) fn touch<'p>(&mut self, parts: impl Iterator<Item = &'p Part>) {
        parts.for_each(|part| self.cache.touch(part.blob));
    }

    pub(super) fn has(&self, blob: Blob) -> bool {
        self.cache.has(blob)
    }

    pub(super) fn note_use(&mut self, job: &Job, template: &Template) {
        parts(job, template).for_each(|part| self.cache.touch(part.blob));
    }

    /// Makes room, and returns the parts to fetch now.
    pub(super) fn prepare(&mut self, worker: &Worker, outlook: Outlook) -> Vec<Part> {
        self.setbacks
            .retain(|blob, it| outlook.failing.contains(blob) || it.waits_until().is_some());
        let moves = self.cache.moves(outlook.window);
        for blob in moves.evict {
            if let Err(error) = worker.sandboxes.evict(blob) {
                tracing::warn!("cannot remove {} from the cache: {error}", blob.digest);
            }
        }
        moves.fetch
    }

    pub(super) fn take_in(&mut self, worker: &Worker, blob: Blob, fetched: Result<(), String>) {
        self.cache.end_fetch(blob, fetched.is_ok());
        let earlier = self.setbacks.remove(&blob);
        if let Err(cause) = fetched {
            self.setbacks.insert(blob, Setback::after(earlier, cause, &worker.surroundings));
        }
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.setbacks.values().filter_map(Setback::waits_until).min()
    }
}

/// Reads as the end of "this worker cannot fetch …".
pub(super) fn trouble(job: &Job, cause: &str) -> String {
    format!("what job {} needs: {cause}", job.name)
}

fn parts<'a>(job: &'a Job, template: &'a Template) -> impl Iterator<Item = Part> + 'a {
    template.parts().chain(job.inputs.as_ref().map(|inputs| &inputs.part)).copied()
}
