//! Fetches templates and tasks ahead of need, so that a worker can run its whole queue with no bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::Job;
use bucket_layout::task_list::{Chunk, ChunkIndex, Section};
use bucket_layout::{Digest, JobId, Ranges, Record, Task, keys};
use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::Worker;
use crate::state::{File, Folder, State};

/// Of compressed tasks on disk: millions of ordinary ones. Each job's next chunk is fetched anyway.
const MAX_STOCK_BYTES: u64 = 2 << 30;

/// One large image must not hold up every other job, nor a hundred jobs swamp the link.
const MAX_CONCURRENT_FETCHES: usize = 4;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(super) enum Fetched {
    Template,
    Section(Section, Bytes),
}

type Fetch<'a> = BoxFuture<'a, Result<Fetched, String>>;

/// What this host has of the jobs in its slice.
pub(super) struct Stock {
    folder: Folder,
    /// The sections of task lists that are on disk, with their sizes.
    sections: BTreeMap<Digest, u64>,
    jobs: BTreeMap<JobId, Supplies>,
    /// The slice that `jobs` was last matched to.
    surveyed: Option<Bytes>,
}

struct Supplies {
    job: Arc<Job>,
    has_template: bool,
    index: Option<ChunkIndex>,
    /// The chunk that tasks are being started from.
    unpacked: BTreeMap<u32, Task>,
    /// Nothing is missing, so there is no need to look until the slice changes.
    is_complete: bool,
    is_fetching: bool,
    failures: u32,
    retry: Option<Instant>,
}

impl Stock {
    pub(super) fn open(worker: &Worker) -> io::Result<Self> {
        let folder = Folder(worker.disk.clone());
        let sections = folder.list()?.into_iter().filter_map(|(file, size)| match file {
            File::Tasks(digest) => Some((digest, size)),
            _ => None,
        });
        Ok(Self { sections: sections.collect(), folder, jobs: BTreeMap::new(), surveyed: None })
    }

    /// Whether a task can start without the bucket.
    pub(super) fn has(&self, job: JobId, position: u32) -> bool {
        let supplies = self.jobs.get(&job).filter(|supplies| supplies.has_template);
        let chunk = supplies.and_then(|supplies| supplies.index.as_ref()?.holding(position));
        chunk.is_some_and(|chunk| self.sections.contains_key(&chunk.section.digest))
    }

    /// Reads a task. If its chunk turns out to be damaged, that is fetched again.
    pub(super) fn task(&mut self, worker: &Worker, job: JobId, position: u32) -> Option<Task> {
        let supplies = self.jobs.get_mut(&job)?;
        if !supplies.unpacked.contains_key(&position) {
            let chunk = supplies.index.as_ref()?.holding(position)?;
            let bytes = self
                .folder
                .map(File::Tasks(chunk.section.digest))
                .ok()
                .flatten()
                .unwrap_or_default();
            match chunk.decode(&bytes) {
                Ok(tasks) => supplies.unpacked = tasks,
                Err(flaw) => {
                    tracing::warn!("a chunk of the tasks of {} {flaw}", supplies.job.name);
                    self.sections.remove(&chunk.section.digest);
                    supplies.fail(worker);
                }
            }
        }
        supplies.unpacked.get(&position).cloned()
    }

    pub(super) fn doubt_template(&mut self, job: JobId) {
        self.jobs.entry(job).and_modify(|it| (it.has_template, it.is_complete) = (false, false));
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.jobs
            .values()
            .filter_map(|supplies| supplies.retry)
            .filter(|&retry| retry > Instant::now())
            .min()
    }

