//! How a job file turns one row into one task.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::{Cpus, MAX_TASK_BYTES, Mebibytes, Resources, Size, Task};

use super::columns::Columns;
use super::error::{InputError, Place, Problem, quote};
use super::list::Row;
use super::pattern::{Pattern, Piece};
use super::values;

const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);

/// The settings that may differ from task to task.
#[derive(Debug)]
pub(super) struct Recipe {
    pub(super) file: Place,
    pub(super) columns: Columns,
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
    /// The value, if it is the same in every task.
    constant: Option<T>,
}

impl<T> Field<T> {
    /// Text without placeholders is checked at once, so that its error names the job file.
    pub(super) fn new(
        text: &str,
        place: Place,
        parse: Parse<T>,
        columns: &mut Columns,
    ) -> Result<Self, InputError> {
        let here = |problem: Problem| problem.at(&place);
        let pattern = Pattern::parse(text, |name| columns.add(name, &place)).map_err(here)?;
        let constant = pattern.constant().map(|text| parse(text.to_owned()));
        Ok(Self { constant: constant.transpose().map_err(here)?, place, pattern, parse })
    }
}

impl Recipe {
    /// The first setting in which the tasks' processes would differ before they have read anything.
    pub(super) fn varying_start(&self) -> Option<&Place> {
        let words = self.entrypoint.iter().flatten().chain(&self.command);
        let others = [&self.image, &self.workdir, &self.user].into_iter().flatten();
        let mut fields = words.chain(others).chain(self.env.iter().map(|(_, value)| value));
        fields.find(|field| field.constant.is_none()).map(|field| &field.place)
    }

    pub(super) fn make(&self, index: u64, row: &Row) -> Result<(Task, Resources), InputError> {
        let place = &row.place;
        let mut filler = Filler { index, row, bytes: 0 };
        let size = Size {
            cpus: filler.optional(&self.cpus)?.unwrap_or(Size::default().cpus),
            memory: filler.optional(&self.memory)?.unwrap_or(Size::default().memory),
            disk: filler.optional(&self.disk)?,
        };
        let mut task = Task {
            index,
            id: filler.optional(&self.id)?.unwrap_or_else(|| index.to_string()),
            image: filler.optional(&self.image)?,
            entrypoint: self.entrypoint.as_ref().map(|words| filler.list(words)).transpose()?,
            command: filler.list(&self.command)?,
            workdir: filler.optional(&self.workdir)?,
            user: filler.optional(&self.user)?,
            env: BTreeMap::new(),
            stdin: filler.optional(&self.stdin)?.unwrap_or_default(),
            files: BTreeMap::new(),
            outputs: filler.list(&self.outputs)?,
            disk: size.writable(),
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
        let resources = size.resources();
        if task.text_bytes() > MAX_TASK_BYTES {
            return Err(too_large(place));
        }
        values::check_together(&task).map_err(|problem| problem.at(place))?;
        Ok((task, resources))
    }
}

struct Filler<'a> {
    index: u64,
    row: &'a Row,
    bytes: usize,
}

impl Filler<'_> {
    fn optional<T: Clone>(&mut self, field: &Option<Field<T>>) -> Result<Option<T>, InputError> {
        field.as_ref().map(|field| self.fill(field)).transpose()
    }

    fn list<T: Clone>(&mut self, fields: &[Field<T>]) -> Result<Vec<T>, InputError> {
        fields.iter().map(|field| self.fill(field)).collect()
    }

    fn fill<T: Clone>(&mut self, field: &Field<T>) -> Result<T, InputError> {
        if let Some(value) = &field.constant {
            return Ok(value.clone());
        }
        let Row { place, values } = self.row;
        let pieces = field.pattern.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Placeholder(slot) => &values[*slot],
        });
        // The exact limit is applied later. This stops a large column, repeated, filling memory.
        let length = pieces.clone().map(str::len).sum();
        self.bytes += length;
        if self.bytes > 2 * MAX_TASK_BYTES {
            return Err(too_large(place));
        }
        let mut text = String::with_capacity(length);
        text.extend(pieces);
        (field.parse)(text).map_err(|Problem { cause, help }| match place.number {
            Some(_) => place.error(format!("{cause} (for {})", field.place), help),
            None => field.place.error(format!("{cause} (in task {})", self.index), help),
        })
    }
}

fn too_large(place: &Place) -> InputError {
    place.error(
        format!("the task's text is over the limit of {} MiB", MAX_TASK_BYTES >> 20),
        "pass large data in `inputs`",
    )
}
