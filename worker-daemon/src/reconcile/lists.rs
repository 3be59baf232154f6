//! Fetches task lists ahead of need, so that a worker can run its whole queue with no bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bucket_layout::job::{Job, Templates};
use bucket_layout::task_list::{ChunkIndex, Section};
use bucket_layout::template::{Catalogue, Template};
use bucket_layout::{Digest, Flaw, JobId, Ranges, Record, Task, keys};
use bytes::Bytes;
use futures::future::BoxFuture;

use super::setback::Setback;
use crate::Worker;
use crate::state::{File, Folder, State};

/// Of compressed tasks on disk: millions of ordinary ones. Each job's next chunk is fetched anyway.
const MAX_STOCK_BYTES: u64 = 2 << 30;

/// A hundred jobs must not swamp the link.
const MAX_CONCURRENT_FETCHES: usize = 4;

/// How far down a queue the images of its tasks are looked up, to be fetched.
const LOOKAHEAD_TASKS: usize = 1024;

pub(super) type Fetched = Result<(Section, Bytes), String>;

/// What this host has of the task lists in its slice.
pub(super) struct Lists {
    folder: Folder,
    /// The sections that are on disk, with their sizes.
    sections: BTreeMap<Digest, u64>,
    jobs: BTreeMap<JobId, List>,
    /// The slice that `jobs` was last matched to.
    surveyed: Option<Bytes>,
}

struct List {
    job: Arc<Job>,
    index: Option<ChunkIndex>,
    catalogue: Option<Catalogue>,
    /// The chunk that tasks are being started from.
    unpacked: BTreeMap<u32, Task>,
    /// In a job of many images, what its next tasks boot. It covers all that is `unpacked`.
    templates: BTreeMap<u32, Arc<Template>>,
    /// Nothing is missing, so there is no need to look until the slice changes.
    is_complete: bool,
    is_fetching: bool,
    setback: Option<Setback>,
}

impl Lists {
    pub(super) fn open(worker: &Worker) -> io::Result<Self> {
        let folder = Folder(worker.disk.clone());
        let sections = folder.list()?.into_iter().filter_map(|(file, size)| match file {
            File::Tasks(digest) => Some((digest, size)),
            _ => None,
        });
        Ok(Self { sections: sections.collect(), folder, jobs: BTreeMap::new(), surveyed: None })
    }

    /// Each template that the next `waiting` tasks boot, with the first task that does. It ends
    /// where the tasks on this host end.
    pub(super) fn upcoming(
        &mut self,
        worker: &Worker,
        job: &Job,
        waiting: &Ranges,
    ) -> Vec<(u32, Arc<Template>)> {
        if let Templates::Named { template, .. } = &job.templates {
            let first = waiting.first().filter(|&first| self.has(job.id, first));
            return Vec::from_iter(first.map(|first| (first, template.clone())));
        }
        let (mut upcoming, mut seen) = (Vec::new(), BTreeSet::new());
        for position in waiting.iter().take(LOOKAHEAD_TASKS) {
            let known = |this: &Self| this.jobs.get(&job.id)?.templates.get(&position).cloned();
            let unpack =
                |this: &mut Self| this.task(worker, job.id, position).and_then(|_| known(this));
            let Some(template) = known(self).or_else(|| unpack(self)) else { break };
            if seen.insert(Arc::as_ptr(&template)) {
                upcoming.push((position, template));
            }
        }
        upcoming
    }

    /// Reads a task. If its chunk turns out to be damaged, that is fetched again.
    pub(super) fn task(&mut self, worker: &Worker, job: JobId, position: u32) -> Option<Task> {
        let has_it = self.has(job, position);
        let list = self.jobs.get_mut(&job)?;
        if !list.unpacked.contains_key(&position) {
            let chunk = list.index.as_ref()?.holding(position).filter(|_| has_it)?.clone();
            let bytes = self.folder.map(File::Tasks(chunk.section.digest)).ok().flatten();
            let tasks = chunk.decode(&bytes.unwrap_or_default());
            if let Err(flaw) = tasks.and_then(|tasks| list.unpack(tasks)) {
                self.sections.remove(&chunk.section.digest);
                (list.unpacked, list.templates) = Default::default();
                list.fail(worker, format!("a chunk of its tasks {flaw}"));
            }
        }
        list.unpacked.get(&position).cloned()
    }

    pub(super) fn setbacks(&self) -> impl Iterator<Item = (&Job, &Setback)> {
        self.jobs.values().filter_map(|list| Some((&*list.job, list.setback.as_ref()?)))
    }

    /// Follows the slice, and removes the tasks that are no longer needed.
    pub(super) fn survey(&mut self, worker: &Worker, state: &State) {
        let current = state.slice().map(|slice| slice.bytes());
        let is_same = self.surveyed.as_ref().map(|it| it.as_ptr()) == current.map(|it| it.as_ptr());
        if is_same && self.bytes() < MAX_STOCK_BYTES {
            return;
        }
        self.surveyed = current.cloned();
        self.jobs.retain(|id, _| state.slice().is_some_and(|slice| slice.jobs.contains_key(id)));

        let mut needed = BTreeSet::new();
        for job in state.slice().iter().flat_map(|slice| slice.jobs.values()).map(|it| &it.job) {
            let unsettled = unsettled(state, job.id);
            let list = self.jobs.entry(job.id).or_insert_with(|| List::of(job, &self.folder));
            list.is_complete = worker.config.embedded_for.is_some_and(|only| only != job.id);
            if list.catalogue.is_some() {
                list.templates.retain(|&position, _| unsettled.contains(position));
                list.unpacked.clear();
            }
            let chunks = list.index.iter().flat_map(|index| index.covering(&unsettled));
            let sections =
                chunks.map(|it| it.section).chain([job.tasks.index]).chain(catalogue(job));
            needed.extend(sections.map(|section| section.digest));
        }
        self.sections.retain(|digest, _| {
            needed.contains(digest) || self.folder.remove(File::Tasks(*digest)).is_err()
        });
    }

