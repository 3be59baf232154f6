//! Rebuilds a cell's plan from its workers and its reports, when the head is lost or rolled back.
//!
//! 1. A head of a new era, with no plan, deposes every planner. Each worker that sees it stops
//!    believing older plans, and answers with all that it holds. It goes on running.
//! 2. Every log is read. Those whose workers did not answer are sealed.
//! 3. Each task that has no result and that no worker holds goes back to its pool, even if its
//!    job had finished, unless it was handed over to another cell.
//!
//! It can be interrupted anywhere, and run again.

mod finished;
mod known;
mod logs;
mod residents;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::head::{Head, Holder, Timing};
use bucket_layout::plan::{Plan, PlannedLog, Slice, Standing};
use bucket_layout::report::Status;
use bucket_layout::resident::Orders;
use bucket_layout::store::When;
use bucket_layout::{BucketError, Flaw, JobId, JobName, LogId, Ranges, Record, WorkerName, keys};
use reporter::Statuses;
use tokio::time::{Instant, sleep};

use crate::Cell;
use crate::audit::audit_alone;
use crate::inputs::verdict_log;
use crate::lease::{Lease, LeaseError, first_head};
use crate::write_plan::write_plan;
use logs::Survey;

/// How many recoveries a planner may sleep through and still find its verdict logs sealed. Each
/// costs a write a job, and one stray key among the plans can raise the era to billions.
const FENCED_ERAS: usize = 16;

/// At taking the head, each of which may lose to a planner's renewal.
const MAX_TRIES: u32 = 6;

/// What a recovery found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Recovered {
    /// The workers that answered, and keep their work.
    pub kept: Vec<WorkerName>,
    /// The workers that did not, and were declared lost.
    pub lost: Vec<WorkerName>,
    /// How many unfinished jobs the new plan has.
    pub jobs: usize,
    /// Those of them that had finished, but whose results are no longer as they were.
    pub reopened: Vec<JobName>,
    /// How many segments were missing or unusable. Their tasks run again.
    pub lost_segments: usize,
}

/// Why a recovery did not finish.
#[derive(Debug, thiserror::Error)]
pub enum RecoverError {
    /// The bucket failed.
    #[error(transparent)]
    Bucket(#[from] BucketError),
    /// Something else wrote the head, or the rebuilt plan is unsound.
    #[error(
        "the recovery did not finish: {0}\nhelp: run it again; nothing that is running was stopped"
    )]
    Unfinished(String),
}

impl From<LeaseError> for RecoverError {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::Bucket(error) => Self::Bucket(error),
            _ => Self::Unfinished("another recovery began".to_owned()),
        }
    }
}

type Answers = BTreeMap<LogId, Arc<Status>>;

/// Recovers a cell, waiting up to `patience` for its workers to answer.
pub async fn recover(cell: &Cell, patience: Duration) -> Result<Recovered, RecoverError> {
    let mut statuses = Statuses::default();
    let mut lease = seize_head(cell, &mut statuses, patience).await?;
    let head = lease.head().clone();
    let mut answers = hear_workers(cell, &head, &mut statuses, patience).await?;
    let mut plan = Plan { jobs: known::jobs(cell, &head, &answers).await?, ..Plan::default() };
    let indexes = finished::read_indexes(cell, &mut plan).await?;

    let everyone = statuses.readable();
    let mut survey = Survey::begin(cell, &plan, &everyone).await?;
    for job in plan.jobs.keys().filter(|job| !indexes.contains_key(job)) {
        let eras = (0..head.revision.era).rev().take(FENCED_ERAS);
        eras.for_each(|era| survey.include(verdict_log(*job, era)));
    }
    for log in survey.logs() {
        match answers.get(&log) {
            Some(status) if survey.read_up_to(log, status.next_segment).await? => {}
            _ => {
                answers.remove(&log);
                survey.seal(log).await?;
            }
        }
    }
    // Two workers hold one task only if a planner dealt from a plan that had been rolled back.
    for log in contradictory(&answers, survey.finished()) {
        answers.remove(&log);
        survey.seal(log).await?;
    }
    let lost_segments = survey.lost_segments();
    survey.count_into(&mut plan);
    let reopened = finished::drop_or_reopen(cell, &mut plan, indexes).await?;
    for status in answers.values() {
        restore(&mut plan, status);
    }
    plan.residents = residents::from_checkpoints(cell).await?;
    plan.tenants.extend(known::tenants(cell, &plan).await?);
    for job in plan.jobs.values_mut() {
        // A hand-over that was noted and never published has left tasks that ran here after all.
        job.moved = &job.moved & &job.pool;
        job.pool -= &job.moved;
        job.histories = job.histories.within(&job.pool);
    }
    audit_alone(&plan).map_err(|violation| RecoverError::Unfinished(violation.to_string()))?;

    let reference =
        write_plan(cell, head.revision.era, head.revision.generation + 1, &plan).await?;
    lease.publish(None, reference, head.timing).await?;
    let (kept, lost) =
        everyone.values().partition::<Vec<_>, _>(|status| answers.contains_key(&status.log));
    let names =
        |statuses: Vec<&Arc<Status>>| statuses.iter().map(|status| status.worker.clone()).collect();
    let (kept, lost, jobs) = (names(kept), names(lost), plan.jobs.len());
    Ok(Recovered { kept, lost, jobs, reopened, lost_segments })
}

