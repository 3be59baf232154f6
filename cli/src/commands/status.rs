//! `holdfast status`.

use std::collections::BTreeSet;
use std::time::Duration;

use bucket_layout::capacity::Amount;
use bucket_layout::plan::Standing;
use bucket_layout::{CellName, JobId, JobName, LogId, Resources, WorkerName};
use client::{CellView, CellWatcher, Finding};
use serde::Serialize;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::JobReport;
use crate::output::{self, harmless};
use crate::table::{Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct Status {
    /// Only this job, and what keeps it waiting
    job: Option<JobName>,
}

#[derive(Serialize)]
struct Report {
    cell: CellName,
    planner: Option<PlannerReport>,
    workers: Vec<WorkerReport>,
    jobs: Vec<JobReport>,
    problems: Vec<Finding>,
}

#[derive(Serialize)]
struct PlannerReport {
    live: bool,
    epoch: u64,
    generation: u64,
    age_seconds: f64,
}

#[derive(Serialize)]
struct WorkerReport {
    worker: WorkerName,
    state: &'static str,
    /// What the plan gives it. The rest is from its own report.
    assigned: u64,
    running: u64,
    queued: u64,
    generation: Option<u64>,
    total: Amount,
    used: Amount,
    age_seconds: Option<f64>,
}

impl Status {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let only = match &self.job {
            Some(name) => Some(client.job(name).await?),
            None => None,
        };
        let cell = only.as_ref().map_or(&globals.cell, |record| &record.job.cell);
        let view = CellWatcher::new(&client, cell).look().await?;

        let (mut jobs, mut problems) = (Vec::new(), Vec::new());
        if let Some(record) = &only {
            let report = JobReport::read(&client, record, &view).await?;
            problems.extend(view.obstacles(&record.job).into_iter().filter(|_| !report.is_over()));
            jobs.push(report);
        } else {
            problems = view.findings(client.bucket.capacity(cell).await.ok().flatten().as_ref());
            for record in client.jobs_in_hand(&view).await? {
                jobs.push(JobReport::read(&client, &record, &view).await?);
            }
        }
        // A cell that is only ever used through `run` is at rest, not broken.
        if jobs.is_empty() && view.statuses.is_empty() {
            problems.retain(|problem| problem.kind != "dead_planner");
        }
        let workers = workers(&view, only.map(|record| record.job.id));
        let report =
            Report { cell: view.name.clone(), planner: planner(&view), workers, jobs, problems };
        if globals.json {
            output::json(&report)?
        } else {
            report.print()?
        }
        Ok(Exit::Done)
    }
}

fn planner(view: &CellView) -> Option<PlannerReport> {
    view.head.as_ref().map(|head| PlannerReport {
        live: view.live_head().is_some(),
        epoch: head.revision.epoch,
        generation: head.revision.generation,
        age_seconds: view.age(head.written_at).as_secs_f64(),
    })
}

fn workers(view: &CellView, only: Option<JobId>) -> Vec<WorkerReport> {
    let logs: BTreeSet<_> = view.plan.logs.keys().chain(view.statuses.keys()).collect();
    let mut workers: Vec<_> = logs.into_iter().filter_map(|&log| worker(view, log, only)).collect();
    workers.sort_by(|a, b| a.worker.cmp(&b.worker));
    workers
}

fn worker(view: &CellView, log: LogId, only: Option<JobId>) -> Option<WorkerReport> {
    let (planned, status) = (view.plan.logs.get(&log), view.statuses.get(&log));
    let (worker, capacity) = status
        .map(|it| (&it.worker, it.offer.capacity))
        .or(planned.map(|it| (&it.worker, it.capacity)))?;
    let state = match (planned.map(|log| log.standing), status) {
        (Some(Standing::Sealing), _) => "lost",
        (Some(Standing::Held), _) => "held",
        (_, Some(status)) if status.stopped => "stopped",
        (_, Some(status)) if view.is_live(status) => {
            if status.takes_work() {
                "live"
            } else {
                "blocked"
            }
        }
        _ => "silent",
    };
    let counts = |job: JobId| only.is_none_or(|only| only == job);
    let assignments = planned.iter().flat_map(|log| log.assignments.values());
    Some(WorkerReport {
        worker: worker.clone(),
        state,
        assigned: assignments.filter(|it| counts(it.job)).map(|it| it.open.len()).sum(),
        running: status.iter().flat_map(|it| &it.running).filter(|task| counts(task.job)).count()
            as u64,
        queued: status
            .iter()
            .flat_map(|it| &it.jobs)
            .filter(|(job, _)| counts(**job))
            .map(|(_, it)| it.queued)
            .sum(),
        generation: status.and_then(|it| it.revision).map(|revision| revision.generation),
        total: capacity.into(),
        used: status.map(|it| it.used()).unwrap_or_default().into(),
        age_seconds: status.map(|it| view.age(it.written_at).as_secs_f64()),
    })
}

impl Report {
    fn print(&self) -> Result<(), Failure> {
        let ago = |seconds: f64| format!("{} ago", output::span(Duration::from_secs_f64(seconds)));
        let planner = self.planner.as_ref().map_or("no plan".to_owned(), |it| {
            let liveness = if it.live { "live" } else { "down" };
            format!(
                "plan {}; planner {liveness}, last heard {}",
                it.generation,
                ago(it.age_seconds)
            )
        });
        output::line(format_args!("cell {}: {planner}", self.cell))?;
        if !self.jobs.is_empty() {
            output::line("")?;
            JobReport::print_table(&self.jobs)?;
        }
        if !self.workers.is_empty() {
            output::line("")?;
        }
        let mut table = Table::new([
            "WORKER", "STATE", "ASSIGNED", "RUNNING", "QUEUED", "CPUS", "MEMORY", "PLAN",
            "REPORTED",
        ]);
        for it in &self.workers {
            table.push([
                it.worker.to_string(),
                it.state.to_owned(),
                it.assigned.to_string(),
                it.running.to_string(),
                it.queued.to_string(),
                format!("{}/{}", it.used.cpus, it.total.cpus),
                format!("{}/{}", Resources::from(it.used).memory, Resources::from(it.total).memory),
                or_dash(it.generation),
                or_dash(it.age_seconds.map(ago)),
            ])?;
        }
        table.flush()?;
        self.problems.iter().try_for_each(|it| {
            output::line(format_args!("\n{}\nhelp: {}", harmless(&it.problem), it.remedy))
        })
    }
}
