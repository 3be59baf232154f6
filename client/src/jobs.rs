//! Finds jobs by name, and cancels, pauses and resumes them.

use std::collections::BTreeMap;

use bucket_layout::job::{Job, JobRecord, Pause, Role, Stage};
use bucket_layout::request::Request;
use bucket_layout::store::When;
use bucket_layout::{JobName, Versioned, keys};
use futures::{StreamExt, stream};

use crate::claim::Claim;
use crate::fleet::foreign;
use crate::{
    CONCURRENT_READS, CellView, Error, Fleet, MAX_TRIES, Region, suggest, unless_conflict,
};

impl Fleet {
    /// A submitted job's record. If its home does not answer, it is another region's, and may be old.
    pub async fn job(&self, name: &JobName) -> Result<JobRecord, Error> {
        let record = match self.claim(name).await? {
            Claim::Held(_, Versioned { record, .. }) if record.is_submitted() => record,
            Claim::Unsure(record, _) => record,
            _ => return Err(self.no_job(name).await),
        };
        match record.portions.iter().find(|it| !self.may_have(&it.site)) {
            Some(it) => Err(Error::Input(format!("job {name} runs in {}", foreign(&it.site)))),
            None => Ok(record),
        }
    }

    /// Every submitted job, oldest first. One whose record is damaged is named in a warning.
    pub async fn jobs(&self) -> Result<Vec<JobRecord>, Error> {
        let records = self.ask_all(Region::records).await?.into_iter().flat_map(|(_, it)| it);
        let stands_in = |it: &JobRecord| {
            it.role != Role::Home
                && it.stage != Stage::Abandoned
                && self.region_at(it.home()).is_err()
                && self.may_have(it.home())
        };
        let records = records.filter(|it| it.is_submitted() || stands_in(it));
        let by_age: BTreeMap<_, _> =
            records.map(|it| ((it.job.submitted_at, it.job.id), it)).collect();
        Ok(by_age.into_values().collect())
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
        let edit = async |record: &mut JobRecord| {
            edit(record);
            Ok(())
        };
        let record = self.edit(name, edit).await?;
        self.deliver(&record, |_| true).await.map(|()| record)
    }

    /// Changes the record in a job's home, and loses no concurrent change.
    pub(crate) async fn edit(
        &self,
        name: &JobName,
        edit: impl AsyncFn(&mut JobRecord) -> Result<(), Error>,
    ) -> Result<JobRecord, Error> {
        for tries in 1..=MAX_TRIES {
            let (Region { client, .. }, Versioned { record: before, version }) =
                self.held(name).await?;
            if !before.is_submitted() {
                return Err(self.no_job(name).await);
            }
            let mut record = before.clone();
            edit(&mut record).await?;
            let is_same = record == before;
            record.write = self.surroundings.id();
            let (key, when) = (keys::job(name), When::Unchanged(version));
            if is_same || unless_conflict(client.bucket.write(&key, &record, when).await)?.is_some()
            {
                return Ok(record);
            }
            client.back_off(tries).await;
        }
        Err(Error::Contended(format!("job {name}")))
    }

    /// A job's home, and its record there. It may be one that is being removed.
    pub(crate) async fn held(
        &self,
        name: &JobName,
    ) -> Result<(Region, Versioned<JobRecord>), Error> {
        match self.claim(name).await? {
            Claim::Held(home, record) => Ok((home, record)),
            Claim::Unsure(_, outage) => {
                Err(Error::Unable(format!("the record of {name} cannot be reached in {outage}")))
            }
            Claim::Free(_) => Err(self.no_job(name).await),
        }
    }

    async fn no_job(&self, name: &JobName) -> Error {
        if let Some(outage) = self.outages().into_iter().find(|it| !it.is_new_bucket()) {
            return Error::Unable(format!("no job `{name}` in {self}, but it may be in {outage}"));
        }
        let list = async |region: &Region| Ok(region.client.bucket.list(&keys::jobs()).await?);
        let listings = self.ask_all(list).await.unwrap_or_default();
        let names = listings.iter().flat_map(|(_, it)| it).map(|it| it.key.name().to_owned());
        let names: Vec<_> = names.filter(|other| other != name.as_str()).collect();
        let help = suggest(
            name.as_str().trim_end_matches(".toml"),
            &names,
            "`holdfast jobs` lists the jobs",
        );
        Error::Input(format!("no job `{name}` in {self}\nhelp: {help}"))
    }
}

impl Region {
    /// Each record describes only what this cell runs.
    pub(crate) async fn jobs_in_hand(&self, view: &CellView) -> Result<Vec<JobRecord>, Error> {
        let (bucket, mut jobs) = (&self.client.bucket, BTreeMap::new());
        let mut note = |job: &Job, is_cancelled: bool, pause: Pause| {
            let write = self.client.surroundings.id();
            let new = || JobRecord::new(job.clone(), self.site(), Stage::Submitted, write);
            let record = jobs.entry((job.submitted_at, job.id)).or_insert_with(new);
            record.pause = record.pause.max(pause);
            if is_cancelled {
                record.stage = Stage::Cancelled;
            }
        };
        view.plan.jobs.values().for_each(|it| note(&it.job, it.cancelled, it.pause));
        let inbox = bucket.list(&keys::inbox(&view.name)).await?;
        let reads = inbox.iter().map(|listed| bucket.read::<Request>(&listed.key));
        for request in stream::iter(reads).buffered(CONCURRENT_READS).collect::<Vec<_>>().await {
            let (job, is_cancelled, pause) = match request {
                Ok(Some(Request::Submit(job))) => (job, false, Pause::default()),
                Ok(Some(Request::Cancel(job))) => (job, true, Pause::default()),
                Ok(Some(Request::Pause(job, pause))) => (job, false, pause),
                Err(error) if !error.is_flaw() => return Err(error.into()),
                _ => continue,
            };
            // A job that was moved out of a dead cell leaves its requests behind.
            if !bucket.has(&keys::finished_job(&view.name, job.id)).await? {
                note(&job, is_cancelled, pause);
            }
        }
        Ok(jobs.into_values().collect())
    }

    async fn records(&self) -> Result<Vec<JobRecord>, Error> {
        let bucket = &self.client.bucket;
        let listing = bucket.list(&keys::jobs()).await?;
        let reads = listing.iter().map(|listed| bucket.read::<JobRecord>(&listed.key));
        let mut records = Vec::new();
        for read in stream::iter(reads).buffered(CONCURRENT_READS).collect::<Vec<_>>().await {
            match read {
                Err(error) if error.is_flaw() => tracing::warn!("{error}"),
                record => records.extend(record?),
            }
        }
        Ok(records)
    }
}
