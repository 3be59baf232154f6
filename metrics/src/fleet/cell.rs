//! One cell's gauges. All but the wanted workers stay current while its planner is down.

use std::time::Duration;

use bucket_layout::capacity::{Amount, Capacity};
use bucket_layout::keys::reports::TableName;
use bucket_layout::plan::PlannedLog;
use bucket_layout::{Bucket, BucketError, CellName, LogId};
use client::{CellView, CellWatcher, Region, WorkerState};
use reporter::Catalog;
use tokio::time::Instant;

use super::survey::{Labels, Subject, Survey};

/// A catalog may be megabytes, and changes only at a compaction, four times an hour.
const CATALOG_EVERY: Duration = Duration::from_secs(5 * 60);

const MEBIBYTE: f64 = (1 << 20) as f64;

const STATES: [WorkerState; 8] = {
    use WorkerState::*;
    [Live, Cordoned, Draining, Blocked, Stopped, Silent, Held, Lost]
};

const FINDINGS: [&str; 11] = [
    "benched_worker",
    "brake",
    "damaged_log",
    "damaged_plan",
    "dead_planner",
    "full_spool",
    "planner_stuck",
    "recovering",
    "rejected_plan",
    "silent_worker",
    "stalled_backlog",
];

const TABLES: [TableName; 6] = {
    use TableName::*;
    [Results, Attempts, Events, Usage, Capacity, Demand]
};

pub(super) struct Cell {
    name: CellName,
    labels: Labels,
    bucket: Bucket,
    watcher: CellWatcher,
    /// When the catalog was read, and how many files it had set aside, unless it is damaged.
    set_aside: Option<(Instant, Option<u64>)>,
}

impl Cell {
    pub(super) fn new(region: &Region, name: CellName) -> Self {
        Self {
            labels: Labels::of_region(region.name.as_ref()).and("cell", &name),
            bucket: region.client.bucket.clone(),
            watcher: CellWatcher::new(&region.client, &name),
            set_aside: None,
            name,
        }
    }

    /// Fails only if the store does.
    pub(super) async fn look(&mut self) -> Result<Survey, BucketError> {
        let view = self.watcher.look().await?;
        let capacity = unless_flawed(self.bucket.capacity(&self.name).await)?.flatten();
        let set_aside = self.files_set_aside().await?;

        let mut survey = Survey::default();
        let mut cell = survey.of(self.labels.clone());
        planning(&mut cell, &view, capacity.as_ref());
        room(&mut cell, &view);
        work(&mut cell, &view);
        cell.flag(
            "holdfast_cell_catalog_readable",
            "Whether the catalog of its reports, or a copy, can be read.",
            set_aside.is_some(),
        );
        if let Some(files) = set_aside {
            let help = "Unreadable reports that totals have to do without.";
            cell.count("holdfast_cell_set_aside_files", help, files);
        }
        Ok(survey)
    }

    async fn files_set_aside(&mut self) -> Result<Option<u64>, BucketError> {
        if self.set_aside.is_none_or(|(read, _)| read.elapsed() >= CATALOG_EVERY) {
            let catalog = unless_flawed(Catalog::read(&self.bucket, &self.name).await)?;
            let count = |it: Catalog| TABLES.map(|table| it.losses(table).count() as u64);
            self.set_aside = Some((Instant::now(), catalog.map(|it| count(it).iter().sum())));
        }
        Ok(self.set_aside.and_then(|(_, files)| files))
    }
}

fn planning(cell: &mut Subject<'_>, view: &CellView, capacity: Option<&Capacity>) {
    let is_up = view.live_head().is_some();
    cell.flag("holdfast_cell_planner_up", "Whether a planner is renewing its head.", is_up);
    if let Some(head) = &view.head {
        let help = "How long ago a planner last published or renewed its plan.";
        cell.amount(
            "holdfast_cell_plan_age_seconds",
            help,
            view.age(head.written_at).as_secs_f64(),
        );
        cell.count("holdfast_cell_plan_generation", "That of its plan.", head.revision.generation);
    }
    // An autoscaler must not act on what a planner said long ago.
    if let Some(capacity) = capacity.filter(|it| view.age(it.written_at) < Capacity::STALE_AFTER) {
        let help = "How many workers would start its whole backlog now, as its planner says.";
        cell.count("holdfast_cell_wanted_workers", help, capacity.wanted_workers);
    }
    cell.tally(
        ("holdfast_cell_findings", "The problems that `holdfast health` would name."),
        ("kind", &FINDINGS),
        view.findings(capacity).iter().map(|it| it.kind),
    );
}

fn room(cell: &mut Subject<'_>, view: &CellView) {
    let workers = view.workers();
    cell.tally(
        ("holdfast_cell_workers", "Its workers, as `holdfast workers` has them."),
        ("state", &STATES),
        workers.iter().map(|it| it.state),
    );
    let [mut total, mut reserved, mut free] = [Amount::default(); 3];
    for status in view.live_workers() {
        total += status.offer.capacity.into();
        reserved += status.used().into();
    }
    for status in workers.iter().filter(|it| it.state == WorkerState::Live).flat_map(|it| it.status)
    {
        free += status.offer.capacity.minus(status.used()).into();
    }
    let mut both = |[cpus, memory]: [&'static str; 2], help, amount: Amount| {
        cell.count(cpus, help, amount.cpus);
        cell.amount(memory, help, amount.memory_mib as f64 * MEBIBYTE);
    };
    both(
        ["holdfast_cell_cpus", "holdfast_cell_memory_bytes"],
        "What its workers that report have.",
        total,
    );
    both(
        ["holdfast_cell_reserved_cpus", "holdfast_cell_reserved_memory_bytes"],
        "What their sandboxes have reserved.",
        reserved,
    );
    both(
        ["holdfast_cell_free_cpus", "holdfast_cell_free_memory_bytes"],
        "What is not reserved on its workers that take work.",
        free,
    );
}

fn work(cell: &mut Subject<'_>, view: &CellView) {
    let running = view.live_workers().map(|it| it.running.len() as u64).sum();
    cell.count("holdfast_cell_running_tasks", "Tasks on its workers that report.", running);
    let instances = view.live_workers().map(|it| it.instances()).sum();
    cell.count("holdfast_cell_service_instances", "The VMs of its services.", instances);
    let residents = view.live_workers().map(|it| it.running_residents()).sum();
    cell.count(
        "holdfast_cell_running_sandboxes",
        "Long-lived sandboxes that run there.",
        residents,
    );
    if view.damage.is_some() {
        return;
    }
    let queued = |(id, log): (&LogId, &PlannedLog)| match view.statuses.get(id) {
        Some(status) => status.holdings_of(&log.assignments).map(|it| it.waiting.len()).sum(),
        None => log.assignments.values().map(|it| it.open.len()).sum::<u64>(),
    };
    let undealt = view.plan.jobs.values().map(|job| job.pool.len());
    let backlog = undealt.chain(view.plan.logs.iter().map(queued)).sum();
    cell.count("holdfast_cell_backlog_tasks", "Admitted tasks that have not started.", backlog);
}

fn unless_flawed<T>(read: Result<T, BucketError>) -> Result<Option<T>, BucketError> {
    match read {
        Err(error) if error.is_flaw() => Ok(None),
        read => read.map(Some),
    }
}
