//! `holdfast status`.

use std::time::Duration;

use bucket_layout::{CellName, JobName};
use client::{CellView, CellWatcher, Finding};
use serde::Serialize;

use super::workers::WorkerReport;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::JobReport;
use crate::output::{self, harmless};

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
        let workers = WorkerReport::all(&view, only.map(|record| record.job.id));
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
        WorkerReport::print_table(&self.workers)?;
        self.problems.iter().try_for_each(|it| {
            output::line(format_args!("\n{}\nhelp: {}", harmless(&it.problem), it.remedy))
        })
    }
}
