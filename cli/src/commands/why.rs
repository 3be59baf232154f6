//! `holdfast why`.

use bucket_layout::{CellAddress, JobName, Ranges};
use client::{Explanation, Overview};
use serde::Serialize;

use super::logs::Search;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, count, harmless};

#[derive(clap::Args)]
pub(crate) struct Why {
    /// The job's name
    job: JobName,
    /// Only this task
    task: Option<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    job: &'a JobName,
    task: Option<&'a str>,
    cell: CellAddress,
    #[serde(flatten)]
    explanation: Explanation,
}

impl Why {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let seen = fleet.look(&fleet.job(&self.job).await?).await?;
        let found = match &self.task {
            Some(task) => of_task(&seen, task).await?,
            None => unfinished(&seen, &seen.record.job.positions),
        };
        let (job, task) = (&self.job, self.task.as_deref());
        let is_explained = !found.is_empty();
        for (cell, explanation) in found {
            let line = Line { job, task, cell, explanation };
            if globals.json {
                output::json(&line)?;
            } else {
                output::line(harmless(&line.in_words(seen.portions.len() > 1)))?;
            }
        }
        let lacks_an_answer = task.is_none() || !is_explained;
        if let Some(&outage) = seen.outages().first().filter(|_| lacks_an_answer) {
            return Err(outage.clone().into());
        } else if seen.is_complete() && !is_explained {
            output::note(format_args!(
                "{job} is over: {}\nhelp: `holdfast why {job} TASK` says where one ran, and why",
                seen.tally()
            ));
        } else if !seen.is_complete() {
            let obstacles = seen.obstacles();
            for it in &obstacles {
                // The lines above have said what a stalled backlog lacks.
                if it.kind != "stalled_backlog" || !is_explained {
                    tracing::warn!("{}", it.problem);
                }
                output::note(format_args!("help: {}", it.remedy));
            }
            if !is_explained && obstacles.is_empty() {
                output::note("its results are on their way; see `holdfast results`");
            }
        }
        Ok(Exit::Done)
    }
}

fn unfinished(seen: &Overview, tasks: &Ranges) -> Vec<(CellAddress, Explanation)> {
    let of_cells = seen.unfinished().flat_map(|(portion, view)| {
        view.explain(&portion.job, tasks).into_iter().map(|it| (portion.address.clone(), it))
    });
    of_cells.collect()
}

async fn of_task(seen: &Overview, task: &str) -> Result<Vec<(CellAddress, Explanation)>, Failure> {
    let mut reachable = seen.portions.iter().filter_map(|it| Some((it, it.region.as_ref().ok()?)));
    if let Some((client, row)) = Search::new(task).look(seen).await? {
        let region = reachable.find(|(_, region)| region.client.fleet == client.fleet);
        let cell = CellAddress { region: region.and_then(|it| it.1.name.clone()), cell: row.cell };
        let (state, worker, placed_because) =
            (row.outcome.as_str(), row.worker, row.placed_because);
        return Ok(vec![(
            cell,
            Explanation { state, tasks: 1, worker, placed_because, waits_because: None },
        )]);
    }
    let Some((portion, region)) = reachable.find(|(portion, _)| !portion.is_undelivered) else {
        return Ok(Vec::new());
    };
    let Some(position) = region.client.position_of(&portion.job, task).await? else {
        return Err(Failure::bad_input(format_args!(
            "{} has no task `{task}`\nhelp: name it by its `id`, or by its row from 0 if the job has none",
            portion.job.name
        )));
    };
    Ok(unfinished(seen, &Ranges::from_iter([position])))
}

impl Line<'_> {
    fn in_words(&self, names_cell: bool) -> String {
        let Explanation { state, tasks, worker, placed_because, waits_because } = &self.explanation;
        let mut text = self.task.map_or_else(|| count(*tasks, "task"), |id| format!("task `{id}`"));
        let s = if *tasks == 1 { "s" } else { "" };
        text += &match *state {
            "unplaced" | "queued" => format!(" wait{s}"),
            "running" => format!(" run{s}"),
            outcome => format!(" ended as {outcome}"),
        };
        text.extend(worker.as_ref().map(|worker| format!(" on {worker}")));
        text.extend(names_cell.then(|| format!(" in {}", self.cell)));
        if let Some(cause) = waits_because {
            let each = if *tasks > 1 && cause.starts_with("needs ") { "each " } else { "" };
            text += &format!(": {each}{cause}");
        }
        text.extend(placed_because.as_ref().map(|why| format!(" (chosen because {why})")));
        text
    }
}
