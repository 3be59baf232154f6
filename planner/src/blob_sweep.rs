//! Deletes the blobs that nothing refers to, and never one that something is about to.
//!
//! A client records its intent by compare-and-swap *before* it uploads, and commits by another
//! after. So a blob that was listed, and whose owner the record no longer names when it is read
//! afterwards, is dead for good. Time only decides when a client is presumed gone; if it was not,
//! its commit fails and it starts again under a new id. None of this needs the lease.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::job::{JobRecord, Stage};
use bucket_layout::keys::{self, Key};
use bucket_layout::store::When;
use bucket_layout::template::TemplateRecord;
use bucket_layout::{
    Bucket, BucketError, BuildId, JobId, Record, Surroundings, Versioned, WriteId,
};
use tokio::time::sleep;

use crate::Cell;

/// Soon enough that a planner which is restarted daily still sweeps.
const FIRST_SWEEP: Duration = Duration::from_secs(10 * 60);

/// An upload that spans two sweeps is presumed abandoned, so this is far above any real one.
const SWEEP_INTERVAL: Duration = Duration::from_secs(4 * 3600);

/// Background work must not compete with planning.
const REQUESTS_PER_SECOND: u32 = 20;

pub(crate) async fn keep_sweeping(cell: &Cell) -> Infallible {
    let mut sweep = Sweep::new(cell);
    sleep(cell.surroundings.jitter(FIRST_SWEEP)).await;
    loop {
        if let Err(error) = sweep.once().await {
            tracing::warn!("could not collect unused blobs: {}", error.cause());
        }
        sleep(cell.surroundings.jitter(SWEEP_INTERVAL)).await;
    }
}

struct Sweep {
    bucket: Bucket,
    surroundings: Surroundings,
    /// The records that were mid-upload at the last sweep, and the probes that were there.
    unfinished: BTreeSet<WriteId>,
    probes: BTreeSet<Key>,
    /// Finished jobs, by their record. They never change again, so each is read once.
    finished: BTreeMap<Key, JobId>,
    /// The records under whose names this sweep has listed blobs.
    owners: BTreeSet<Key>,
}

impl Sweep {
    fn new(cell: &Cell) -> Self {
        let (unfinished, probes, finished, owners) = Default::default();
        let bucket = cell.bucket.limited_to(REQUESTS_PER_SECOND);
        Self {
            bucket,
            surroundings: cell.surroundings.clone(),
            unfinished,
            probes,
            finished,
            owners,
        }
    }

    /// The order of these reads is the proof. A submitter stages its job and *then* checks that the
    /// template is current, so a job that uses a build which is no longer current is in the listing.
    async fn once(&mut self) -> Result<(), BucketError> {
        let stale = std::mem::take(&mut self.unfinished);
        let template_blobs = self.keys(&keys::template_blobs()).await?;
        let job_blobs = self.keys(&keys::job_blobs()).await?;
        let template_owners = template_blobs.iter().filter_map(keys::template_blob_owner);
        let job_owners = job_blobs.iter().filter_map(keys::job_blob_owner);
        let owners = template_owners.map(|(name, _)| keys::template(&name));
        self.owners = owners.chain(job_owners.map(|(name, _)| keys::job(&name))).collect();
        let mut builds = self.live_builds(&stale).await?;
        let jobs = self.live_jobs(&stale, &mut builds).await?;

        let is_dead_build =
            |key: &Key| keys::template_blob_owner(key).is_some_and(|(_, id)| !builds.contains(&id));
        let is_dead_job =
            |key: &Key| keys::job_blob_owner(key).is_some_and(|(_, id)| !jobs.contains(&id));
        let probes = self.keys(&keys::probes()).await?;
        let dead = template_blobs.iter().filter(|key| is_dead_build(key));
        let dead = dead.chain(job_blobs.iter().filter(|key| is_dead_job(key)));
        for key in dead.chain(probes.intersection(&self.probes)).cloned().collect::<Vec<_>>() {
            self.bucket.delete(&key).await?;
        }
        self.probes = probes;
        Ok(())
    }

    async fn live_builds(
        &mut self,
        stale: &BTreeSet<WriteId>,
    ) -> Result<BTreeSet<BuildId>, BucketError> {
        let mut builds = BTreeSet::new();
        for key in self.keys(&keys::templates()).await? {
            let Some(Versioned { mut record, version }) = self.read::<TemplateRecord>(&key).await?
            else {
                continue;
            };
            if stale.contains(&record.write) {
                (record.staging, record.write) = (BTreeSet::new(), self.surroundings.id());
                self.bucket.write(&key, &record, When::Unchanged(version)).await?;
            } else if !record.staging.is_empty() {
                self.unfinished.insert(record.write);
            }
            builds.extend(
                record.staging.into_iter().chain(record.current.map(|template| template.build)),
            );
        }
        Ok(builds)
    }

    /// The jobs whose task lists stay. Adds the builds of those that may yet run to `builds`.
    async fn live_jobs(
        &mut self,
        stale: &BTreeSet<WriteId>,
        builds: &mut BTreeSet<BuildId>,
    ) -> Result<BTreeSet<JobId>, BucketError> {
        let mut jobs = BTreeSet::new();
        for key in self.keys(&keys::jobs()).await? {
            if let Some(&id) = self.finished.get(&key) {
                jobs.insert(id);
                continue;
            }
            let Some(Versioned { mut record, version }) = self.read::<JobRecord>(&key).await?
            else {
                continue;
            };
            let (id, build) = (record.job.id, record.job.template.build);
            match record.stage {
                Stage::Abandoned => continue,
                Stage::Staging if stale.contains(&record.write) => {
                    (record.stage, record.write) = (Stage::Abandoned, self.surroundings.id());
                    self.bucket.write(&key, &record, When::Unchanged(version)).await?;
                    continue;
                }
                Stage::Staging => drop(self.unfinished.insert(record.write)),
                Stage::Submitted | Stage::Cancelled => {}
            }
            jobs.insert(id);
            if self.bucket.has(&keys::finished_job(&record.job.cell, id)).await? {
                self.finished.insert(key, id);
            } else {
                builds.insert(build);
            }
        }
        Ok(jobs)
    }

    /// An unreadable record that owns blobs stops the sweep. One that owns none is a stray file.
    async fn read<T: Record>(&self, key: &Key) -> Result<Option<Versioned<T>>, BucketError> {
        match self.bucket.read_versioned(key).await {
            Err(error) if error.is_flaw() && !self.owners.contains(key) => Ok(None),
            record => record,
        }
    }

    async fn keys(&self, prefix: &Key) -> Result<BTreeSet<Key>, BucketError> {
        Ok(self.bucket.list(prefix).await?.into_iter().map(|listed| listed.key).collect())
    }
}
