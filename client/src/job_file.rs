//! A job file and its task list, read into tasks. `docs/job-files.md` is the reference.

mod amounts;
mod columns;
mod document;
mod encoding;
pub(crate) mod error;
mod inputs;
mod list;
mod named_rows;
mod pattern;
mod recipe;
mod service;
mod settings;
mod tasks;
mod terms;
pub(crate) mod text_file;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bucket_layout::{Arch, Bounds, CellAddress, JobName, Resources, Task, TemplateName, Terms};

use self::error::Place;
pub use self::error::{InputError, closest};
pub use self::inputs::Input;
pub use self::named_rows::NamedRows;
use self::recipe::Recipe;
pub use self::service::ServiceFile;
use self::tasks::{Source, Tasks};

/// What the command line sets in place of the file.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// Replaces `name`.
    pub name: Option<JobName>,
    /// Replaces `tasks` or `count`. Relative to the current folder, not to the job file;
    /// `-` is standard input.
    pub tasks: Option<PathBuf>,
    /// Replaces `cell`.
    pub cell: Option<CellAddress>,
    /// Leaves only the task with this id. The others are still checked.
    pub only: Option<String>,
}

/// A job file in which everything that does not depend on a row has been checked.
#[derive(Debug, Clone)]
pub struct JobFile {
    name: JobName,
    template: Option<TemplateName>,
    template_place: Place,
    arch: Option<Arch>,
    folder: PathBuf,
    source: Source,
    recipe: Arc<Recipe>,
    terms: Terms,
    bounds: Bounds,
    inputs: Vec<Input>,
    only: Option<String>,
}

impl JobFile {
    /// Reads and checks a job file. Its task list is not opened yet.
    pub fn load(path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self, InputError> {
        settings::load(path.as_ref(), overrides)
    }

    /// The job's name.
    pub fn name(&self) -> &JobName {
        &self.name
    }

    /// The template that its tasks run in. Without one, each task has an image.
    pub fn template(&self) -> Option<&TemplateName> {
        self.template.as_ref()
    }

    /// Where the template or the image is named, such as `eval.toml, line 2`.
    pub fn template_location(&self) -> String {
        self.template_place.to_string()
    }

    /// The architecture that it asks for, if it does.
    pub fn arch(&self) -> Option<Arch> {
        self.arch
    }

    /// The folder that the file's paths are relative to.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What holds for all its tasks.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Where it may run.
    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// The local files and folders that every task gets, in the file's order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Streams the tasks in order, with blocking reads, and ends after the first error.
    ///
    /// The list is good only if it is read to its end without one: a duplicate id, a cut-off gzip
    /// and an empty list all show up as an item. Call it once: the list may be a pipe.
    pub fn tasks(
        &self,
    ) -> Result<
        impl Iterator<Item = Result<(Task, Resources), InputError>> + Send + use<>,
        InputError,
    > {
        Tasks::open(&self.source, self.recipe.clone(), self.only.clone())
    }
}