    /// Follows the slice, and removes the tasks that are no longer needed.
    pub(super) fn survey(&mut self, worker: &Worker, state: &mut State) {
        let current = state.slice().map(|slice| slice.bytes());
        let is_same = self.surveyed.as_ref().map(|it| it.as_ptr()) == current.map(|it| it.as_ptr());
        if is_same && self.bytes() < MAX_STOCK_BYTES {
            return;
        }
        self.surveyed = current.cloned();
        let sliced = state
            .slice()
            .iter()
            .flat_map(|slice| slice.jobs.values())
            .map(|it| &it.job)
            .cloned()
            .collect::<Vec<_>>();
        self.jobs.retain(|id, _| sliced.iter().any(|job| job.id == *id));
        state.troubles.fetch.retain(|id, _| self.jobs.get(id).is_some_and(|it| !it.is_complete));

        let mut needed = BTreeSet::new();
        for job in sliced {
            needed.insert(job.tasks.index.digest);
            let unsettled = unsettled(state, job.id);
            let supplies =
                self.jobs.entry(job.id).or_insert_with(|| Supplies::of(job, &self.folder));
            supplies.is_complete =
                worker.config.embedded_for.is_some_and(|only| only != supplies.job.id);
            needed.extend(
                supplies
                    .index
                    .iter()
                    .flat_map(|index| index.covering(&unsettled))
                    .map(|it| it.section.digest),
            );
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
    ) -> Vec<(JobId, Fetch<'a>)> {
        let room = MAX_CONCURRENT_FETCHES
            .saturating_sub(self.jobs.values().filter(|it| it.is_fetching).count());
        let ahead = if self.bytes() < MAX_STOCK_BYTES { usize::MAX } else { 2 };
        let is_due = |it: &Supplies| {
            !it.is_complete && !it.is_fetching && it.retry.is_none_or(|at| at <= Instant::now())
        };
        let mut fetches = Vec::new();
        for (&id, supplies) in self.jobs.iter_mut().filter(|(_, supplies)| is_due(supplies)) {
            if fetches.len() == room {
                break;
            }
            let job = supplies.job.clone();
            let missing = supplies.index.as_ref().map_or(Some(job.tasks.index), |index| {
                let mut sections =
                    index.covering(&unsettled(state, id)).take(ahead).map(|chunk| chunk.section);
                sections.find(|section| !self.sections.contains_key(&section.digest))
            });
            let fetch: Fetch<'a> = match missing {
                _ if !supplies.has_template => Box::pin(async move {
                    worker
                        .sandboxes
                        .fetch(&job.template, &worker.bucket)
                        .await
                        .map(|()| Fetched::Template)
                }),
                Some(section) => Box::pin(async move {
                    let max_bytes = Chunk::MAX_BYTES.max(ChunkIndex::MAX_BYTES);
                    let bytes =
                        worker.bucket.section(&keys::task_list(&job), section, max_bytes).await;
                    bytes
                        .map(|bytes| Fetched::Section(section, bytes))
                        .map_err(|error| error.cause())
                }),
                None => {
                    supplies.is_complete = true;
                    continue;
                }
            };
            supplies.is_fetching = true;
            fetches.push((id, fetch));
        }
        fetches
    }

    pub(super) fn take_in(
        &mut self,
        worker: &Worker,
        state: &mut State,
        job: JobId,
        fetched: Result<Fetched, String>,
    ) {
        let Some(supplies) = self.jobs.get_mut(&job) else { return };
        supplies.is_fetching = false;
        let stored = fetched.and_then(|fetched| {
            let Fetched::Section(section, bytes) = fetched else {
                supplies.has_template = true;
                return Ok(());
            };
            state
                .writing(|_| self.folder.put(File::Tasks(section.digest), &bytes))
                .map_err(|error| error.to_string())?;
            self.sections.insert(section.digest, section.bytes);
            if section == supplies.job.tasks.index {
                supplies.index =
                    Some(ChunkIndex::decode(&bytes).map_err(|flaw| format!("its index {flaw}"))?);
            }
            Ok(())
        });
        match stored {
            Ok(()) => {
                (supplies.failures, supplies.retry) = (0, None);
                state.troubles.fetch.remove(&job);
            }
            Err(cause) => {
                supplies.fail(worker);
                let trouble = format!("what job {} needs: {cause}", supplies.job.name);
                if state.troubles.fetch.insert(job, trouble.clone()).is_none() {
                    tracing::warn!("cannot fetch {trouble}");
                }
            }
        }
    }

    fn bytes(&self) -> u64 {
        self.sections.values().sum()
    }
}

impl Supplies {
    fn of(job: Arc<Job>, folder: &Folder) -> Self {
        let index = folder.read(File::Tasks(job.tasks.index.digest)).ok().flatten();
        let (has_template, unpacked, is_complete, is_fetching, failures, retry) =
            Default::default();
        Self { job, has_template, index, unpacked, is_complete, is_fetching, failures, retry }
    }

    fn fail(&mut self, worker: &Worker) {
        (self.failures, self.is_complete) = (self.failures.saturating_add(1), false);
        self.retry = Some(
            Instant::now()
                + worker.surroundings.back_off(self.failures, FIRST_RETRY, LONGEST_RETRY),
        );
    }
}

fn unsettled(state: &State, job: JobId) -> Ranges {
    let mut all = Ranges::default();
    for (id, assignment) in state.assignments().filter(|(_, assignment)| assignment.job == job) {
        all |= &state.progress().unsettled(id, assignment);
    }
    all
}
