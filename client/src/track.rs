//! Takes looks at whole jobs, with a [`Follower`] for each portion.

use std::collections::BTreeMap;

use bucket_layout::job::{JobRecord, Portion, Role};
use bucket_layout::{BucketError, keys};
use futures::future::join_all;
use futures::{StreamExt, stream};

use crate::{
    CONCURRENT_READS, CellView, CellWatcher, Error, Fleet, Follower, Overview, PortionView,
    Progress, Region,
};

/// Follows one job, also through a move.
pub struct Tracker {
    fleet: Fleet,
    latest: Overview,
    /// For each portion, from when its region first answered.
    followers: Vec<Option<Follower>>,
}

impl Tracker {
    /// Reads nothing yet.
    pub fn new(fleet: &Fleet, record: &JobRecord) -> Self {
        Self { fleet: fleet.clone(), latest: fleet.unseen(record.clone()), followers: Vec::new() }
    }

    /// Takes another look. A region that does not answer is an error only if there is no other.
    pub async fn look(&mut self) -> Result<Overview, Error> {
        loop {
            let Self { fleet, latest: Overview { record, portions }, followers } = self;
            followers.resize_with(portions.len(), || None);
            let looks = portions.iter_mut().zip(followers).zip(&record.portions);
            let looks = looks.map(async |((view, follower), portion)| {
                view.region = fleet.reach(&portion.site).await;
                let Ok(region) = view.region.clone() else { return Ok(()) };
                let follower =
                    follower.get_or_insert_with(|| Follower::new(&region.client, &view.job));
                let look = match view.progress.finished_at {
                    Some(_) => Ok(view.progress.clone()),
                    None => follower.look().await,
                };
                fleet.take_in(record, view, &region, look).await
            });
            join_all(looks).await.into_iter().collect::<Result<(), _>>()?;
            if !self.learn_of_portions().await? {
                return Ok(self.latest.clone());
            }
        }
    }

    /// Reads the record again if it is second-hand, or lacks a move. Returns whether it has grown.
    async fn learn_of_portions(&mut self) -> Result<bool, Error> {
        let (known, count) = (&self.latest.record, self.latest.portions.len());
        if known.role == Role::Home && (0..count).all(|at| self.latest.stranded(at).is_empty()) {
            return Ok(false);
        }
        let record = match self.fleet.at_home(known).await {
            Ok(Some((_, found))) => found.record,
            Ok(None) => {
                return Err(Error::Input(format!(
                    "job {} is removed, or its submit was never finished\nhelp: submit it again",
                    known.job.name
                )));
            }
            Err(_) => return Ok(false),
        };
        let Overview { record, portions } = self.fleet.unseen(record);
        self.latest.portions.extend(portions.into_iter().skip(count));
        self.latest.portions.truncate(record.portions.len());
        self.latest.record = record;
        Ok(self.latest.portions.len() > count)
    }
}

impl Fleet {
    /// One look at a job.
    pub async fn look(&self, record: &JobRecord) -> Result<Overview, Error> {
        Tracker::new(self, record).look().await
    }

    /// One look at many jobs, which takes one look at each cell. Every portion gets its cell's view,
    /// and a damaged file costs only a warning.
    pub async fn survey(&self, records: Vec<JobRecord>) -> Result<Vec<Overview>, Error> {
        let portions = records.iter().flat_map(|record| &record.portions);
        let cells: BTreeMap<_, _> =
            portions.map(|it| ((it.site.fleet, it.cell.clone()), &it.site)).collect();
        let look = async |(key @ (_, cell), site): (&(_, _), &&_)| {
            let view = CellWatcher::new(&self.region_at(site).ok()?.client, cell).look().await;
            Some((key.clone(), view))
        };
        let looks = stream::iter(&cells).map(look).buffered(CONCURRENT_READS);
        let views: BTreeMap<_, _> = looks.collect::<Vec<_>>().await.into_iter().flatten().collect();

        let survey = async |record: JobRecord| {
            let Overview { record, mut portions } = self.unseen(record);
            for (seen, portion) in portions.iter_mut().zip(&record.portions) {
                let view = views.get(&(portion.site.fleet, portion.cell.clone()));
                let (Ok(region), Some(view)) = (seen.region.clone(), view) else { continue };
                let look = async { look_leniently(&region, seen, view.clone()?).await }.await;
                self.take_in(&record, seen, &region, look).await?;
            }
            Ok(Overview { record, portions })
        };
        let surveys = stream::iter(records).map(survey).buffered(CONCURRENT_READS);
        surveys.collect::<Vec<_>>().await.into_iter().collect()
    }

    /// What a cell's plan has, and what waits in its inbox, oldest first. Of a job that has several
    /// portions, each is counted on its own.
    pub async fn in_hand(&self, region: &Region, view: &CellView) -> Result<Vec<Overview>, Error> {
        let mut all = Vec::new();
        for record in region.jobs_in_hand(view).await? {
            let mut seen = self.unseen(record);
            seen.portions[0].progress =
                look_leniently(region, &seen.portions[0], view.clone()).await?;
            all.push(seen);
        }
        Ok(all)
    }

    fn unseen(&self, record: JobRecord) -> Overview {
        let view = |(at, portion): (usize, &Portion)| PortionView {
            address: self.address(&portion.site, &portion.cell),
            job: record.job_of(at),
            region: self.region_at(&portion.site),
            progress: Progress::default(),
            is_undelivered: false,
        };
        Overview { portions: record.portions.iter().enumerate().map(view).collect(), record }
    }

    async fn take_in(
        &self,
        record: &JobRecord,
        seen: &mut PortionView,
        region: &Region,
        look: Result<Progress, BucketError>,
    ) -> Result<(), BucketError> {
        match look {
            Ok(progress) => seen.progress = progress,
            Err(error) if error.is_flaw() || self.is_one_bucket() => return Err(error),
            Err(error) => (seen.region, seen.progress.cell) = (Err(region.outage(error)), None),
        }
        let is_unknown = |view: &CellView| !view.plan.jobs.contains_key(&seen.job.id);
        seen.is_undelivered = region.client.fleet != record.home().fleet
            && !seen.progress.is_complete
            && seen.progress.cell.as_ref().is_some_and(is_unknown)
            && lacks_copy(region, record).await;
        Ok(())
    }
}

async fn lacks_copy(region: &Region, record: &JobRecord) -> bool {
    let local = region.client.bucket.read::<JobRecord>(&keys::job(&record.job.name)).await;
    local.is_ok_and(|it| it.is_none_or(|it| it.job.id != record.job.id || it.role != Role::Copy))
}

async fn look_leniently(
    region: &Region,
    portion: &PortionView,
    view: CellView,
) -> Result<Progress, BucketError> {
    let progress = match Follower::new(&region.client, &portion.job).look_in(view.clone()).await {
        // One damaged file must not hide everything else, and the plan has a count of its own.
        Err(error) if error.is_flaw() => {
            tracing::warn!("the counts of {} are incomplete: {error}", portion.job.name);
            let results = view.plan.jobs.get(&portion.job.id).map(|it| it.results.clone());
            Progress { results: results.unwrap_or_default(), ..Progress::default() }
        }
        progress => progress?,
    };
    Ok(Progress { cell: Some(view), ..progress })
}
