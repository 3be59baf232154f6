//! `holdfast workers`.

use std::time::Duration;

use bucket_layout::capacity::Amount;
use bucket_layout::{Arch, CellAddress, Formats, JobId, Labels, Resources, WorkerName};
use client::{CellView, CellWatcher, WorkerState, WorkerView};
use serde::Serialize;

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

/// One worker, as `workers` and `status` tell of it.
#[derive(Serialize)]
pub(super) struct WorkerReport {
    worker: WorkerName,
    cell: CellAddress,
    state: WorkerState,
    cordoned: bool,
    /// What the plan gives it. The rest is from its own report.
    assigned: u64,
    running: u64,
    queued: u64,
    generation: Option<u64>,
    total: Amount,
    used: Amount,
    arch: Option<Arch>,
    version: Option<String>,
    formats: Option<Formats>,
    labels: Labels,
    /// By name, or by digest for the images of a job that names none.
    warm_templates: Vec<String>,
    age_seconds: Option<f64>,
}

pub(super) async fn run(globals: &Globals) -> Outcome {
    let ((fleet, cells), mut reports) = (globals.cells().await?, Vec::new());
    for (region, cell) in &cells {
        let view = CellWatcher::new(&region.client, cell).look().await?;
        reports.extend(WorkerReport::all(&region.address(cell), &view, None));
    }
    warn_of_outages(&fleet, "its workers are not listed");
    if reports.is_empty() {
        let place =
            if let [(_, cell)] = &cells[..] { format!("cell {cell}") } else { "the fleet".into() };
        output::note(format_args!(
            "{place} has no workers; start one with `holdfast worker --name NAME --state-dir DIR`"
        ));
    } else if globals.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        print_offers(&reports)?;
    }
    Ok(Exit::Done)
}

fn print_offers(reports: &[WorkerReport]) -> Result<(), Failure> {
    let mut table = Table::new([
        "WORKER", "STATE", "ARCH", "RUNNING", "QUEUED", "CPUS", "MEMORY", "DISK", "REPORTED",
        "VERSION", "FORMATS", "LABELS", "WARM",
    ]);
    let list = |items: Vec<String>| or_dash(Some(items.join(",")).filter(|it| !it.is_empty()));
    for it in reports {
        let [cpus, memory, disk] = it.usage();
        table.push([
            it.name_among(reports),
            it.state.to_string(),
            or_dash(it.arch),
            it.running.to_string(),
            it.queued.to_string(),
            cpus,
            memory,
            disk,
            it.reported(),
            or_dash(it.version.as_ref()),
            or_dash(it.formats),
            list(it.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
            list(it.warm_templates.clone()),
        ])?;
    }
    table.flush()
}

impl WorkerReport {
    /// With counts of `only` some portions' tasks, or of all.
    pub(super) fn all(cell: &CellAddress, view: &CellView, only: Option<&[JobId]>) -> Vec<Self> {
        view.workers().into_iter().map(|worker| Self::new(cell, view, worker, only)).collect()
    }

    fn new(
        cell: &CellAddress,
        view: &CellView,
        worker: WorkerView,
        only: Option<&[JobId]>,
    ) -> Self {
        let WorkerView { name, state, planned, status, .. } = worker;
        let counts = |job: JobId| only.is_none_or(|only| only.contains(&job));
        let assignments = planned.iter().flat_map(|log| log.assignments.values());
        let (offer, running) =
            (status.map(|it| &it.offer), status.iter().flat_map(|it| &it.running));
        let queued = status.iter().flat_map(|it| &it.jobs).filter(|(job, _)| counts(**job));
        let release = status.and_then(|it| it.release.as_ref());
        let mut warm_templates = Vec::new();
        for warmth in status.iter().flat_map(|it| &it.warm) {
            let name = warmth.template.as_ref();
            let name = name.map_or_else(|| format!("{:.12}", warmth.digest), ToString::to_string);
            if !warm_templates.contains(&name) {
                warm_templates.push(name);
            }
        }
        Self {
            worker: name.clone(),
            cell: cell.clone(),
            state,
            cordoned: view.cordons.contains(name),
            assigned: assignments.filter(|it| counts(it.job)).map(|it| it.open.len()).sum(),
            running: running.filter(|task| counts(task.job)).count() as u64
                + status
                    .filter(|_| only.is_none())
                    .map_or(0, |it| it.running_residents() + it.instances()),
            queued: queued.map(|(_, progress)| progress.queued).sum(),
            generation: status.and_then(|it| it.revision).map(|revision| revision.generation),
            total: offer
                .map(|it| it.capacity)
                .or(planned.map(|it| it.capacity))
                .unwrap_or_default()
                .into(),
            used: status.map(|it| it.used()).unwrap_or_default().into(),
            arch: offer.map(|it| it.arch),
            version: release.map(|it| it.version.clone()),
            formats: release.map(|it| it.formats),
            labels: offer.map(|it| it.labels.clone()).unwrap_or_default(),
            warm_templates,
            age_seconds: status.map(|it| view.age(it.written_at).as_secs_f64()),
        }
    }

    /// What is desired beside what is reported.
    pub(super) fn print_table(reports: &[Self]) -> Result<(), Failure> {
        let mut table = Table::new([
            "WORKER", "STATE", "ASSIGNED", "RUNNING", "QUEUED", "CPUS", "MEMORY", "PLAN",
            "REPORTED",
        ]);
        for it in reports {
            let [cpus, memory, _] = it.usage();
            table.push([
                it.name_among(reports),
                it.state.to_string(),
                it.assigned.to_string(),
                it.running.to_string(),
                it.queued.to_string(),
                cpus,
                memory,
                or_dash(it.generation),
                it.reported(),
            ])?;
        }
        table.flush()
    }

    /// With its cell, if the reports are of several. Those of one cell are side by side.
    fn name_among(&self, all: &[Self]) -> String {
        match all {
            [first, .., last] if first.cell != last.cell => {
                format!("{}/{}", self.cell, self.worker)
            }
            _ => self.worker.to_string(),
        }
    }

    fn usage(&self) -> [String; 3] {
        let [used, total] = [self.used, self.total].map(Resources::from);
        [
            format!("{}/{}", used.cpus.0, total.cpus.0),
            format!("{}/{}", used.memory, total.memory),
            format!("{}/{}", used.disk, total.disk),
        ]
    }

    fn reported(&self) -> String {
        let age = self.age_seconds.map(Duration::from_secs_f64);
        or_dash(age.map(|age| format!("{} ago", output::span(age))))
    }
}