    /// Begins the next fetch of each job that lacks something.
    pub(super) fn fetches<'a>(
        &mut self,
        worker: &'a Worker,
        state: &State,
    ) -> Vec<(JobId, BoxFuture<'a, Fetched>)> {
        let under_way = self.jobs.values().filter(|list| list.is_fetching).count();
        let ahead = if self.bytes() < MAX_STOCK_BYTES { usize::MAX } else { 2 };
        let mut fetches: Vec<(_, BoxFuture<_>)> = Vec::new();
        for (&id, list) in self.jobs.iter_mut().filter(|(_, list)| list.is_due()) {
            if under_way + fetches.len() >= MAX_CONCURRENT_FETCHES {
                break;
            }
            let (job, tasks) = (&list.job, keys::task_list(&list.job));
            let missing = match (catalogue(job).filter(|_| list.catalogue.is_none()), &list.index) {
                (Some(catalogue), _) => Some((keys::job_blob(job, catalogue.digest), catalogue)),
                (None, None) => Some((tasks, job.tasks.index)),
                (None, Some(index)) => {
                    let chunks = index.covering(&unsettled(state, id)).take(ahead);
                    let mut sections = chunks.map(|chunk| chunk.section);
                    sections
                        .find(|it| !self.sections.contains_key(&it.digest))
                        .map(|it| (tasks, it))
                }
            };
            let Some((key, section)) = missing else {
                (list.is_complete, list.setback) = (true, None);
                continue;
            };
            list.is_fetching = true;
            let fetch = async move {
                let bytes = worker.bucket.section(&key, section, ChunkIndex::MAX_BYTES).await;
                bytes.map(|bytes| (section, bytes)).map_err(|error| error.cause())
            };
            fetches.push((id, Box::pin(fetch)));
        }
        fetches
    }

    pub(super) fn take_in(&mut self, worker: &Worker, state: &mut State, job: JobId, got: Fetched) {
        let Some(list) = self.jobs.get_mut(&job) else { return };
        list.is_fetching = false;
        let stored = got.and_then(|(section, bytes)| {
            let written = state.writing(|_| self.folder.put(File::Tasks(section.digest), &bytes));
            written.map_err(|error| error.to_string())?;
            self.sections.insert(section.digest, section.bytes);
            if section == list.job.tasks.index {
                list.index = Some(Record::decode(&bytes).map_err(|it| format!("its index {it}"))?);
            } else if Some(section) == catalogue(&list.job) {
                let catalogue = Record::decode(&bytes).map_err(|it| format!("its catalogue {it}"));
                list.catalogue = Some(catalogue?);
            }
            Ok(())
        });
        match stored {
            Ok(()) => list.setback = None,
            Err(cause) => list.fail(worker, cause),
        }
    }

    fn has(&self, job: JobId, position: u32) -> bool {
        let list = self.jobs.get(&job);
        let list = list.filter(|it| it.catalogue.is_some() == catalogue(&it.job).is_some());
        let chunk = list.and_then(|list| list.index.as_ref()?.holding(position));
        chunk.is_some_and(|chunk| self.sections.contains_key(&chunk.section.digest))
    }

    fn bytes(&self) -> u64 {
        self.sections.values().sum()
    }
}

impl List {
    fn of(job: &Arc<Job>, folder: &Folder) -> Self {
        let index = folder.read(File::Tasks(job.tasks.index.digest)).ok().flatten();
        let catalogue = catalogue(job).and_then(|it| folder.read(File::Tasks(it.digest)).ok()?);
        let (unpacked, templates, is_complete, is_fetching, setback) = Default::default();
        let job = job.clone();
        Self { job, index, catalogue, unpacked, templates, is_complete, is_fetching, setback }
    }

    fn is_due(&self) -> bool {
        let is_resting = self.setback.as_ref().and_then(Setback::waits_until).is_some();
        !self.is_complete && !self.is_fetching && !is_resting
    }

    fn unpack(&mut self, tasks: BTreeMap<u32, Task>) -> Result<(), Flaw> {
        if let Some(catalogue) = &self.catalogue {
            for (&position, task) in &tasks {
                let template = catalogue.get(task.image.as_deref()).ok_or(Flaw::Foreign("job"))?;
                self.templates.insert(position, template.clone());
            }
        }
        self.unpacked = tasks;
        Ok(())
    }

    fn fail(&mut self, worker: &Worker, cause: String) {
        self.is_complete = false;
        self.setback = Some(Setback::after(self.setback.take(), cause, &worker.surroundings));
    }
}

fn catalogue(job: &Job) -> Option<Section> {
    if let Templates::Images(blob) = job.templates { Some(blob.into()) } else { None }
}

fn unsettled(state: &State, job: JobId) -> Ranges {
    let mut all = Ranges::default();
    for (id, assignment) in state.assignments().filter(|(_, assignment)| assignment.job == job) {
        all |= &state.progress().unsettled(id, assignment);
    }
    all
}
