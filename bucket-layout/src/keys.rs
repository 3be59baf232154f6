//! Every key in a bucket. No other code spells one.
//!
//! A listed key names a plan or a report only if it is spelt exactly as that one's key would be, so
//! that a stray file never stands in for another.

use std::fmt;

use crate::head::PlanId;
use crate::job::Job;
use crate::template::Template;
use crate::{BuildId, CellName, Digest, JobId, JobName, LogId, TemplateName, WorkerName, WriteId};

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

/// All job records.
pub fn jobs() -> Key {
    Key::new("jobs")
}

/// A job's record.
pub fn job(name: &JobName) -> Key {
    jobs().join(name)
}

/// The blobs of all templates.
pub fn template_blobs() -> Key {
    Key::new("blobs/templates")
}

/// One blob of a template.
pub fn template_blob(template: &Template, digest: Digest) -> Key {
    template_blobs().join(&template.name).join(template.build).join(digest)
}

/// The build that a listed blob belongs to.
pub fn template_blob_owner(key: &Key) -> Option<(TemplateName, BuildId)> {
    let [name, build, _] = key.below(&template_blobs())?;
    Some((name.parse().ok()?, build.parse().ok()?))
}

/// The blobs of all jobs.
pub fn job_blobs() -> Key {
    Key::new("blobs/jobs")
}

/// A job's task list.
pub fn task_list(job: &Job) -> Key {
    job_blobs().join(&job.name).join(job.id).join(job.tasks.blob.digest)
}

/// The job that a listed blob belongs to.
pub fn job_blob_owner(key: &Key) -> Option<(JobName, JobId)> {
    let [name, id, _] = key.below(&job_blobs())?;
    Some((name.parse().ok()?, id.parse().ok()?))
}

/// The exact bytes of an output that its row cannot hold.
pub fn output(job: JobId, digest: Digest) -> Key {
    Key::new("outputs").join(job).join(digest)
}

/// Everything that a cell's planner writes, and its inbox.
pub fn cell(cell: &CellName) -> Key {
    Key::new("cells").join(cell)
}

/// A cell's head.
pub fn head(name: &CellName) -> Key {
    cell(name).join("head")
}

/// A cell's capacity snapshot.
pub fn capacity(name: &CellName) -> Key {
    cell(name).join("capacity.json")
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

/// All of a cell's result logs. Only a recovery lists them.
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

/// Where a recovery keeps the bytes of a segment that it could not read.
pub fn damaged_segment(cell: &CellName, log: LogId, number: u32) -> Key {
    Key::new("damaged").join(cell).join(log).join(number)
}

/// Attempts that are not a task's accepted result.
pub fn attempts(cell: &CellName, log: LogId, content: Digest) -> Key {
    let content: WriteId = content.shorten();
    Key::new("reports/attempts").join(cell).join(log).join(format_args!("{content}.parquet"))
}
