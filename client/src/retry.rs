//! Drafts a new job of some tasks of another.

use std::collections::BTreeSet;
use std::pin::pin;

use bucket_layout::job::{Job, JobRecord, Outcome, Templates};
use bucket_layout::{JobName, Ranges, Task, keys};
use futures::TryStreamExt;

use crate::claim::Claim;
use crate::draft::{DraftInputs, Drafter};
use crate::{Draft, Error, Fleet, Overview, Region, Source, Unread};

const SUFFIX: &str = "-retry";

impl Fleet {
    /// The first of `JOB-retry`, `JOB-retry2` and so on that is free, or is an unfinished retry of this job.
    pub async fn name_retry(&self, job: &Job) -> Result<JobName, Error> {
        let earlier = job.name.as_str().rsplit_once(SUFFIX).filter(|_| job.retry_of.is_some());
        let earlier = earlier.filter(|(_, number)| number.bytes().all(|it| it.is_ascii_digit()));
        let first = earlier.map_or(job.name.as_str(), |(first, _)| first);
        let too_long =
            || Error::Input("the new job's name would be too long\nhelp: pass --name".to_owned());
        for number in std::iter::once(String::new()).chain((2u64..).map(|it| it.to_string())) {
            let name = format!("{first}{SUFFIX}{number}").parse().map_err(|_| too_long())?;
            let other = match self.claim(&name).await? {
                Claim::Free(_) => return Ok(name),
                Claim::Held(_, held) => held.record,
                Claim::Unsure(record, _) => record,
            };
            let is_ours = other.job.retry_of.as_ref().is_some_and(|(_, id)| *id == job.id);
            if is_ours && !self.look(&other).await?.is_complete() {
                return Ok(name);
            }
        }
        Err(too_long())
    }

    /// Of the tasks of a complete job that did not succeed.
    pub async fn draft_retry(&self, seen: &Overview, name: JobName) -> Result<Draft, Error> {
        let (mut rows, mut unsuccessful) =
            (pin!(seen.rows(&mut Unread::default())), Ranges::default());
        while let Some((_, rows)) = rows.try_next().await? {
            let rows = rows.iter().filter(|row| row.outcome != Outcome::Succeeded);
            rows.filter_map(|row| row.task_index.try_into().ok())
                .for_each(|it| unsuccessful.insert(it));
        }
        let is_wanted =
            |task: &Task| task.index.try_into().is_ok_and(|it| unsuccessful.contains(it));
        self.redraft(&seen.record, name, &seen.record.job.positions, is_wanted).await
    }

    /// Gives a draft the images that a job has pinned.
    pub async fn adopt_images(&self, draft: &mut Draft, record: &JobRecord) -> Result<(), Error> {
        let (region, job) = self.find_copy(record).await?;
        draft.source = Source::Images(region.client.bucket.catalogue(&job).await?);
        draft.origin = Some(region.site());
        Ok(())
    }

    /// A region that answers and has a job's blobs, and the job as that stores it.
    pub async fn find_copy(&self, record: &JobRecord) -> Result<(Region, Job), Error> {
        let key = keys::job(&record.job.name);
        let read = async |region: &Region| Ok(region.client.bucket.read::<JobRecord>(&key).await?);
        let copy = self.ask_all(read).await?.into_iter().find_map(|(region, found)| {
            let found = found.filter(|it| it.job.id == record.job.id && it.can_run_here())?;
            Some((region, found.job))
        });
        copy.ok_or_else(|| {
            let name = &record.job.name;
            Error::Unable(format!(
                "no region that answers has the tasks of {name}\n\
                 help: submit its file again, such as with `--name {name}-2`"
            ))
        })
    }

    /// The tasks keep their ids and rows, and the job its terms, bounds, inputs and pinned images.
    /// A named template is taken as it is now, so that a mended one counts.
    pub(crate) async fn redraft(
        &self,
        record: &JobRecord,
        name: JobName,
        among: &Ranges,
        is_wanted: impl Fn(&Task) -> bool,
    ) -> Result<Draft, Error> {
        let (region, job) = &self.find_copy(record).await?;
        let bucket = &region.client.bucket;
        let mut drafter = Drafter::new(name)?;
        for group in &job.tasks.groups {
            let positions = among & &group.positions.clone().into();
            let mut chunks = bucket.tasks(job, &positions).await?;
            while let Some(tasks) = chunks.try_next().await? {
                let mut tasks = tasks.into_values().filter(&is_wanted);
                tasks.try_for_each(|task| drafter.push(task, group.resources))?;
            }
        }
        let source = match &job.templates {
            Templates::Named { name, .. } => Source::Template(name.clone()),
            Templates::Images(_) => Source::Images(bucket.catalogue(job).await?),
        };
        let mut draft = drafter.finish(source, job.terms.clone())?;
        let images: BTreeSet<_> = draft.images().into_iter().map(str::to_owned).collect();
        if let Source::Images(catalogue) = &mut draft.source {
            draft.arch = Some(job.arch);
            catalogue.images.retain(|image, _| images.contains(image));
        }
        let inputs = job.inputs.clone();
        draft.inputs =
            inputs.map(|it| DraftInputs { part: it.part.id, places: it.places, file: None });
        draft.retry_of = Some((job.name.clone(), job.id));
        (draft.bounds, draft.origin) = (record.bounds.clone(), Some(region.site()));
        Ok(draft)
    }
}
