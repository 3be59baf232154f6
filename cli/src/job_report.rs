//! How far a job is, as `jobs`, `status`, `wait` and `cancel` tell it.

use std::collections::BTreeMap;

use bucket_layout::job::{JobRecord, Outcome, Stage, Tally, Templates};
use bucket_layout::{CellAddress, Digest, JobId, JobName, TemplateName, TenantName};
use client::Overview;
use jiff::Timestamp;
use serde::Serialize;

use crate::failure::Failure;
use crate::table::Table;

#[derive(Serialize)]
pub(crate) struct JobReport {
    job: JobName,
    job_id: JobId,
    /// The first of `cells`.
    cell: CellAddress,
    cells: Vec<CellShare>,
    state: &'static str,
    tasks: u64,
    finished: u64,
    running: u64,
    /// Every outcome, so that a script need not test for one.
    outcomes: BTreeMap<Outcome, u64>,
    /// None where each task has its own image.
    template: Option<TemplateName>,
    template_digest: Option<Digest>,
    tenant: TenantName,
    priority: i32,
    retry_of: Option<JobName>,
    submitted_at: Timestamp,
    finished_at: Option<Timestamp>,
    #[serde(skip)]
    tally: Tally,
}

/// How many of a job's tasks one cell has.
#[derive(Serialize)]
pub(crate) struct CellShare {
    pub(crate) cell: CellAddress,
    pub(crate) tasks: u64,
}

impl CellShare {
    /// Each cell once, and none that has nothing.
    pub(crate) fn of(portions: impl Iterator<Item = (CellAddress, u64)>) -> Vec<Self> {
        let mut shares: Vec<Self> = Vec::new();
        for (cell, tasks) in portions.filter(|&(_, tasks)| tasks > 0) {
            match shares.iter_mut().find(|share| share.cell == cell) {
                Some(share) => share.tasks += tasks,
                None => shares.push(Self { cell, tasks }),
            }
        }
        shares
    }

    pub(crate) fn of_job(
        record: &JobRecord,
        cells: impl Iterator<Item = CellAddress>,
    ) -> Vec<Self> {
        let kept = |at: usize| (&record.portions[at].positions - &record.taken_from(at)).len();
        Self::of(cells.enumerate().map(|(at, cell)| (cell, kept(at))))
    }

    pub(crate) fn describe(shares: &[Self]) -> String {
        let all: Vec<_> = shares.iter().map(|it| format!("{} ({})", it.cell, it.tasks)).collect();
        match shares {
            [only] => format!("cell {}", only.cell),
            _ => format!("cells {}", all.join(", ")),
        }
    }
}

impl JobReport {
    pub(crate) fn new(seen: &Overview) -> Self {
        let (record, tally) = (&seen.record, seen.tally());
        let (job, tasks, finished) = (&record.job, seen.tasks(), tally.total());
        // A status may be older than the results.
        let running = seen.running().min(tasks.saturating_sub(finished));
        let state = match (seen.is_complete(), record.stage) {
            (true, _) if tally.count(|outcome| outcome == Outcome::Cancelled) > 0 => "cancelled",
            (true, _) => "finished",
            (false, _) if !seen.outages().is_empty() => "unknown",
            (false, Stage::Cancelled) => "cancelling",
            (false, _) if record.pause.is_on() => "paused",
            (false, _) if running > 0 => "running",
            (false, _) => "waiting",
        };
        let cells = CellShare::of_job(record, seen.portions.iter().map(|it| it.address.clone()));
        let (template, template_digest) = match &job.templates {
            Templates::Named { name, template } => (Some(name.clone()), Some(template.digest())),
            Templates::Images(_) => (None, None),
        };
        Self {
            job: job.name.clone(),
            job_id: job.whole_id(),
            cell: cells.first().map_or(&seen.portions[0].address, |it| &it.cell).clone(),
            cells,
            state,
            tasks,
            finished,
            running,
            outcomes: Outcome::ALL.map(|it| (it, tally.count(|outcome| outcome == it))).into(),
            template,
            template_digest,
            tenant: job.terms.tenant.clone(),
            priority: job.terms.priority,
            retry_of: job.retry_of.clone().map(|(name, _)| name),
            submitted_at: job.submitted_at,
            finished_at: seen.finished_at(),
            tally,
        }
    }

    pub(crate) fn print_table(reports: &[Self]) -> Result<(), Failure> {
        let mut table = Table::new([
            "JOB",
            "STATE",
            "DONE",
            "RUNNING",
            "SUBMITTED",
            "TENANT",
            "CELL",
            "OUTCOMES",
        ]);
        for report in reports {
            table.push([
                report.job.to_string(),
                report.state.to_owned(),
                format!("{}/{}", report.finished, report.tasks),
                report.running.to_string(),
                format!("{:.0}", report.submitted_at),
                report.tenant.to_string(),
                report.cells.iter().map(|it| it.cell.to_string()).collect::<Vec<_>>().join(" "),
                report.tally.to_string(),
            ])?;
        }
        table.flush()
    }
}
