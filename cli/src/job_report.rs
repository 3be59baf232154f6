//! How far a job is, as `jobs`, `status`, `wait` and `cancel` tell it.

use std::collections::BTreeMap;

use bucket_layout::job::{JobRecord, Outcome, Stage, Tally, Templates};
use bucket_layout::{CellName, Digest, JobId, JobName, TemplateName, TenantName};
use client::{CellView, Client, Follower, Progress};
use jiff::Timestamp;
use serde::Serialize;

use crate::failure::Failure;
use crate::table::Table;

#[derive(Serialize)]
pub(crate) struct JobReport {
    job: JobName,
    job_id: JobId,
    cell: CellName,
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

impl JobReport {
    pub(crate) fn new(record: &JobRecord, progress: &Progress) -> Self {
        let (job, tally) = (&record.job, progress.results.tally.clone());
        let (tasks, finished) = (u64::from(job.tasks.count()), tally.total());
        // A status may be older than the results.
        let running = progress
            .cell
            .as_ref()
            .map_or(0, |view| view.running(job.id))
            .min(tasks.saturating_sub(finished));
        let state = match (progress.is_complete, record.stage) {
            (true, _) if tally.count(|outcome| outcome == Outcome::Cancelled) > 0 => "cancelled",
            (true, _) => "finished",
            (false, Stage::Cancelled) => "cancelling",
            (false, _) if record.pause.is_on() => "paused",
            (false, _) if running > 0 => "running",
            (false, _) => "waiting",
        };
        let (template, template_digest) = match &job.templates {
            Templates::Named { name, template } => (Some(name.clone()), Some(template.digest())),
            Templates::Images(_) => (None, None),
        };
        Self {
            job: job.name.clone(),
            job_id: job.id,
            cell: job.cell.clone(),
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
            finished_at: progress.finished_at,
            tally,
        }
    }

    /// With a view of the job's cell that the caller has.
    pub(crate) async fn read(
        client: &Client,
        record: &JobRecord,
        view: &CellView,
    ) -> Result<Self, Failure> {
        let progress = match Follower::new(client, &record.job).look_in(view.clone()).await {
            // One damaged file must not hide everything else, and the plan has a count of its own.
            Err(error) if error.is_flaw() => {
                tracing::warn!("the counts of {} are incomplete: {error}", record.job.name);
                let results =
                    view.plan.jobs.get(&record.job.id).map(|planned| planned.results.clone());
                Progress {
                    results: results.unwrap_or_default(),
                    cell: Some(view.clone()),
                    ..Progress::default()
                }
            }
            progress => progress?,
        };
        Ok(Self::new(record, &progress))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.finished >= self.tasks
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
                report.cell.to_string(),
                report.tally.to_string(),
            ])?;
        }
        table.flush()
    }
}
