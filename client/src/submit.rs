//! Submits a job, so that it either exists whole or not at all.
//!
//! The record is staged first, which protects the blobs from collection. Then the task list is
//! uploaded, the record is committed, and the cell is told. Users see only committed records.

use std::collections::BTreeSet;
use std::sync::Arc;

use bucket_layout::job::{Inputs, Job, JobRecord, Stage, Templates};
use bucket_layout::request::Request;
use bucket_layout::store::When;
use bucket_layout::template::Template;
use bucket_layout::{Arch, Blob, CellName, Record, Versioned, keys};
use tokio::time::sleep;

use crate::{Client, Draft, Error, MAX_TRIES, Source, unless_conflict};

/// A job that is in the bucket.
#[derive(Debug, Clone)]
pub struct Submission {
    /// Its record.
    pub record: JobRecord,
    /// False if the same job was there already.
    pub is_new: bool,
}

impl Client {
    /// Does every check of [`Self::submit`], writes nothing, and returns the same job if it exists.
    pub async fn rehearse(&self, draft: &Draft) -> Result<Option<JobRecord>, Error> {
        Ok(self.look_up(draft).await?.1.map(|it| it.record).filter(JobRecord::is_submitted))
    }

    /// Submits a job to a cell. Doing it again finishes whatever an interrupted try left undone.
    pub async fn submit(&self, draft: &Draft, cell: &CellName) -> Result<Submission, Error> {
        for tries in 1..=MAX_TRIES {
            if let Some(submission) = self.commit(draft, cell).await? {
                self.tell_cell(&submission.record).await?;
                return Ok(submission);
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("job {}", draft.name)))
    }

    /// Asks a job's cell for what its record says, unless the job has finished.
    pub async fn tell_cell(&self, record: &JobRecord) -> Result<(), Error> {
        let job = Arc::new(record.job.clone());
        if !self.bucket.has(&keys::finished_job(&job.cell, job.id)).await? {
            let request = match record.stage {
                Stage::Cancelled => Request::Cancel(job),
                _ if record.pause != Default::default() => Request::Pause(job, record.pause),
                _ => Request::Submit(job),
            };
            self.post(&record.job.cell, &request).await?;
        }
        Ok(())
    }

    /// Puts a request into a cell's inbox.
    pub async fn post(&self, cell: &CellName, request: &Request) -> Result<(), Error> {
        self.bucket
            .write(&keys::request(cell, self.surroundings.id()), request, When::Always)
            .await?;
        Ok(())
    }

    /// The inputs of a draft, which are uploaded unless the bucket has them.
    pub async fn store_inputs(&self, draft: &Draft) -> Result<Option<Inputs>, Error> {
        let Some(inputs) = &draft.inputs else { return Ok(None) };
        let gone =
            || Error::Input("the job's inputs have gone\nhelp: submit its file anew".to_owned());
        let part =
            self.store_part(inputs.part, async || inputs.file.as_ref().ok_or_else(gone)).await?;
        Ok(Some(Inputs { part, places: inputs.places.clone() }))
    }

    /// The current build of a draft's template, if it names one.
    pub async fn template_of(&self, draft: &Draft) -> Result<Option<Arc<Template>>, Error> {
        let Source::Template(name) = &draft.source else { return Ok(None) };
        let template = self.template(name, &draft.source_location).await?.template;
        draft.check_arch(name, template.arch)?;
        draft.check_command(None, &template.defaults).map(|()| Some(template))
    }

    /// The draft's template, and whatever has its name, unless that is in the way.
    async fn look_up(
        &self,
        draft: &Draft,
    ) -> Result<(Option<Arc<Template>>, Option<Versioned<JobRecord>>), Error> {
        let (template, name) = (self.template_of(draft).await?, &draft.name);
        let existing = self.bucket.read_versioned::<JobRecord>(&keys::job(name)).await?;
        match existing.as_ref().map(|it| &it.record) {
            Some(record) if record.is_submitted() => {
                draft.check_against(template.as_ref().map(|it| it.digest()), &record.job)?
            }
            Some(record) if record.stage == Stage::Removing => {
                return Err(Error::Input(format!(
                    "job {name} is being removed\nhelp: if that was interrupted, run `holdfast remove {name}` again"
                )));
            }
            _ => {}
        }
        Ok((template, existing))
    }

