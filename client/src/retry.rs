//! Drafts a new job of the tasks that did not succeed in another.

use std::collections::BTreeSet;
use std::pin::pin;

use bucket_layout::job::{Job, Outcome, ResultIndex, Templates};
use bucket_layout::{JobName, Ranges};
use futures::TryStreamExt;

use crate::draft::{DraftInputs, Drafter};
use crate::{Client, Draft, Error, Source};

impl Client {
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
            catalogue.images.retain(|image, _| images.contains(image));
        }
        let inputs = job.inputs.clone();
        draft.inputs =
            inputs.map(|it| DraftInputs { part: it.part.id, places: it.places, file: None });
        draft.retry_of = Some((job.name.clone(), job.id));
        Ok(draft)
    }
}
