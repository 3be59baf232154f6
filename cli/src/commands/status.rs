//! `holdfast status`.

use std::time::Duration;

use bucket_layout::{CellAddress, CellName, JobName};
use client::{CellView, CellWatcher, Finding, Fleet, Overview, PortionView, Region};
use serde::Serialize;

use super::workers::WorkerReport;
use crate::connect::{Globals, warn_of_outages};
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
    /// The first of `cells`.
    #[serde(flatten)]
    first: CellReport,
    cells: Vec<CellReport>,
    workers: Vec<WorkerReport>,
    jobs: Vec<JobReport>,
    problems: Vec<Finding>,
}

#[derive(Clone, Serialize)]
struct CellReport {
    cell: CellAddress,
    reachable: bool,
    planner: Option<PlannerReport>,
}

#[derive(Clone, Serialize)]
struct PlannerReport {
    live: bool,
    epoch: u64,
    generation: u64,
    age_seconds: f64,
}

impl Status {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        if let Some(name) = &self.job {
            let fleet = globals.fleet().await?;
            let seen = fleet.survey(vec![fleet.job(name).await?]).await?;
            return of_job(&seen[0]).show(globals).map(|()| Exit::Done);
        }
        let (fleet, cells) = globals.cells().await?;
        for (at, (region, cell)) in cells.iter().enumerate() {
            if at > 0 && !globals.json {
                output::line("")?;
            }
            of_cell(&fleet, region, cell).await?.show(globals)?;
        }
        if cells.is_empty() {
            output::note("no cells yet; `holdfast planner` starts one");
        }
        warn_of_outages(&fleet, "its cells are not shown");
        Ok(Exit::Done)
    }
}

fn of_job(seen: &Overview) -> Report {
    let (mut cells, mut workers) = (Vec::<CellReport>::new(), Vec::new());
    for PortionView { address, progress, .. } in &seen.portions {
        if cells.iter().all(|it| it.cell != *address) {
            let here = seen.portions.iter().filter(|it| it.address == *address);
            let (only, view): (Vec<_>, _) =
                (here.map(|it| it.job.id).collect(), progress.cell.as_ref());
            workers.extend(
                view.into_iter().flat_map(|view| WorkerReport::all(address, view, Some(&only))),
            );
            let planner = view.and_then(planner);
            cells.push(CellReport { cell: address.clone(), reachable: view.is_some(), planner });
        }
    }
    let (jobs, problems) = (vec![JobReport::new(seen)], seen.obstacles());
    Report { first: cells[0].clone(), cells, workers, jobs, problems }
}

async fn of_cell(fleet: &Fleet, region: &Region, cell: &CellName) -> Result<Report, Failure> {
    let view = CellWatcher::new(&region.client, cell).look().await?;
    let capacity = region.client.bucket.capacity(cell).await.ok().flatten();
    let mut problems = view.findings(capacity.as_ref());
    let jobs: Vec<_> = fleet.in_hand(region, &view).await?.iter().map(JobReport::new).collect();
    // A cell that is only ever used through `run` is at rest, not broken.
    if jobs.is_empty() && view.statuses.is_empty() {
        problems.retain(|problem| problem.kind != "dead_planner");
    }
    let first = CellReport { cell: region.address(cell), reachable: true, planner: planner(&view) };
    let workers = WorkerReport::all(&first.cell, &view, None);
    Ok(Report { cells: vec![first.clone()], first, workers, jobs, problems })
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
    fn show(&self, globals: &Globals) -> Result<(), Failure> {
        if globals.json {
            return output::json(self);
        }
        let ago = |seconds: f64| format!("{} ago", output::span(Duration::from_secs_f64(seconds)));
        for CellReport { cell, reachable, planner } in &self.cells {
            let nothing = if *reachable { "no plan" } else { "unreachable" };
            let planner = planner.as_ref().map_or(nothing.to_owned(), |it| {
                let liveness = if it.live { "live" } else { "down" };
                format!(
                    "plan {}; planner {liveness}, last heard {}",
                    it.generation,
                    ago(it.age_seconds)
                )
            });
            output::line(format_args!("cell {cell}: {planner}"))?;
        }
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
