//! Every key in a bucket. No other code spells one.
//!
//! A listed key names a plan or a report only if it is spelt exactly as that one's key would be, so
//! that a stray file never stands in for another.

pub mod access;
pub mod config;
pub mod reports;
pub mod residents;
pub mod services;

use std::fmt;

use crate::head::PlanId;
use crate::job::Job;
use crate::{CellName, CopyId, Digest, JobId, JobName, LogId, TemplateName, WorkerName, WriteId};

/// An object's name, relative to the bucket's root: segments joined by `/`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

impl Key {
    /// A key as a store listed it. To name an object, use this module's functions.
    pub fn new(key: impl Into<String>) -> Self {
        Self(key.into())
    }

    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    fn join(&self, rest: impl fmt::Display) -> Self {
        Self(format!("{self}/{rest}"))
    }

    /// The segments below `prefix`, if there are exactly so many.
    fn below<const DEPTH: usize>(&self, prefix: &Self) -> Option<[&str; DEPTH]> {
        let rest = self.0.strip_prefix(&prefix.0)?.strip_prefix('/')?;
        rest.split('/').collect::<Vec<_>>().try_into().ok()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Says that this is a Holdfast bucket, and which.
pub fn marker() -> Key {
    Key::new("holdfast.json")
}

/// A scratch object, to test the store with.
pub fn probe(write: WriteId) -> Key {
    probes().join(write)
}

/// All scratch objects.
pub fn probes() -> Key {
    Key::new("probes")
}

/// All template records.
pub fn templates() -> Key {
    Key::new("templates")
}

/// A template's record.
pub fn template(name: &TemplateName) -> Key {
    templates().join(name)
}

/// The template that a listed key names.
pub fn template_name(key: &Key) -> Option<TemplateName> {
    let [name] = key.below(&templates())?;
    name.parse().ok()
}

/// The settings of all tenants.
pub fn tenants() -> Key {
    Key::new("tenants")
}

/// All job records.
pub fn jobs() -> Key {
    Key::new("jobs")
}

/// A job's record.
pub fn job(name: &JobName) -> Key {
    jobs().join(name)
}

fn parts() -> Key {
    Key::new("parts")
}

/// A part's record.
pub fn part(id: Digest) -> Key {
    parts().join(id)
}

fn blobs() -> Key {
    Key::new("blobs")
}

/// The blobs of all parts.
pub fn part_blobs() -> Key {
    blobs().join("parts")
}

/// One copy of a part.
pub fn part_blob(id: Digest, copy: CopyId) -> Key {
    part_blobs().join(id).join(copy)
}

/// The copy that a listed key names.
pub fn part_copy(key: &Key) -> Option<(Digest, CopyId)> {
    let [id, copy] = key.below(&part_blobs())?;
    Some((id.parse().ok()?, copy.parse().ok()?)).filter(|&(id, copy)| part_blob(id, copy) == *key)
}

/// The blobs of all jobs.
pub fn job_blobs() -> Key {
    blobs().join("jobs")
}

/// One of a job's own blobs.
pub fn job_blob(job: &Job, digest: Digest) -> Key {
    job_blobs().join(&job.name).join(job.whole_id()).join(digest)
}

/// A job's task list.
pub fn task_list(job: &Job) -> Key {
    job_blob(job, job.tasks.blob.digest)
}

/// The job that a listed blob belongs to.
pub fn job_blob_owner(key: &Key) -> Option<(JobName, JobId)> {
    let [name, id, _] = key.below(&job_blobs())?;
    Some((name.parse().ok()?, id.parse().ok()?))
}

fn all_outputs() -> Key {
    Key::new("outputs")
}

/// All that a job's tasks left beside their rows.
pub fn outputs(job: JobId) -> Key {
    all_outputs().join(job)
}

/// The exact bytes of a stream that its row cannot hold, or an archive of files.
pub fn output(job: JobId, digest: Digest) -> Key {
    outputs(job).join(digest)
}

/// The latest output of the tasks that a log's worker runs.
pub fn live_output(cell: &CellName, log: LogId) -> Key {
    all_outputs().join("running").join(cell).join(log)
}

/// The folders of all cells.
pub fn cells() -> Key {
    Key::new("cells")
}

/// Everything that a cell's planner writes, and its inbox.
pub fn cell(cell: &CellName) -> Key {
    cells().join(cell)
}

/// A cell's head.
pub fn head(name: &CellName) -> Key {
    cell(name).join("head")
}

/// A cell's capacity snapshot.
pub fn capacity(name: &CellName) -> Key {
    cell(name).join("capacity.json")
}

/// A cell's cordons.
pub fn cordons(name: &CellName) -> Key {
    cell(name).join("cordons")
}

/// All of a cell's plans.
pub fn plans(name: &CellName) -> Key {
    cell(name).join("plans")
}

/// One plan.
pub fn plan(cell: &CellName, id: PlanId) -> Key {
    plans(cell).join(format_args!("{:04}-{:012}-{}", id.era, id.generation, id.write))
}

/// The plan that a listed key names.
pub fn plan_id(cell: &CellName, key: &Key) -> Option<PlanId> {
    let [name] = key.below(&plans(cell))?;
    let [era, generation, write] = name.split('-').collect::<Vec<_>>().try_into().ok()?;
    let (era, generation, write) =
        (era.parse().ok()?, generation.parse().ok()?, write.parse().ok()?);
    Some(PlanId { era, generation, write }).filter(|&id| plan(cell, id) == *key)
}

/// All requests that wait for a cell's planner.
pub fn inbox(name: &CellName) -> Key {
    cell(name).join("inbox")
}

/// One request.
pub fn request(cell: &CellName, write: WriteId) -> Key {
    inbox(cell).join(write)
}

/// A finished job's index.
pub fn finished_job(name: &CellName, job: JobId) -> Key {
    cell(name).join("finished").join(job)
}

/// The claims on the names of all of a cell's workers.
pub fn name_claims(name: &CellName) -> Key {
    cell(name).join("names")
}

/// The claim on a worker's name.
pub fn name_claim(name: &CellName, worker: &WorkerName) -> Key {
    name_claims(name).join(worker)
}

/// The statuses of all of a cell's workers.
pub fn statuses(cell: &CellName) -> Key {
    Key::new("reports/status").join(cell)
}

/// The status of the worker that writes a log.
pub fn status(cell: &CellName, log: LogId) -> Key {
    statuses(cell).join(format_args!("{log}.parquet"))
}

/// The log that a listed status is about.
pub fn status_log(cell: &CellName, key: &Key) -> Option<LogId> {
    let [file] = key.below(&statuses(cell))?;
    file.strip_suffix(".parquet")?.parse().ok().filter(|&log| status(cell, log) == *key)
}

/// All of a cell's result logs.
pub fn results(cell: &CellName) -> Key {
    Key::new("reports/results").join(cell)
}

/// One segment of a result log.
pub fn segment(cell: &CellName, log: LogId, number: u32) -> Key {
    results(cell).join(log).join(format_args!("{number:010}.parquet"))
}

/// The segment that a listed key names.
pub fn segment_id(cell: &CellName, key: &Key) -> Option<(LogId, u32)> {
    let [log, file] = key.below(&results(cell))?;
    let (log, number) = (log.parse().ok()?, file.strip_suffix(".parquet")?.parse().ok()?);
    (segment(cell, log, number) == *key).then_some((log, number))
}

fn damaged() -> Key {
    Key::new("damaged")
}

/// Where a recovery keeps the bytes of a segment that it could not read.
pub fn damaged_segment(cell: &CellName, log: LogId, number: u32) -> Key {
    damaged().join(cell).join(log).join(number)
}

/// All of a job's attempts that are not a task's accepted result.
pub fn job_attempts(cell: &CellName, job: JobId) -> Key {
    Key::new("reports/attempts").join(cell).join(job)
}

/// One file of those.
pub fn attempts(cell: &CellName, job: JobId, content: Digest) -> Key {
    job_attempts(cell, job).join(format_args!("{}.parquet", content.shorten::<WriteId>()))
}