    /// One try. None if it lost a race.
    async fn commit(&self, draft: &Draft, cell: &CellName) -> Result<Option<Submission>, Error> {
        let (template, existing) = self.look_up(draft).await?;
        if let Some(Versioned { record, .. }) =
            existing.clone().filter(|it| it.record.is_submitted())
        {
            // A bucket that was restored from a backup may have the record and not the list.
            let list = keys::task_list(&record.job);
            if record.job.tasks.blob == draft.tasks.blob && !self.bucket.has(&list).await? {
                self.bucket.put_file(&list, draft.file.path()).await?;
            }
            return Ok(Some(Submission { record, is_new: false }));
        }
        let (templates, catalogue) = match (&draft.source, template.clone()) {
            (Source::Template(name), Some(template)) => {
                (Templates::Named { name: name.clone(), template }, None)
            }
            (Source::Images(catalogue), _)
                if draft.images().into_iter().all(|image| catalogue.images.contains_key(image)) =>
            {
                let bytes = catalogue.encode();
                (Templates::Images(Blob::of(&bytes)), Some((catalogue, bytes)))
            }
            // It was there when its images would have been imported, and has been removed since.
            _ => return Err(Error::Contended(format!("job {}", draft.name))),
        };
        let inputs = self.store_inputs(draft).await?;
        let all = template.iter().chain(catalogue.iter().flat_map(|(it, _)| it.images.values()));
        let arch = all.clone().next().map_or(Arch::HOST, |template| template.arch);
        let cache_bytes = all.map(|template| cache_bytes(template, inputs.as_ref())).max();
        let job = Job {
            id: self.surroundings.id(),
            name: draft.name.clone(),
            cell: cell.clone(),
            templates,
            arch,
            tasks: draft.tasks.clone(),
            positions: draft.tasks.positions(),
            inputs,
            cache_bytes: cache_bytes.unwrap_or_default(),
            terms: draft.terms.clone(),
            retry_of: draft.retry_of.clone(),
            submitted_at: self.surroundings.now(),
        };
        let Some(Versioned { record, version }) = self.stage(job, existing).await? else {
            return Ok(None);
        };

        let job = record.job;
        self.bucket.put_file(&keys::task_list(&job), draft.file.path()).await?;
        if let (Templates::Images(blob), Some((catalogue, bytes))) = (&job.templates, catalogue) {
            self.bucket.put(&keys::job_blob(&job, blob.digest), bytes, When::Always).await?;
            self.hold(catalogue.parts()).await?;
        }
        self.hold(job.inputs.iter().map(|inputs| &inputs.part)).await?;
        // A build that was replaced before the record was staged may have been collected.
        if self.template_of(draft).await? != template {
            return Ok(None);
        }
        sleep(self.bucket.pace().rewrite).await;
        let record = JobRecord::new(job, Stage::Submitted, self.surroundings.id());
        let committed =
            self.bucket.write(&keys::job(&draft.name), &record, When::Unchanged(version)).await;
        Ok(unless_conflict(committed)?.map(|_| Submission { record, is_new: true }))
    }

    async fn stage(
        &self,
        job: Job,
        existing: Option<Versioned<JobRecord>>,
    ) -> Result<Option<Versioned<JobRecord>>, Error> {
        let is_twin = |other: &Job| {
            *other == Job { id: other.id, submitted_at: other.submitted_at, ..job.clone() }
        };
        match existing {
            // Two submitters of one job help each other, rather than take turns starting over.
            Some(staged)
                if staged.record.stage == Stage::Staging && is_twin(&staged.record.job) =>
            {
                Ok(Some(staged))
            }
            other => {
                let when = other.map_or(When::Absent, |other| When::Unchanged(other.version));
                let record = JobRecord::new(job, Stage::Staging, self.surroundings.id());
                let written = self.bucket.write(&keys::job(&record.job.name), &record, when).await;
                Ok(unless_conflict(written)?.map(|version| Versioned { record, version }))
            }
        }
    }
}

fn cache_bytes(template: &Template, inputs: Option<&Inputs>) -> u64 {
    let parts = template.parts().chain(inputs.map(|inputs| &inputs.part));
    parts.map(|part| part.blob).collect::<BTreeSet<_>>().iter().map(|blob| blob.bytes).sum()
}
