//! Drafts a new job of the tasks that did not succeed in another.

use std::collections::BTreeSet;
use std::pin::pin;

use bucket_layout::job::{Job, JobRecord, Outcome, ResultIndex, Stage, Templates};
use bucket_layout::{JobName, Ranges, keys};
use futures::TryStreamExt;

use crate::draft::{DraftInputs, Drafter};
use crate::{Client, Draft, Error, Follower, Source};

const SUFFIX: &str = "-retry";

impl Client {
    /// The first of `JOB-retry`, `JOB-retry2` and so on that is free, or is an unfinished retry of this job.
    pub async fn name_retry(&self, job: &Job) -> Result<JobName, Error> {
        let earlier = job.name.as_str().rsplit_once(SUFFIX).filter(|_| job.retry_of.is_some());
        let earlier = earlier.filter(|(_, number)| number.bytes().all(|it| it.is_ascii_digit()));
        let first = earlier.map_or(job.name.as_str(), |(first, _)| first);
        let too_long =
            || Error::Input("the new job's name would be too long\nhelp: pass --name".to_owned());
        for number in std::iter::once(String::new()).chain((2u64..).map(|it| it.to_string())) {
            let name = format!("{first}{SUFFIX}{number}").parse().map_err(|_| too_long())?;
            let record = self.bucket.read::<JobRecord>(&keys::job(&name)).await?;
            let Some(JobRecord { job: other, .. }) =
                record.filter(|it| !matches!(it.stage, Stage::Staging | Stage::Abandoned))
            else {
                return Ok(name);
            };
            let is_ours = other.retry_of.as_ref().is_some_and(|(_, id)| *id == job.id);
            if is_ours && !Follower::new(self, &other).look().await?.is_complete {
                return Ok(name);
            }
        }
        Err(too_long())
    }

    /// The tasks keep their ids and rows, and the job its terms, inputs and pinned images. A named
    /// template is taken as it is now, so that a mended one counts.
    pub async fn draft_retry(
        &self,
        job: &Job,
        results: &ResultIndex,
        name: JobName,
    ) -> Result<Draft, Error> {
        let (mut rows, mut unsuccessful) = (pin!(self.rows(job, results)), Ranges::default());
        while let Some(rows) = rows.try_next().await? {
            let rows = rows.iter().filter(|row| row.outcome != Outcome::Succeeded);
            rows.filter_map(|row| row.task_index.try_into().ok())
                .for_each(|it| unsuccessful.insert(it));
        }

        let mut drafter = Drafter::new(name)?;
        for group in &job.tasks.groups {
            let positions = group.positions.clone().into();
            let mut chunks = self.bucket.tasks(job, &positions).await?;
            while let Some(tasks) = chunks.try_next().await? {
                let is_wanted =
                    |index: u64| index.try_into().is_ok_and(|it| unsuccessful.contains(it));
                let mut tasks = tasks.into_values().filter(|task| is_wanted(task.index));
                tasks.try_for_each(|task| drafter.push(task, group.resources))?;
            }
        }
        let source = match &job.templates {
            Templates::Named { name, .. } => Source::Template(name.clone()),
            Templates::Images(_) => Source::Images(self.bucket.catalogue(job).await?),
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
        Ok(draft)
    }
}
