//! A job whose every task has been read and checked. The bucket knows nothing of it yet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bucket_layout::job::{Job, Templates};
use bucket_layout::part::Part;
use bucket_layout::task_list::{ChunkIndex, Section, TaskList, WriteError, Writer};
use bucket_layout::template::{Catalogue, Defaults, MAX_IMAGES};
use bucket_layout::{
    Arch, Blob, Bounds, Digest, JobId, JobName, Mebibytes, Record, Resources, Site, Task,
    TemplateName, Terms,
};
use tempfile::{NamedTempFile, TempPath};

use crate::Error;
use crate::job_file::JobFile;

/// A job that is ready to be submitted, once its images are imported.
#[derive(Debug)]
pub struct Draft {
    /// Its name.
    pub name: JobName,
    /// What its tasks boot.
    pub source: Source,
    /// Where that was written, for errors.
    pub source_location: String,
    /// The architecture that was asked for, if one was.
    pub arch: Option<Arch>,
    /// Its tasks.
    pub tasks: TaskList,
    /// What holds for all of them.
    pub terms: Terms,
    /// Where it may run.
    pub bounds: Bounds,
    needs: Needs,
    /// The bucket that has its images and inputs, if they are stored before its home is chosen.
    pub(crate) origin: Option<Site>,
    pub(crate) inputs: Option<DraftInputs>,
    pub(crate) retry_of: Option<(JobName, JobId)>,
    pub(crate) file: NamedTempFile,
}

/// Each image that tasks name, or None for the template, with one such task that has no command.
type Needs = BTreeMap<Option<String>, Option<String>>;

/// What a draft's tasks boot.
#[derive(Debug, Clone)]
pub enum Source {
    /// The current build of this template.
    Template(TemplateName),
    /// Their own images, as far as those are imported.
    Images(Catalogue),
}

#[derive(Debug)]
pub(crate) struct DraftInputs {
    pub(crate) part: Digest,
    pub(crate) places: Vec<String>,
    /// None for those of an earlier job.
    pub(crate) file: Option<TempPath>,
}

impl Draft {
    /// Reads a job file's tasks. Its inputs, if it has any, are packed in the folder that `scratch` gives.
    pub fn read<P: AsRef<Path>, E: From<Error>>(
        file: &JobFile,
        scratch: impl FnOnce() -> Result<P, E>,
    ) -> Result<Self, E> {
        let source = file.template().cloned();
        let source = source.map_or(Source::Images(Catalogue::default()), Source::Template);
        let mut disk = Mebibytes(u32::MAX);
        let tasks = file
            .tasks()
            .map_err(Error::from)?
            .map(|task| Ok(task.inspect(|(task, _)| disk = disk.min(task.disk))?));
        let mut draft = Self::new(file.name().clone(), source, file.terms().clone(), tasks)?;
        draft.source_location = file.template_location();
        draft.arch = file.arch();
        draft.bounds = file.bounds().clone();
        if !file.inputs().is_empty() {
            draft.inputs = Some(pack_inputs(file, disk, scratch()?.as_ref())?);
        }
        Ok(draft)
    }

    /// Takes tasks from anywhere.
    pub fn new(
        name: JobName,
        source: Source,
        terms: Terms,
        tasks: impl IntoIterator<Item = Result<(Task, Resources), Error>>,
    ) -> Result<Self, Error> {
        let mut drafter = Drafter::new(name)?;
        for task in tasks {
            let (task, resources) = task?;
            drafter.push(task, resources)?;
        }
        drafter.finish(source, terms)
    }

    /// Its first task.
    pub fn first_task(&self) -> Result<(Task, Resources), Error> {
        let read = |section: Section| {
            let mut bytes = vec![0; section.bytes as usize];
            self.file.as_file().read_exact_at(&mut bytes, section.offset).map(|()| bytes)
        };
        let index = ChunkIndex::decode(&read(self.tasks.index)?).map_err(io::Error::other)?;
        let empty = || io::Error::other("the task list is empty");
        let (chunk, group) = index.holding(0).zip(self.tasks.groups.first()).ok_or_else(empty)?;
        let mut tasks = chunk.decode(&read(chunk.section)?).map_err(io::Error::other)?;
        Ok((tasks.remove(&0).ok_or_else(empty)?, group.resources))
    }

    /// The images that its tasks name.
    pub fn images(&self) -> BTreeSet<&str> {
        self.needs.keys().flatten().map(String::as_str).collect()
    }

    /// The architecture for which those images are imported.
    pub fn image_arch(&self) -> Arch {
        self.arch.unwrap_or(Arch::HOST)
    }

