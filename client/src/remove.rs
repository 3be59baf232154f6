//! Removes a finished job: its name, its results and its files. What its attempts used is kept.
//!
//! Every step can be repeated, and the name is freed last, so an interrupted removal is finished
//! by running it again. A segment is shared with other jobs, and so is rewritten without this one's
//! rows. It keeps its manifest, so that its log reads as before.

use bucket_layout::job::{FinishedJob, Job, JobRecord, Stage};
use bucket_layout::keys::{self, Key};
use bucket_layout::store::When;
use bucket_layout::{JobName, Sweep, Versioned};
use futures::{StreamExt, TryStreamExt, stream};
use reporter::{Attempt, MAX_REPORT_BYTES, Row, Segment};
use tokio::time::sleep;

use crate::{CONCURRENT_READS, Client, Error, MAX_TRIES, unless_conflict};

impl Client {
    /// Returns false, and changes nothing, if no planner has seen the job finish.
    pub async fn remove(&self, name: &JobName) -> Result<bool, Error> {
        let key = keys::job(name);
        let found = self.bucket.read_versioned::<JobRecord>(&key).await?;
        let Versioned { record, version } =
            match found.filter(|it| it.record.stage == Stage::Removing) {
                Some(interrupted) => interrupted,
                None => self.versioned_job(name).await?,
            };
        let index_key = keys::finished_job(&record.job.cell, record.job.id);
        let Some(index) = self.bucket.read::<FinishedJob>(&index_key).await? else {
            return Ok(false);
        };

        let record = JobRecord { stage: Stage::Removing, write: self.surroundings.id(), ..record };
        let version =
            unless_conflict(self.bucket.write(&key, &record, When::Unchanged(version)).await)?;
        let version = version.ok_or_else(|| Error::Contended(format!("job {name}")))?;
        let index = FinishedJob { removed: true, ..index };
        self.bucket.write(&index_key, &index, When::Always).await?;
        self.remove_data(&record.job, &index).await?;

        sleep(self.bucket.pace().rewrite).await;
        let record = JobRecord { stage: Stage::Abandoned, write: self.surroundings.id(), ..record };
        // If this loses, it is to another removal of the same job.
        unless_conflict(self.bucket.write(&key, &record, When::Unchanged(version)).await)?;
        self.collect_garbage().await;
        Ok(true)
    }

    /// What this fails to delete, a planner's next sweep will.
    pub(crate) async fn collect_garbage(&self) {
        if let Err(error) = Sweep::new(self.bucket.clone(), self.surroundings.clone()).once().await
        {
            tracing::warn!("unused layers and inputs stay for now: {}", error.cause());
        }
    }

    async fn remove_data(&self, job: &Job, index: &FinishedJob) -> Result<(), Error> {
        let logs = index.results.segments.iter();
        let segments = logs
            .flat_map(|(&log, all)| all.iter().map(move |at| keys::segment(&job.cell, log, at)));
        each(segments, async |key| self.strip_segment(job, &key).await).await?;

        let attempts = self.bucket.list(&keys::job_attempts(&job.cell, job.id)).await?;
        each(attempts, async |listed| self.strip_attempts(job, &listed.key).await).await?;
        let outputs = self.bucket.list(&keys::outputs(job.id)).await?;
        each(outputs, async |listed| Ok(self.bucket.delete(&listed.key).await?)).await
    }

    async fn strip_segment(&self, job: &Job, key: &Key) -> Result<(), Error> {
        for tries in 1..=MAX_TRIES {
            let Some(object) = self.bucket.get(key, MAX_REPORT_BYTES).await? else { return Ok(()) };
            let segment = Segment::decode(object.bytes).map_err(|flaw| flaw.at(key))?;
            let rows = segment.rows().map_err(|flaw| flaw.at(key))?;
            let (ours, others): (Vec<_>, Vec<_>) =
                rows.into_iter().partition(|row| row.job_id == job.id);
            if ours.is_empty() {
                return Ok(());
            }
            self.keep_usage(job, key, ours.into_iter().map(|row| (row, false))).await?;
            let file = Segment::encode(&segment.manifest, &others);
            if unless_conflict(self.bucket.put(key, file, When::Unchanged(object.version)).await)?
                .is_some()
            {
                return Ok(());
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(key.to_string()))
    }

    async fn strip_attempts(&self, job: &Job, key: &Key) -> Result<(), Error> {
        let file = self.bucket.get(key, MAX_REPORT_BYTES).await?;
        if let Some(attempts) = file.and_then(|file| Attempt::decode(file.bytes).ok()) {
            self.keep_usage(job, key, attempts.into_iter().map(|it| (it.row, it.superseded)))
                .await?;
        }
        Ok(self.bucket.delete(key).await?)
    }

    async fn keep_usage(
        &self,
        job: &Job,
        source: &Key,
        rows: impl Iterator<Item = (Row, bool)>,
    ) -> Result<(), Error> {
        let attempts = rows.map(|(row, superseded)| Attempt { row: row.stripped(), superseded });
        let (key, file) =
            (keys::removed(&job.cell, job.id, source), Attempt::encode(attempts.collect()));
        Ok(self.bucket.put(&key, file, When::Always).await.map(drop)?)
    }
}

async fn each<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<(), Error>,
) -> Result<(), Error> {
    stream::iter(items)
        .map(|item| work(item))
        .buffer_unordered(CONCURRENT_READS)
        .try_collect()
        .await
}
