//! Finds what a job's name stands for, and claims a free one, in all regions that answer.
//!
//! A submitter stages its record in the job's home, then writes a signpost in every other region,
//! and only then commits. A rival replaces a signpost only after it has defeated the staged record
//! behind it. So two submitters that reach any region in common never both commit.

use std::collections::BTreeMap;

use bucket_layout::job::{Job, JobRecord, Role, Stage};
use bucket_layout::store::When;
use bucket_layout::{BucketError, FleetId, JobName, Versioned, keys};
use tokio::time::sleep;

use crate::deliver::signpost;
use crate::{Client, Error, Fleet, Outage, Region, unless_conflict};

/// By region, the records under a name that no job has. A new job replaces them.
pub(crate) type Leftovers = BTreeMap<FleetId, Versioned<JobRecord>>;

pub(crate) enum Claim {
    /// No job has it.
    Free(Leftovers),
    /// A job has it, or is being removed. This is the record in its home.
    Held(Region, Versioned<JobRecord>),
    /// A job may have it, whose home does not answer. This is another region's record.
    Unsure(JobRecord, Outage),
}

impl Fleet {
    pub(crate) async fn claim(&self, name: &JobName) -> Result<Claim, Error> {
        let key = keys::job(name);
        let read = async |region: &Region| match region
            .client
            .bucket
            .read_versioned::<JobRecord>(&key)
            .await
        {
            Err(error) if !error.is_flaw() => Err(error.into()),
            read => Ok(read),
        };
        let (mut found, mut flaw) = (Vec::new(), None::<BucketError>);
        for (region, read) in self.ask_all(read).await? {
            match read {
                Ok(record) => found.extend(record.map(|record| (region, record))),
                Err(error) => flaw = Some(error),
            }
        }

        let (mut homes, mut others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, it)| holds_name(&it.record));
        if homes.len() > 1 {
            homes.retain(|(region, _)| region.name == self.preferred);
            if homes.is_empty() {
                return Err(Error::Input(format!(
                    "more than one region has a job named {name}\nhelp: say which with `--cell REGION/CELL`"
                )));
            }
        }
        if let Some((region, record)) = homes.pop() {
            return Ok(Claim::Held(region, record));
        }
        flaw.map_or(Ok(()), Err)?;
        others.sort_by_key(|(_, it)| std::cmp::Reverse(it.record.portions.len()));
        for (_, Versioned { record, .. }) in &others {
            match self.original(record).await {
                Ok(None) => {}
                Ok(Some((region, record))) => return Ok(Claim::Held(region, record)),
                Err(outage) => return Ok(Claim::Unsure(record.clone(), outage)),
            }
        }
        Ok(Claim::Free(others.into_iter().map(|(region, it)| (region.client.fleet, it)).collect()))
    }

    /// Stages a record in its home, and claims its name everywhere else. None if it lost a race.
    pub(crate) async fn stage(
        &self,
        home: &Client,
        record: JobRecord,
        leftovers: &Leftovers,
    ) -> Result<Option<Versioned<JobRecord>>, Error> {
        let key = keys::job(&record.job.name);
        let replace = async |client: &Client, record: &JobRecord| {
            let there = leftovers.get(&client.fleet);
            let when = there.map_or(When::Absent, |it| When::Unchanged(it.version.clone()));
            unless_conflict(client.bucket.write(&key, record, when).await)
        };
        // Two submitters of one job help each other, rather than take turns starting over.
        let twin = leftovers.get(&home.fleet).filter(|it| is_twin(&it.record, &record));
        for Versioned { record: other, .. } in leftovers.values() {
            let is_twins = twin.is_some_and(|twin| twin.record.job.id == other.job.id);
            if !is_twins && !self.is_defeated(other, home).await? {
                return Ok(None);
            }
        }
        let staged = match twin {
            Some(twin) => twin.clone(),
            None => match replace(home, &record).await? {
                Some(version) => Versioned { record, version },
                None => return Ok(None),
            },
        };

        let signpost = signpost(&staged.record);
        let post = async |Region { client, .. }: &Region| {
            let there = leftovers.get(&client.fleet).map(|it| &it.record);
            if client.fleet == home.fleet || there == Some(&signpost) {
                return Ok(true);
            }
            match replace(client, &signpost).await {
                Ok(written) => Ok(written.is_some()),
                // A store that limits the writes of a key refuses this one just when there is a rival.
                Err(_) if client.bucket.read::<JobRecord>(&key).await?.as_ref() != there => {
                    Ok(false)
                }
                Err(_) if there.is_some_and(|it| it.stage == Stage::Staging) => Ok(false),
                Err(error) => Err(error.into()),
            }
        };
        let is_claimed = self.ask_all(post).await?.iter().all(|&(_, is_posted)| is_posted);
        // A region that has just failed is left out of the next try.
        let can_deliver = staged.record.portions.iter().all(|it| self.region_at(&it.site).is_ok());
        Ok((is_claimed && can_deliver).then_some(staged))
    }

    /// Whether a leftover may be replaced. If its submitter could still commit, this sees to it that
    /// it cannot, for the next try. Staging in `home` does the same to one that is staged there.
    async fn is_defeated(&self, other: &JobRecord, home: &Client) -> Result<bool, Error> {
        if other.role == Role::Home
            || other.stage == Stage::Abandoned
            || other.home().fleet == home.fleet
        {
            return Ok(true);
        }
        let (bucket, key) =
            (self.region_at(other.home())?.client.bucket, keys::job(&other.job.name));
        let found = bucket.read_versioned::<JobRecord>(&key).await?;
        let Some(Versioned { record, version }) =
            found.filter(|it| it.record.job.id == other.job.id)
        else {
            return Ok(true);
        };
        if record.stage == Stage::Staging {
            let record =
                JobRecord { stage: Stage::Abandoned, write: self.surroundings.id(), ..record };
            sleep(bucket.pace().rewrite).await;
            unless_conflict(bucket.write(&key, &record, When::Unchanged(version)).await)?;
            sleep(bucket.pace().rewrite).await;
            return Ok(false);
        }
        Ok(record.stage == Stage::Abandoned)
    }

    /// The record that a signpost or a copy stands for, unless that is gone or was never committed.
    /// It is read now, and so after the other: a copy is made only of a record that is committed.
    pub(crate) async fn original(
        &self,
        other: &JobRecord,
    ) -> Result<Option<(Region, Versioned<JobRecord>)>, Outage> {
        if other.role == Role::Home || other.stage == Stage::Abandoned {
            return Ok(None);
        }
        self.at_home(other).await
    }

    /// A job's record as its home has it now, if it still does.
    pub(crate) async fn at_home(
        &self,
        known: &JobRecord,
    ) -> Result<Option<(Region, Versioned<JobRecord>)>, Outage> {
        let home = self.region_at(known.home())?;
        let read =
            home.client.bucket.read_versioned::<JobRecord>(&keys::job(&known.job.name)).await;
        let read = read.map_err(|error| home.outage(error))?;
        let is_same = |it: &JobRecord| holds_name(it) && it.job.id == known.job.id;
        Ok(read.filter(|it| is_same(&it.record)).map(|record| (home, record)))
    }
}

fn is_twin(staged: &JobRecord, ours: &JobRecord) -> bool {
    let Job { id, submitted_at, .. } = staged.job;
    let job = Job { id, submitted_at, ..ours.job.clone() };
    *staged == JobRecord { job, write: staged.write, ..ours.clone() }
}

pub(crate) fn holds_name(record: &JobRecord) -> bool {
    record.is_submitted() || (record.role == Role::Home && record.stage == Stage::Removing)
}
