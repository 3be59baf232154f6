//! Finds jobs by name, and cancels, pauses and resumes them.

use std::collections::BTreeMap;

use bucket_layout::job::{Job, JobRecord, Pause, Stage};
use bucket_layout::request::Request;
use bucket_layout::store::When;
use bucket_layout::{JobName, Versioned, keys};
use futures::{StreamExt, stream};

use crate::{CONCURRENT_READS, CellView, Client, Error, MAX_TRIES, suggest, unless_conflict};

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
        let mut note = |job: &Job, is_cancelled: bool, pause: Pause| {
            let new = || JobRecord::new(job.clone(), Stage::Submitted, self.surroundings.id());
            let record = jobs.entry((job.submitted_at, job.id)).or_insert_with(new);
            record.pause = record.pause.max(pause);
            if is_cancelled {
                record.stage = Stage::Cancelled;
            }
        };
        view.plan.jobs.values().for_each(|it| note(&it.job, it.cancelled, it.pause));
        let inbox = self.bucket.list(&keys::inbox(&view.name)).await?;
        let reads = inbox.iter().map(|listed| self.bucket.read::<Request>(&listed.key));
        for request in stream::iter(reads).buffered(CONCURRENT_READS).collect::<Vec<_>>().await {
            match request {
                Ok(Some(Request::Submit(job))) => note(&job, false, Pause::default()),
                Ok(Some(Request::Cancel(job))) => note(&job, true, Pause::default()),
                Ok(Some(Request::Pause(job, pause))) => note(&job, false, pause),
                Err(error) if !error.is_flaw() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// Asks that a job stop. Its tasks that have results keep them.
    pub async fn cancel(&self, name: &JobName) -> Result<JobRecord, Error> {
        self.amend(name, |record| record.stage = Stage::Cancelled).await
    }

    /// Asks that a job start no more tasks, or that it do so again.
    pub async fn set_paused(&self, name: &JobName, is_paused: bool) -> Result<JobRecord, Error> {
        self.amend(name, |record| record.pause = record.pause.turned(is_paused)).await
    }

    async fn amend(
        &self,
        name: &JobName,
        edit: impl Fn(&mut JobRecord),
    ) -> Result<JobRecord, Error> {
        for tries in 1..=MAX_TRIES {
            let Versioned { record: before, version } = self.versioned_job(name).await?;
            let mut record = before.clone();
            edit(&mut record);
            let is_same = record == before;
            record.write = self.surroundings.id();
            let (key, when) = (keys::job(name), When::Unchanged(version));
            if is_same || unless_conflict(self.bucket.write(&key, &record, when).await)?.is_some() {
                return self.tell_cell(&record).await.map(|()| record);
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("job {name}")))
    }

    pub(crate) async fn versioned_job(
        &self,
        name: &JobName,
    ) -> Result<Versioned<JobRecord>, Error> {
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
