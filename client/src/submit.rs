//! Submits a job, so that it either exists whole or not at all.
//!
//! The record is staged first, which protects the blobs from collection. Then the task list is
//! uploaded, the record is committed, and the cell is told. Users see only committed records.

use std::io::BufWriter;

use bucket_layout::job::{Job, JobRecord, Stage};
use bucket_layout::request::Request;
use bucket_layout::store::When;
use bucket_layout::task_list::{TaskList, WriteError, Writer};
use bucket_layout::template::Template;
use bucket_layout::{CellName, JobName, Resources, Task, TemplateName, Versioned, keys};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use crate::job_file::{InputError, JobFile};
use crate::{Client, Error, MAX_TRIES, unless_conflict};

/// A job whose every task has been read and checked. The bucket knows nothing of it yet.
#[derive(Debug)]
pub struct Draft {
    /// Its name.
    pub name: JobName,
    /// Its template's name.
    pub template: TemplateName,
    /// Where that was written, for errors.
    pub template_location: String,
    /// Its tasks.
    pub tasks: TaskList,
    file: NamedTempFile,
}

impl Draft {
    /// Reads a job file's tasks.
    pub fn read(file: &JobFile) -> Result<Self, Error> {
        let no_template = || Error::Input(format!("{}: no template", file.template_location()));
        let template = file.template().ok_or_else(no_template)?;
        let draft = Self::new(file.name().clone(), template.clone(), file.tasks()?)?;
        Ok(Self { template_location: file.template_location(), ..draft })
    }

    /// Takes tasks from anywhere.
    pub fn new(
        name: JobName,
        template: TemplateName,
        tasks: impl IntoIterator<Item = Result<(Task, Resources), InputError>>,
    ) -> Result<Self, Error> {
        let explain = |error| match error {
            WriteError::Io(error) => Error::Scratch(error),
            WriteError::TooManySizes => Error::Input(format!("job {name}: {error}")),
        };
        let file = NamedTempFile::with_prefix("holdfast-tasks-")?;
        let mut writer = Writer::new(BufWriter::new(file.as_file()));
        for task in tasks {
            let (task, resources) = task?;
            writer.push(task, resources).map_err(explain)?;
        }
        let tasks = writer.finish().map_err(explain)?;
        Ok(Self { template_location: format!("job {name}"), name, template, tasks, file })
    }

    /// Refuses a name that is taken by different work.
    fn check_against(&self, template: &Template, existing: &Job) -> Result<(), Error> {
        let differs = if existing.tasks.content != self.tasks.content {
            "other tasks".to_owned()
        } else if existing.template.digest() != template.digest() {
            format!("another build of template {}", existing.template.name)
        } else {
            return Ok(());
        };
        let (name, when) = (&self.name, existing.submitted_at);
        Err(Error::Input(format!(
            "a job named {name} was submitted at {when:.0}, with {differs}\n\
             help: give this one another name, such as with `--name {name}-2`"
        )))
    }
}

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
        let template = self.template(&draft.template, &draft.template_location).await?;
        let existing = self
            .bucket
            .read::<JobRecord>(&keys::job(&draft.name))
            .await?
            .filter(JobRecord::is_submitted);
        existing.as_ref().map_or(Ok(()), |record| draft.check_against(&template, &record.job))?;
        Ok(existing)
    }

    /// Submits a job to a cell. Doing it again finishes whatever an interrupted try left undone.
    pub async fn submit(&self, draft: &Draft, cell: &CellName) -> Result<Submission, Error> {
        for tries in 1..=MAX_TRIES {
            if let Some(submission) = self.commit(draft, cell).await? {
                self.tell_cell(&submission.record).await?;
                return Ok(submission);
            }
            self.pause(tries).await;
        }
        Err(Error::Contended(format!("job {}", draft.name)))
    }

    /// Asks a job's cell for what its record says, unless the job has finished.
    pub async fn tell_cell(&self, record: &JobRecord) -> Result<(), Error> {
        let job = &record.job;
        if !self.bucket.has(&keys::finished_job(&job.cell, job.id)).await? {
            let request =
                if record.stage == Stage::Cancelled { Request::Cancel } else { Request::Submit };
            self.post(&job.cell, &request(job.clone().into())).await?;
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

    /// One try. None if it lost a race.
    async fn commit(&self, draft: &Draft, cell: &CellName) -> Result<Option<Submission>, Error> {
        let template = self.template(&draft.template, &draft.template_location).await?;
        let key = keys::job(&draft.name);
        let existing = self.bucket.read_versioned::<JobRecord>(&key).await?;
        let job = Job {
            id: self.surroundings.id(),
            name: draft.name.clone(),
            cell: cell.clone(),
            submitted_at: self.surroundings.now(),
            template,
            tasks: draft.tasks.clone(),
        };
        let is_twin = |other: &Job| {
            (&other.cell, &other.template, &other.tasks) == (cell, &job.template, &job.tasks)
        };
        let staged = match existing {
            Some(Versioned { record, .. }) if record.is_submitted() => {
                draft.check_against(&job.template, &record.job)?;
                // A bucket that was restored from a backup may have the record and not the list.
                let list = keys::task_list(&record.job);
                if record.job.tasks.blob == draft.tasks.blob && !self.bucket.has(&list).await? {
                    self.bucket.put_file(&list, draft.file.path()).await?;
                }
                return Ok(Some(Submission { record, is_new: false }));
            }
            // Two submitters of one job help each other, rather than take turns starting over.
            Some(staged)
                if staged.record.stage == Stage::Staging && is_twin(&staged.record.job) =>
            {
                staged
            }
            other => {
                let when = other.map_or(When::Absent, |other| When::Unchanged(other.version));
                let record =
                    JobRecord { job, stage: Stage::Staging, write: self.surroundings.id() };
                let Some(version) = unless_conflict(self.bucket.write(&key, &record, when).await)?
                else {
                    return Ok(None);
                };
                Versioned { record, version }
            }
        };

        let job = staged.record.job;
        self.bucket.put_file(&keys::task_list(&job), draft.file.path()).await?;
        // A build that was replaced before the record was staged may have been collected.
        if self.template(&draft.template, &draft.template_location).await?.build
            != job.template.build
        {
            return Ok(None);
        }
        sleep(self.bucket.pace().rewrite).await;
        let record = JobRecord { job, stage: Stage::Submitted, write: self.surroundings.id() };
        let committed = unless_conflict(
            self.bucket.write(&key, &record, When::Unchanged(staged.version)).await,
        )?;
        Ok(committed.map(|_| Submission { record, is_new: true }))
    }
}