/// A live planner keeps renewing the head, and some stores take only one write of it a second.
async fn seize_head(
    cell: &Cell,
    statuses: &mut Statuses,
    patience: Duration,
) -> Result<Lease, RecoverError> {
    let pause = 2 * cell.bucket.pace().rewrite;
    for tries in 1..MAX_TRIES {
        match begin_era(cell, statuses, patience).await {
            Err(RecoverError::Bucket(error)) if error.is_flaw() => return Err(error.into()),
            Err(_) => sleep(cell.surroundings.back_off(tries, pause, 2 * pause)).await,
            seized => return seized,
        }
    }
    begin_era(cell, statuses, patience).await
}

/// Writes a head whose era is above any that has left a trace.
async fn begin_era(
    cell: &Cell,
    statuses: &mut Statuses,
    patience: Duration,
) -> Result<Lease, RecoverError> {
    let Cell { bucket, name, .. } = cell;
    statuses.refresh(bucket, name).await?;
    let seen = statuses.readable().into_values().filter_map(|status| Some(status.revision?.era));
    let plans = bucket.list(&keys::plans(name)).await?;
    let era =
        seen.chain(plans.iter().filter_map(|it| Some(keys::plan_id(name, &it.key)?.era))).max();

    let key = keys::head(name);
    let (old, when) = match bucket.get(&key, Head::MAX_BYTES).await {
        Ok(None) => (None, When::Absent),
        Ok(Some(object)) => match Head::decode(&object.bytes) {
            Err(flaw @ Flaw::NewerFormat { .. }) => return Err(flaw.at(&key).into()),
            head => {
                (head.ok().filter(|head| head.fleet == cell.fleet), When::Unchanged(object.version))
            }
        },
        Err(error) if error.is_flaw() => (None, When::Always),
        Err(error) => return Err(error.into()),
    };
    let era = era.max(old.map(|head| head.revision.era)).unwrap_or_default().saturating_add(1);
    let timing =
        Timing { poll: bucket.pace().poll, lease: Timing::DEFAULT_LEASE, lost_after: patience };
    match Lease::seize(cell, first_head(cell, era, Holder::Recovery, timing), when).await {
        Err(error) if error.is_conflict() => {
            Err(RecoverError::Unfinished("a planner wrote the head first".to_owned()))
        }
        lease => Ok(lease?),
    }
}

async fn hear_workers(
    cell: &Cell,
    head: &Head,
    statuses: &mut Statuses,
    patience: Duration,
) -> Result<Answers, BucketError> {
    let began = Instant::now();
    loop {
        sleep(cell.bucket.pace().poll).await;
        statuses.refresh(&cell.bucket, &cell.name).await?;
        let mut answers = statuses.readable();
        let known = answers.len() + statuses.unreadable().count();
        answers.retain(|_, status| {
            status.revision == Some(head.revision) && status.holdings.is_some()
        });
        // A backup may lack the statuses of newer workers, so give them time to write again.
        let wait = if answers.len() == known { patience / 3 } else { patience };
        if began.elapsed() >= wait {
            return Ok(answers);
        }
    }
}

fn holdings(answers: &Answers) -> impl Iterator<Item = &Slice> {
    answers.values().filter_map(|status| status.holdings.as_ref())
}

/// The logs that claim a task which has a result, or which an earlier one has claimed.
fn contradictory(answers: &Answers, finished: &BTreeMap<JobId, Ranges>) -> BTreeSet<LogId> {
    let mut taken = finished.clone();
    let mut contradictory = BTreeSet::new();
    for slice in holdings(answers) {
        let held = || slice.assignments.values();
        if held().any(|it| {
            taken.get(&it.job).map_or(!it.open.is_empty(), |taken| taken.overlaps(&it.open))
        }) {
            contradictory.insert(slice.log);
        } else {
            held().for_each(|it| *taken.entry(it.job).or_default() |= &it.open);
        }
    }
    contradictory
}

/// Gives a worker back what it said that it holds.
fn restore(plan: &mut Plan, status: &Status) {
    let Some(Slice { mut assignments, tenants, shares, orders, .. }) = status.holdings.clone()
    else {
        return;
    };
    assignments.retain(|_, assignment| !assignment.open.is_empty());
    for assignment in assignments.values_mut() {
        if !assignment.resources.fits_in(status.offer.capacity) {
            assignment.recalled = assignment.open.clone();
        }
        if let Some(job) = plan.jobs.get_mut(&assignment.job) {
            job.pool -= &assignment.open;
        }
    }
    let (worker, reserved) = (status.worker.clone(), shares.allowed.clone());
    let log = PlannedLog::new(worker, status.offer.capacity, Standing::Live, status.next_segment);
    // It tells of each of its long-lived sandboxes again, and the pools keep their builds meanwhile.
    let orders = Arc::new(Orders {
        pools: orders.pools.clone(),
        quotas: orders.quotas.clone(),
        services: orders.services.clone(),
        ..Orders::default()
    });
    let log = PlannedLog { assignments, shares, reserved, orders, ..log };
    plan.tenants.extend(tenants);
    plan.logs.insert(status.log, log);
}
