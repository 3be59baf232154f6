//! A cell with no bucket and no clock. Each [`Cell::tick`] is one audited decision.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::cordon::Cordons;
use bucket_layout::head::Timing;
use bucket_layout::job::{Job, Outcome, Tally, Templates};
use bucket_layout::limit::Limit;
use bucket_layout::plan::{Assignment, Plan, PlannedJob, PlannedLog, Standing};
use bucket_layout::request::Request;
use bucket_layout::task_list::Writer;
use bucket_layout::tenant::Tenants;
use bucket_layout::{Arch, Blob, Digest, JobId, Resources, Task, Terms};
use jiff::Timestamp;

use super::worker::Worker;
use crate::audit::audit;
use crate::decide;
use crate::inputs::{End, Inputs, Reading, Silence};
use crate::narrate::losses;

pub(crate) const LOST_AFTER: Duration = Timing::DEFAULT_LOST_AFTER;

/// No story needs half as many ticks to come to rest, nor as many waves to finish.
const PATIENCE: usize = 500;

/// So many CPUs, with a gibibyte for each.
pub(crate) fn cpus(count: u32) -> Resources {
    Resources::new(count, 1024 * count)
}

/// Workers are known by their number, in the order that they joined.
#[derive(Default)]
pub(crate) struct Cell {
    pub(crate) plan: Plan,
    pub(crate) workers: Vec<Worker>,
    pub(crate) inbox: Vec<Request>,
    pub(crate) tenants: Tenants,
    pub(crate) cordons: Cordons,
    /// The results of the jobs that have left the plan.
    pub(super) finished: BTreeMap<JobId, Tally>,
    /// How long ago each lost worker was declared so.
    losses: Vec<Duration>,
    ids_drawn: u64,
}

impl Cell {
    /// Of workers with so many CPUs each.
    pub(crate) fn of(workers: &[u32]) -> Self {
        let mut cell = Self::default();
        workers.iter().for_each(|&size| _ = cell.join(size));
        cell.tick();
        cell
    }

    pub(crate) fn join(&mut self, size: u32) -> usize {
        let (number, log) = (self.workers.len(), self.id());
        self.workers.push(Worker::new(&format!("w{number}"), log, cpus(size)));
        number
    }

    /// Submits a job of one-CPU tasks.
    pub(crate) fn submit(&mut self, tasks: u32) -> Arc<Job> {
        self.submit_mixed(&[(tasks, 1)])
    }

    /// Submits a job with so many tasks of so many CPUs.
    pub(crate) fn submit_mixed(&mut self, groups: &[(u32, u32)]) -> Arc<Job> {
        let job = self.job(groups);
        self.inbox.push(Request::Submit(job.clone()));
        job
    }

    pub(crate) fn submit_on(&mut self, terms: Terms, groups: &[(u32, u32)]) -> Arc<Job> {
        let job = Arc::new(Job { terms, ..Job::clone(&self.job(groups)) });
        self.inbox.push(Request::Submit(job.clone()));
        job
    }

    /// How many of a job's tasks each worker runs.
    pub(crate) fn running(&self, job: &Job) -> Vec<usize> {
        let count =
            |it: &Worker| it.status.running.iter().filter(|task| task.job == job.id).count();
        self.workers.iter().map(count).collect()
    }

    pub(crate) fn cancel(&mut self, job: &Arc<Job>) {
        self.inbox.push(Request::Cancel(job.clone()));
    }

    pub(crate) fn silence(&mut self, workers: impl IntoIterator<Item = usize>) {
        for worker in workers {
            self.workers[worker].silent_for.get_or_insert_default();
        }
    }

    pub(crate) fn release_brake(&mut self, workers: impl IntoIterator<Item = usize>) {
        let logs = workers.into_iter().map(|worker| self.workers[worker].status.log);
        self.inbox.push(Request::ReleaseBrake(logs.collect()));
    }