    /// Refuses a template that is not for the architecture that was asked for.
    pub(crate) fn check_arch(&self, name: &TemplateName, built_for: Arch) -> Result<(), Error> {
        let Some(arch) = self.arch.filter(|&arch| arch != built_for) else { return Ok(()) };
        Err(Error::Input(format!(
            "{}: template {name} is for {built_for}, and `arch` is {arch}\n\
             help: remove `arch`, or name a template that was built with `--arch {arch}`",
            self.source_location
        )))
    }

    /// Refuses an image, or the template, that would leave some task with nothing to run.
    pub fn check_command(&self, image: Option<&str>, defaults: &Defaults) -> Result<(), Error> {
        let task = self.needs.get(&image.map(str::to_owned)).into_iter().flatten().next();
        let Some(task) = task.filter(|_| defaults.argv(&Task::default()).is_empty()) else {
            return Ok(());
        };
        Err(Error::Input(format!(
            "{}: task `{task}` has no command, and {} has no ENTRYPOINT or CMD\n\
             help: add one to the job file, such as `command = [\"make\", \"test\"]`",
            self.source_location,
            image.unwrap_or("its template")
        )))
    }

    /// Refuses a name that is taken by different work. Images count by name: the job that is there
    /// has pinned them.
    pub(crate) fn check_against(
        &self,
        template: Option<Digest>,
        existing: &Job,
    ) -> Result<(), Error> {
        let inputs = self.inputs.as_ref().map(|it| (it.part, &it.places));
        let differs = match &existing.templates {
            _ if existing.tasks.content != self.tasks.content => "other tasks".to_owned(),
            Templates::Named { name, template: theirs } if Some(theirs.digest()) != template => {
                format!("another build of template {name}")
            }
            Templates::Images(_) if existing.arch != self.image_arch() => {
                format!("images for {}", existing.arch)
            }
            _ if existing.inputs.as_ref().map(|it| (it.part.id, &it.places)) != inputs => {
                "other inputs".to_owned()
            }
            _ if existing.retry_of != self.retry_of => "another origin".to_owned(),
            _ if existing.terms != self.terms => "other settings".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::name_taken(existing, &differs))
    }
}

/// Takes in a draft's tasks one by one, in bounded memory.
pub(crate) struct Drafter {
    name: JobName,
    file: NamedTempFile,
    writer: Writer<BufWriter<File>>,
    needs: Needs,
}

impl Drafter {
    pub(crate) fn new(name: JobName) -> Result<Self, Error> {
        let file = NamedTempFile::with_prefix("holdfast-tasks-")?;
        Ok(Self {
            name,
            writer: Writer::new(BufWriter::new(file.reopen()?)),
            file,
            needs: Needs::new(),
        })
    }

    pub(crate) fn push(&mut self, task: Task, resources: Resources) -> Result<(), Error> {
        let commandless = self.needs.entry(task.image.clone()).or_default();
        if commandless.is_none() && task.command.is_empty() && task.entrypoint.is_none() {
            *commandless = Some(task.id.clone());
        }
        if self.needs.len() > MAX_IMAGES {
            return Err(Error::Input(format!(
                "job {} names more than {MAX_IMAGES} images\nhelp: split it into several jobs",
                self.name
            )));
        }
        self.writer.push(task, resources).map_err(|error| explain(&self.name, error))
    }

    pub(crate) fn finish(self, source: Source, terms: Terms) -> Result<Draft, Error> {
        let Self { name, file, writer, needs } = self;
        let tasks = writer.finish().map_err(|error| explain(&name, error))?;
        let (source_location, inputs, retry_of) = (format!("job {name}"), None, None);
        Ok(Draft {
            name,
            source,
            source_location,
            arch: None,
            tasks,
            terms,
            bounds: Bounds::default(),
            needs,
            origin: None,
            inputs,
            retry_of,
            file,
        })
    }
}

fn explain(job: &JobName, error: WriteError) -> Error {
    match error {
        WriteError::Io(error) => Error::Scratch(error),
        WriteError::TooManySizes => Error::Input(format!("job {job}: {error}")),
    }
}

/// `disk` is the smallest of any task.
fn pack_inputs(job: &JobFile, disk: Mebibytes, scratch: &Path) -> Result<DraftInputs, Error> {
    let (places, paths): (_, Vec<_>) =
        job.inputs().iter().map(|input| (input.guest.clone(), input.local.clone())).unzip();
    let file = NamedTempFile::with_prefix_in("inputs-", scratch)?.into_temp_path();
    templates::pack_inputs(&paths, &file)?;
    let blob = Blob::of_file(&file)?;
    if blob.bytes > disk.bytes() {
        return Err(Error::Input(format!(
            "job {}: the inputs take {}, and are copied to a `disk` of {disk}\nhelp: raise `disk`",
            job.name(),
            Mebibytes::covering(blob.bytes)
        )));
    }
    Ok(DraftInputs { part: Part::id_of(blob), places, file: Some(file) })
}
