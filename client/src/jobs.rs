//! Finds jobs by name, cancels them, and reads their rows.

use std::collections::BTreeMap;

use bucket_layout::job::{Job, JobRecord, ResultIndex, Stage};
use bucket_layout::request::Request;
use bucket_layout::store::When;
use bucket_layout::{BucketError, Digest, Flaw, JobName, Versioned, keys};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use reporter::{Log, Row};

use crate::{CONCURRENT_READS, CellView, Client, Error, MAX_TRIES, suggest, unless_conflict};

/// Above what a sandbox keeps of one stream.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

impl Client {
    /// A submitted job's record.
    pub async fn job(&self, name: &JobName) -> Result<JobRecord, Error> {
        Ok(self.versioned_job(name).await?.record)
    }

    /// Every submitted job, oldest first. One whose record is damaged is named in a warning.
    pub async fn jobs(&self) -> Result<Vec<JobRecord>, Error> {
        let listing = self.bucket.list(&keys::jobs()).await?;
        let reads = listing.iter().map(|listed| self.bucket.read::<JobRecord>(&listed.key));
        let mut records = Vec::new();
        for read in stream::iter(reads).buffered(CONCURRENT_READS).collect::<Vec<_>>().await {
            match read {
                Err(error) if error.is_flaw() => tracing::warn!("{error}"),
                record => records.extend(record?.filter(JobRecord::is_submitted)),
            }
        }
        records.sort_by_key(|record| record.job.submitted_at);
        Ok(records)
    }

    /// The jobs that a cell's plan has, and those that wait in its inbox, oldest first.
    pub async fn jobs_in_hand(&self, view: &CellView) -> Result<Vec<JobRecord>, Error> {
        let mut jobs = BTreeMap::new();
        let mut note = |job: &Job, is_cancelled: bool| {
            let new = || JobRecord {
                job: job.clone(),
                stage: Stage::Submitted,
                write: self.surroundings.id(),
            };
            let record = jobs.entry((job.submitted_at, job.id)).or_insert_with(new);
            if is_cancelled {
                record.stage = Stage::Cancelled;
            }
        };
        view.plan.jobs.values().for_each(|planned| note(&planned.job, planned.cancelled));
        let inbox = self.bucket.list(&keys::inbox(&view.name)).await?;
        let reads = inbox.iter().map(|listed| self.bucket.read::<Request>(&listed.key));
        for request in stream::iter(reads).buffered(CONCURRENT_READS).collect::<Vec<_>>().await {
            match request {
                Ok(Some(Request::Submit(job))) => note(&job, false),
                Ok(Some(Request::Cancel(job))) => note(&job, true),
                Err(error) if !error.is_flaw() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// Asks that a job stop. Its tasks that have results keep them.
    pub async fn cancel(&self, name: &JobName) -> Result<JobRecord, Error> {
        for tries in 1..=MAX_TRIES {
            let Versioned { record, version } = self.versioned_job(name).await?;
            let cancelled =
                JobRecord { stage: Stage::Cancelled, write: self.surroundings.id(), ..record };
            let key = keys::job(name);
            let when = When::Unchanged(version);
            if record.stage == Stage::Cancelled
                || unless_conflict(self.bucket.write(&key, &cancelled, when).await)?.is_some()
            {
                return self.tell_cell(&cancelled).await.map(|()| cancelled);
            }
            self.pause(tries).await;
        }
        Err(Error::Contended(format!("job {name}")))
    }

    /// A job's rows in some segments, a segment at a time.
    pub fn rows<'a>(
        &'a self,
        job: &'a Job,
        index: &ResultIndex,
    ) -> impl Stream<Item = Result<Vec<Row>, BucketError>> + use<'a> {
        let segments = index
            .segments
            .iter()
            .flat_map(|(&log, numbers)| numbers.iter().map(move |number| (log, number)));
        let read = move |(id, number)| async move {
            let log = Log { bucket: &self.bucket, cell: &job.cell, id };
            let mut rows =
                log.read_known(number).await?.rows().map_err(|flaw| flaw.at(&log.key(number)))?;
            rows.retain(|row| row.job_id == job.id);
            Ok(rows)
        };
        stream::iter(segments.collect::<Vec<_>>()).map(read).buffered(CONCURRENT_READS)
    }

    /// The exact bytes of a row's standard output and standard error.
    pub async fn outputs(&self, row: &Row) -> Result<[Bytes; 2], BucketError> {
        let read = async |text: &str, blob: Option<Digest>| {
            let Some(digest) = blob else { return Ok(Bytes::copy_from_slice(text.as_bytes())) };
            let key = keys::output(row.job_id, digest);
            match self.bucket.get(&key, MAX_OUTPUT_BYTES).await? {
                Some(object) if Digest::of(&object.bytes) == digest => Ok(object.bytes),
                Some(_) => Err(Flaw::Checksum.at(&key)),
                None => Err(Flaw::Missing.at(&key)),
            }
        };
        Ok([read(&row.stdout, row.stdout_blob).await?, read(&row.stderr, row.stderr_blob).await?])
    }

    async fn versioned_job(&self, name: &JobName) -> Result<Versioned<JobRecord>, Error> {
        let found = self.bucket.read_versioned::<JobRecord>(&keys::job(name)).await?;
        if let Some(found) = found.filter(|found| found.record.is_submitted()) {
            return Ok(found);
        }
        let listing = self.bucket.list(&keys::jobs()).await?;
        let names = listing.iter().map(|listed| listed.key.name().to_owned());
        let names: Vec<_> = names.filter(|other| other != name.as_str()).collect();
        let help = suggest(
            name.as_str().trim_end_matches(".toml"),
            &names,
            "`holdfast jobs` lists the jobs",
        );
        Err(Error::Input(format!("no job `{name}` in {}\nhelp: {help}", self.bucket)))
    }
}