    /// Lets time pass, and then ticks.
    pub(crate) fn after(&mut self, time: Duration) {
        let silences = self.workers.iter_mut().filter_map(|worker| worker.silent_for.as_mut());
        silences.chain(&mut self.losses).for_each(|elapsed| *elapsed += time);
        self.tick();
    }

    /// Decides, and returns whether there was anything to publish. Workers do nothing meanwhile.
    pub(crate) fn tick(&mut self) -> bool {
        let inputs = self.observe();
        let next = decide::plan(&self.plan, &inputs);
        assert_eq!(audit(&self.plan, &inputs, &next), Ok(()));
        let parent = std::mem::replace(&mut self.plan, next);
        for &id in &inputs.indexed_jobs {
            self.finished.insert(id, parent.jobs[&id].results.tally.clone());
        }
        self.losses.extend(vec![Duration::ZERO; losses(&parent, &self.plan, &inputs)]);
        self.plan != parent
    }

    /// Carries out what the plan has decided, and gathers the next inputs, as a leader does.
    pub(crate) fn observe(&mut self) -> Inputs {
        let mut requests = std::mem::take(&mut self.inbox);
        requests.retain(|it| it.job().is_none_or(|job| !self.finished.contains_key(&job.id)));
        let jobs = || self.plan.jobs.iter();
        let copied = jobs().flat_map(|(&id, job)| job.verdicts.keys().map(move |&at| (id, at)));
        let second = Duration::from_secs(1);
        let mut inputs = Inputs {
            residents: Default::default(),
            services: None,
            copied_verdicts: copied.collect(),
            indexed_jobs: jobs().filter(|(_, job)| job.is_complete()).map(|(&id, _)| id).collect(),
            now: Timestamp::UNIX_EPOCH,
            seed: self.id(),
            era: 0,
            timing: Timing { poll: second, lease: second, lost_after: LOST_AFTER },
            requests,
            tenants: Some(self.tenants.clone()),
            cordons: self.cordons.clone(),
            statuses: BTreeMap::new(),
            silences: BTreeMap::new(),
            recently_lost: self.losses.iter().filter(|&&ago| ago < LOST_AFTER).count(),
            readings: BTreeMap::new(),
        };
        for worker in self.workers.iter_mut().filter(|worker| !worker.is_sealed) {
            let (id, log) = (worker.status.log, self.plan.logs.get(&worker.status.log));
            worker.is_sealed = log.is_some_and(|log| log.standing == Standing::Sealing);
            let first = log.map_or(worker.status.next_segment, |log| log.next_segment);
            let manifests = worker.segments[first as usize..].to_vec();
            let end = if worker.is_sealed { End::Sealed } else { End::Open };
            let watched_for = worker.silent_for.unwrap_or_default();
            inputs.readings.insert(id, Reading { first, manifests, end });
            inputs.silences.insert(id, Silence { watched_for, ..Silence::default() });
            inputs.statuses.insert(id, Arc::new(worker.status.clone()));
        }
        inputs
    }

