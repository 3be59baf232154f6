//! How a job file turns one row into one task.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::{Cpus, MAX_TASK_BYTES, Mebibytes, Resources, Task};

use super::error::{InputError, Place, Problem, quote, suggest};
use super::pattern::{LITERAL_BRACES, Pattern, Piece};
use super::rows::Row;
use super::values;

/// The placeholder for a task's position, unless the list has a column of this name.
pub(super) const INDEX: &str = "index";

const DEFAULT_RESOURCES: Resources = Resources { cpus: Cpus(1), memory: Mebibytes(1024) };
const DEFAULT_DISK: Mebibytes = Mebibytes(10 << 10);
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);

/// The settings that may differ from task to task.
#[derive(Debug)]
pub(super) struct Recipe {
    pub(super) file: Place,
    pub(super) id: Option<Field<String>>,
    pub(super) image: Option<Field<String>>,
    pub(super) entrypoint: Option<Vec<Field<String>>>,
    pub(super) command: Vec<Field<String>>,
    pub(super) workdir: Option<Field<String>>,
    pub(super) user: Option<Field<String>>,
    pub(super) stdin: Option<Field<String>>,
    pub(super) env: Vec<(String, Field<String>)>,
    /// Path and content.
    pub(super) files: Vec<(Field<String>, Field<String>)>,
    pub(super) outputs: Vec<Field<String>>,
    pub(super) cpus: Option<Field<Cpus>>,
    pub(super) memory: Option<Field<Mebibytes>>,
    pub(super) disk: Option<Field<Mebibytes>>,
    pub(super) timeout: Option<Field<Duration>>,
}

/// Checks a setting's final text, and gives its value.
pub(super) type Parse<T> = fn(String) -> Result<T, Problem>;

/// One value in the job file.
#[derive(Debug)]
pub(super) struct Field<T> {
    pub(super) place: Place,
    pattern: Pattern,
    parse: Parse<T>,
}

impl<T> Field<T> {
    /// Text without placeholders is checked at once, so that its error names the job file.
    pub(super) fn new(text: &str, place: Place, parse: Parse<T>) -> Result<Self, InputError> {
        let pattern = Pattern::parse(text).map_err(|problem| problem.at(&place))?;
        if let Some(text) = pattern.constant() {
            parse(text.to_owned()).map_err(|problem| problem.at(&place))?;
        }
        Ok(Self { place, pattern, parse })
    }
}

/// What one task's placeholders stand for.
pub(super) struct Scope<'a> {
    pub(super) index: u64,
    /// `None` in a job with a `count`.
    pub(super) row: Option<&'a Row<'a>>,
    /// Whether the list's first row has a column named `index`.
    pub(super) index_is_a_column: bool,
}

impl Recipe {
    pub(super) fn make(&self, scope: &Scope<'_>) -> Result<(Task, Resources), InputError> {
        let place = scope.row.map_or(&self.file, |row| &row.place);
        let mut filler = Filler { scope, place, bytes: 0 };
        let mut task = Task {
            index: scope.index,
            id: filler.optional(&self.id)?.unwrap_or_else(|| scope.index.to_string()),
            image: filler.optional(&self.image)?,
            entrypoint: self.entrypoint.as_ref().map(|words| filler.list(words)).transpose()?,
            command: filler.list(&self.command)?,
            workdir: filler.optional(&self.workdir)?,
            user: filler.optional(&self.user)?,
            env: BTreeMap::new(),
            stdin: filler.optional(&self.stdin)?.unwrap_or_default(),
            files: BTreeMap::new(),
            outputs: filler.list(&self.outputs)?,
            disk: filler.optional(&self.disk)?.unwrap_or(DEFAULT_DISK),
            timeout: filler.optional(&self.timeout)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        for (name, value) in &self.env {
            task.env.insert(name.clone(), filler.fill(value)?);
        }
        for (path, content) in &self.files {
            let path = filler.fill(path)?;
            if task.files.contains_key(&path) {
                let cause = format!("`files` names {} twice", quote(&path));
                return Err(place.error(cause, "give each file its own path"));
            }
            task.files.insert(path, filler.fill(content)?);
        }
        let resources = Resources {
            cpus: filler.optional(&self.cpus)?.unwrap_or(DEFAULT_RESOURCES.cpus),
            memory: filler.optional(&self.memory)?.unwrap_or(DEFAULT_RESOURCES.memory),
        };
        if task.text_bytes() > MAX_TASK_BYTES {
            return Err(too_large(place));
        }
        values::check_together(&task).map_err(|problem| problem.at(place))?;
        Ok((task, resources))
    }
}

struct Filler<'a> {
    scope: &'a Scope<'a>,
    /// The row, or else the job file.
    place: &'a Place,
    bytes: usize,
}

impl Filler<'_> {
    fn optional<T>(&mut self, field: &Option<Field<T>>) -> Result<Option<T>, InputError> {
        field.as_ref().map(|field| self.fill(field)).transpose()
    }

    fn list<T>(&mut self, fields: &[Field<T>]) -> Result<Vec<T>, InputError> {
        fields.iter().map(|field| self.fill(field)).collect()
    }

    fn fill<T>(&mut self, field: &Field<T>) -> Result<T, InputError> {
        let mut text = String::new();
        for piece in &field.pattern.0 {
            let piece = match piece {
                Piece::Text(text) => text.into(),
                Piece::Placeholder(name) => self.scope.value(name, &field.place)?,
            };
            // The exact limit is applied later. This stops a large column, repeated, filling memory.
            self.bytes += piece.len();
            if self.bytes > 2 * MAX_TASK_BYTES {
                return Err(too_large(self.place));
            }
            text.push_str(&piece);
        }
        (field.parse)(text).map_err(|Problem { cause, help }| match self.scope.row {
            Some(row) => row.place.error(format!("{cause} (for {})", field.place), help),
            None => field.place.error(format!("{cause} (in task {})", self.scope.index), help),
        })
    }
}

impl<'a> Scope<'a> {
    fn value(&self, name: &str, used_at: &Place) -> Result<Cow<'a, str>, InputError> {
        if name == INDEX && !self.index_is_a_column {
            return match self.row.filter(|row| row.has(INDEX)) {
                None => Ok(self.index.to_string().into()),
                Some(row) => Err(row.place.error(
                    "this row has a column `index` and the first has none, so `{{index}}` is ambiguous",
                    "give every row that column, or none",
                )),
            };
        }
        let Some(row) = self.row else {
            return Err(used_at.error(
                format!("no column {}: a job with `count` has only `{{{{index}}}}`", quote(name)),
                format!("name a task list with `tasks`. {LITERAL_BRACES}"),
            ));
        };
        row.text(name)?.ok_or_else(|| self.missing_column(row, name, used_at))
    }

    /// In the first row the job file is the likelier culprit. After that, the row is.
    fn missing_column(&self, row: &Row<'_>, name: &str, used_at: &Place) -> InputError {
        let (column, mut help) = (quote(name), suggest(name, "columns", &row.names()));
        if self.index > 0 {
            return row.place.error(format!("no column {column}, which {used_at} uses"), help);
        }
        if super::closest(name, row.names()).is_none() {
            help = format!("{help} {LITERAL_BRACES}");
        }
        used_at.error(format!("no column {column} in {}", row.place.file.display()), help)
    }
}

fn too_large(place: &Place) -> InputError {
    place.error(
        format!("the task's text is over the limit of {} MiB", MAX_TASK_BYTES >> 20),
        "pass large data in `inputs`",
    )
}
