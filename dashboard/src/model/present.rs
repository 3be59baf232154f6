//! A cell as it is now, from its plan and its workers' statuses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bucket_layout::service::Directory;
use bucket_layout::{BucketError, CellName, Followed, JobId, Resources, WorkerName, keys};
use client::services::ServiceView;
use client::{CellView, CellWatcher, Client, Finding, WorkerState, WorkerView};
use jiff::Timestamp;
use reporter::{Load, Usage};

use super::age;

/// A busy worker's status is no fresher than this.
pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(10);

/// Twenty minutes, which is well past the point where the workers' own history is complete.
const MAX_SAMPLES: usize = 120;

pub(crate) struct Present {
    pub(crate) view: CellView,
    pub(crate) findings: Vec<Finding>,
    pub(crate) workers: Vec<WorkerFacts>,
    pub(crate) services: Vec<ServiceView>,
    /// What a live planner asks for.
    pub(crate) wanted_workers: Option<u64>,
    /// The sandboxes of each portion of a job.
    pub(crate) running: BTreeMap<JobId, u64>,
    pub(crate) latest: Sample,
    /// Oldest first.
    pub(crate) samples: VecDeque<Sample>,
    pub(crate) open_usage: Vec<Usage>,
    /// The statuses, and the directory of services, that cannot be read.
    pub(crate) gaps: BTreeSet<String>,
}

/// The live workers, summed up at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sample {
    pub(crate) at: Timestamp,
    pub(crate) load: Load,
    pub(crate) backlog: f64,
}

pub(crate) struct WorkerFacts {
    pub(crate) name: WorkerName,
    pub(crate) state: WorkerState,
    /// Whether it is writing its status. If not, the rest is its last word.
    pub(crate) is_reporting: bool,
    pub(crate) total: Resources,
    pub(crate) used: Resources,
    pub(crate) stranded: Resources,
    pub(crate) running: u64,
    pub(crate) queued: u64,
    /// How many plans were published after the one that it last reported.
    pub(crate) plan_lag: Option<u64>,
    pub(crate) reported_at: Option<Timestamp>,
    pub(crate) machine_type: Option<String>,
}

pub(crate) struct PresentReader {
    client: Client,
    watcher: CellWatcher,
    directory: Followed<Directory>,
    samples: VecDeque<Sample>,
}

impl PresentReader {
    pub(crate) fn new(client: &Client, cell: &CellName) -> Self {
        let watcher = CellWatcher::new(client, cell).with_usage();
        Self {
            client: client.clone(),
            watcher,
            directory: Followed::new(keys::services::directory(cell)),
            samples: VecDeque::new(),
        }
    }

    pub(crate) async fn look(&mut self) -> Result<Present, BucketError> {
        let view = self.watcher.look().await?;
        let capacity = match self.client.bucket.capacity(&view.name).await {
            Err(error) if error.is_flaw() => None,
            capacity => capacity?,
        };
        let damage = match self.directory.look(&self.client.bucket).await {
            Err(error) if error.is_flaw() => Some(error.cause()),
            looked => looked.map(|_| None)?,
        };
        let (mut running, mut sizes) = (BTreeMap::new(), BTreeSet::new());
        for task in view.live_workers().flat_map(|status| &status.running) {
            *running.entry(task.job).or_default() += 1;
            sizes.insert(task.resources);
        }
        let groups = view.plan.jobs.values().flat_map(|it| &it.job.tasks.groups);
        sizes.extend(groups.map(|group| group.resources));
        let workers = Vec::from_iter(
            view.workers().into_iter().map(|it| WorkerFacts::new(&view, it, &sizes)),
        );

        let latest = Sample::new(&view, &workers);
        if self.samples.back().is_none_or(|last| age(last.at, latest.at) >= SAMPLE_EVERY) {
            self.samples.push_back(latest);
            self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
        }
        let statuses = self.watcher.statuses();
        Ok(Present {
            findings: view.findings(capacity.as_ref()),
            wanted_workers: view.live_head().and(capacity).map(|it| it.wanted_workers),
            samples: self.samples.clone(),
            open_usage: statuses.open_usage(),
            gaps: statuses.unreadable().map(|(_, error)| error.cause()).chain(damage).collect(),
            services: self.directory.held().map(|(it, _)| view.services(it)).unwrap_or_default(),
            view,
            workers,
            running,
            latest,
        })
    }
}

impl Sample {
    fn new(view: &CellView, workers: &[WorkerFacts]) -> Self {
        let mut load = Load::default();
        for worker in workers.iter().filter(|it| it.is_reporting) {
            load.workers += 1.0;
            load.total_cpus += f64::from(worker.total.cpus.0);
            load.total_memory_mib += f64::from(worker.total.memory.0);
            load.reserved_cpus += f64::from(worker.used.cpus.0);
            load.reserved_memory_mib += f64::from(worker.used.memory.0);
            load.running_tasks += worker.running as f64;
            load.queued_tasks += worker.queued as f64;
        }
        let undealt: f64 = view.plan.jobs.values().map(|job| job.pool.len() as f64).sum();
        let holders = view.plan.logs.keys().filter_map(|log| view.statuses.get(log));
        let dealt: f64 = holders.flat_map(|it| it.jobs.values()).map(|it| it.queued as f64).sum();
        Self { at: view.at, load, backlog: undealt + dealt }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.load.add(&other.load, 1.0);
        self.backlog += other.backlog;
    }
}

impl WorkerFacts {
    fn new(view: &CellView, worker: WorkerView, sizes: &BTreeSet<Resources>) -> Self {
        let WorkerView { name, state, planned, status, .. } = worker;
        let total = status.map(|it| it.offer.capacity).or(planned.map(|it| it.capacity));
        let (total, used) =
            (total.unwrap_or_default(), status.map(|it| it.used()).unwrap_or_default());
        let is_reporting = status.is_some_and(|it| view.is_live(it));
        let revisions = view.head.as_ref().zip(status.and_then(|it| it.revision));
        let queues = status.iter().flat_map(|it| it.jobs.values()).map(|it| it.queued);
        Self {
            name: name.clone(),
            state,
            is_reporting,
            total,
            used,
            stranded: if is_reporting {
                stranded(total, used, sizes)
            } else {
                Resources::default()
            },
            running: status.map_or(0, |it| it.running.len() as u64),
            queued: queues.fold(0, u64::saturating_add),
            plan_lag: revisions
                .map(|(head, seen)| head.revision.generation.saturating_sub(seen.generation)),
            reported_at: status.map(|it| it.written_at),
            machine_type: status.and_then(|it| it.offer.labels.get("machine_type").cloned()),
        }
    }
}

/// What is free on a busy worker, if no sandbox of any size that the cell has in hand fits in it.
fn stranded(total: Resources, used: Resources, sizes: &BTreeSet<Resources>) -> Resources {
    let free = total.minus(used);
    let is_usable = used == Resources::default() || sizes.iter().any(|size| size.fits_in(free));
    if is_usable { Resources::default() } else { free }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_stranded_only_when_no_sandbox_fits_in_it() {
        let (of, nothing) = (Resources::new, Resources::default());
        let sizes = [of(1, 4096), of(4, 1024)].into();
        assert_eq!(stranded(of(8, 8192), of(2, 8192), &sizes), of(6, 0));
        assert_eq!(stranded(of(8, 8192), of(8, 2048), &sizes), of(0, 6144));
        assert_eq!(stranded(of(8, 8192), of(4, 1024), &sizes), nothing);
        assert_eq!(stranded(of(1, 512), nothing, &sizes), nothing);
    }
}