    pub(crate) fn obey(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.obey(&self.plan));
        self.assert_limits_hold();
    }

    /// A worker that was declared lost no longer counts.
    pub(crate) fn assert_limits_hold(&self) {
        let jobs = self.plan.jobs.values();
        for (limit, whole) in jobs.flat_map(|it| Limit::on(&it.job, &self.plan.tenants)) {
            let workers = self.workers.iter().filter(|worker| !worker.is_sealed);
            let used: Resources = workers.map(|worker| worker.used(&self.plan, &limit)).sum();
            assert!(used.fits_in(whole), "{used} of {limit:?} are in use");
        }
    }

    /// Lets planner and workers answer each other until neither has more to say. No task ends.
    pub(crate) fn settle(&mut self) {
        for _ in 0..PATIENCE {
            let heard: Vec<_> = self.workers.iter().map(|it| it.status.clone()).collect();
            let has_published = self.tick();
            self.obey();
            if !has_published && self.workers.iter().map(|it| &it.status).eq(&heard) {
                return;
            }
        }
        panic!("the cell never comes to rest: {:#?}", self.plan.logs);
    }

    /// Every task that is running succeeds.
    pub(crate) fn wave(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| worker.is_up()) {
            worker.end(Outcome::Succeeded, |_| true);
        }
        self.settle();
    }

    /// Runs every job to its end, and returns how many waves that took.
    pub(crate) fn finish(&mut self) -> usize {
        self.settle();
        for waves in 0..PATIENCE {
            if self.plan.jobs.is_empty() {
                return waves;
            }
            self.assert_nobody_idles();
            self.wave();
        }
        panic!("some jobs never finish: {:#?}", self.plan);
    }

    /// No worker is without work while a task that it could start waits on another.
    pub(crate) fn assert_nobody_idles(&self) {
        let up = || self.workers.iter().filter(|worker| worker.is_up());
        for idle in up().filter(|worker| worker.status.running.is_empty()) {
            for busy in up() {
                for (&id, assignment) in busy.assignments(&self.plan) {
                    let waiting = busy.status.waiting_of(id, assignment);
                    let (idle_name, busy_name) = (&idle.status.worker, &busy.status.worker);
                    assert!(
                        waiting.is_empty() || !idle.can_start(&self.plan, assignment),
                        "{idle_name} idles while {waiting:?} wait on {busy_name}"
                    );
                }
            }
        }
    }

    /// How many tasks each worker holds.
    pub(crate) fn held(&self) -> Vec<u64> {
        self.count(|assignment| assignment.open.len())
    }

    /// How many tasks each worker is asked to give back.
    pub(crate) fn recalled(&self) -> Vec<u64> {
        self.count(|assignment| assignment.recalled.len())
    }

    pub(crate) fn log(&self, worker: usize) -> Option<&PlannedLog> {
        self.plan.logs.get(&self.workers[worker].status.log)
    }

    /// The workers that have this standing.
    pub(crate) fn who_is(&self, standing: Standing) -> Vec<usize> {
        let has_it = |&worker: &usize| self.log(worker).is_some_and(|it| it.standing == standing);
        (0..self.workers.len()).filter(has_it).collect()
    }

    pub(crate) fn planned(&self, job: &Job) -> &PlannedJob {
        &self.plan.jobs[&job.id]
    }

    /// The results of a job that has finished, in words.
    pub(crate) fn results(&self, job: &Job) -> String {
        self.finished[&job.id].to_string()
    }

    /// A job that nobody has submitted yet.
    pub(crate) fn job(&mut self, groups: &[(u32, u32)]) -> Arc<Job> {
        let mut list = Writer::new(std::io::sink());
        for &(tasks, size) in groups {
            for index in 0..tasks.into() {
                list.push(Task { index, ..Task::default() }, cpus(size)).unwrap();
            }
        }
        let tasks = list.finish().unwrap();
        Arc::new(Job {
            id: self.id(),
            name: format!("job-{}", self.ids_drawn).parse().unwrap(),
            cell: "default".parse().unwrap(),
            submitted_at: Timestamp::from_second(self.ids_drawn.cast_signed()).unwrap(),
            templates: Templates::Images(Blob::of(b"")),
            inputs: None,
            cache_bytes: 1,
            portion_of: None,
            terms: Terms::default(),
            retry_of: None,
            arch: Arch::HOST,
            positions: tasks.positions(),
            tasks,
        })
    }

    fn count(&self, of: impl Fn(&Assignment) -> u64) -> Vec<u64> {
        let sum = |worker: &Worker| worker.assignments(&self.plan).map(|(_, it)| of(it)).sum();
        self.workers.iter().map(sum).collect()
    }

    fn id<Id: From<[u8; 16]>>(&mut self) -> Id {
        self.ids_drawn += 1;
        Digest::of(&self.ids_drawn.to_le_bytes()).shorten()
    }
}
