//! The stream of a job's tasks, and the checks that concern the list as a whole.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bucket_layout::{MAX_TASKS, Resources, Task};

use super::columns::Column;
use super::error::{InputError, Place, closest, quote};
use super::list::{self, Reader, Row};
use super::pattern::LITERAL_BRACES;
use super::recipe::Recipe;

/// Among [`MAX_TASKS`] ids, two share a hash of this size in one job of 10^15.
const ID_HASH_BYTES: usize = 12;

/// Where a job's rows come from.
#[derive(Debug, Clone)]
pub(super) enum Source {
    Count(u64),
    /// `named_at` is the line of `tasks`, unless the command line gave the path.
    List {
        path: PathBuf,
        named_at: Option<Place>,
    },
}

pub(super) struct Tasks {
    recipe: Arc<Recipe>,
    rows: Rows,
    row: Row,
    index: u64,
    slot_of_index: Option<usize>,
    /// Where each id was first seen: its line or row, or in a job with a `count`, its task.
    seen: HashMap<[u8; ID_HASH_BYTES], u32>,
    only: Option<Only>,
}

/// The search for the one task that is wanted.
struct Only {
    id: String,
    is_found: bool,
    nearest: Option<String>,
}

impl Only {
    fn wants(&mut self, id: &str) -> bool {
        self.is_found |= id == self.id;
        if !self.is_found {
            let candidates = self.nearest.as_deref().into_iter().chain([id]);
            self.nearest = closest(&self.id, candidates).map(str::to_owned);
        }
        id == self.id
    }

    fn missing(&self, job: &Place) -> InputError {
        let help = match &self.nearest {
            Some(nearest) => format!("did you mean {}?", quote(nearest)),
            None => "give a task's `id`, or in a job without that key, its position from 0".into(),
        };
        job.error(format!("no task has the id {}", quote(&self.id)), help)
    }
}

enum Rows {
    Count(u64),
    List(Box<dyn Reader>, Place),
    Ended,
}

impl Rows {
    fn open(source: &Source, recipe: &Recipe) -> Result<Self, InputError> {
        match source {
            Source::Count(count) => match recipe.columns.required().next() {
                None | Some(Column { used_at: None, .. }) => Ok(Self::Count(*count)),
                Some(Column { name, used_at: Some(used_at), .. }) => Err(used_at.error(
                    format!(
                        "no column {}: a job with `count` has only `{{{{index}}}}`",
                        quote(name)
                    ),
                    format!("name a task list with `tasks`. {LITERAL_BRACES}"),
                )),
            },
            Source::List { path, named_at: Some(at) } if matches!(path.try_exists(), Ok(false)) => {
                let help = format!("correct {at}; `tasks` is relative to that file");
                Err(Place::file(path).error("no such file", help))
            }
            Source::List { path, .. } => {
                Ok(Self::List(list::open(path, &recipe.columns)?, list::place(path)))
            }
        }
    }

    /// Says whether there is a row with this index.
    fn read(&mut self, index: u64, row: &mut Row) -> Result<bool, InputError> {
        match self {
            Self::Count(count) => Ok(index < *count),
            Self::Ended => Ok(false),
            Self::List(reader, file) => match (reader.read(row)?, index) {
                (false, 0) => Err(list::no_tasks(file)),
                (true, MAX_TASKS) => Err(list::too_many_tasks(file)),
                (is_there, _) => Ok(is_there),
            },
        }
    }
}

impl Tasks {
    pub(super) fn open(
        source: &Source,
        recipe: Arc<Recipe>,
        only: Option<String>,
    ) -> Result<Self, InputError> {
        let values = vec![String::new(); recipe.columns.all().len()];
        Ok(Self {
            rows: Rows::open(source, &recipe)?,
            row: Row { place: recipe.file.clone(), values },
            index: 0,
            slot_of_index: recipe.columns.slot_of_index(),
            seen: HashMap::new(),
            only: only.map(|id| Only { id, is_found: false, nearest: None }),
            recipe,
        })
    }

    fn next_wanted(&mut self) -> Result<Option<(Task, Resources)>, InputError> {
        while let Some((task, resources)) = self.next_task()? {
            if self.only.as_mut().is_none_or(|only| only.wants(&task.id)) {
                return Ok(Some((task, resources)));
            }
        }
        match &self.only {
            Some(only) if !only.is_found => Err(only.missing(&self.recipe.file)),
            _ => Ok(None),
        }
    }

    fn next_task(&mut self) -> Result<Option<(Task, Resources)>, InputError> {
        if let Some(slot) = self.slot_of_index {
            self.row.values[slot] = self.index.to_string();
        }
        if !self.rows.read(self.index, &mut self.row)? {
            return Ok(None);
        }
        let (task, resources) = self.recipe.make(self.index, &self.row)?;
        self.check_unique(&task.id)?;
        self.index += 1;
        Ok(Some((task, resources)))
    }

    fn check_unique(&mut self, id: &str) -> Result<(), InputError> {
        let Some(setting) = self.recipe.id.as_ref().map(|field| &field.place) else {
            return Ok(());
        };
        let mut hash = [0; ID_HASH_BYTES];
        hash.copy_from_slice(&blake3::hash(id.as_bytes()).as_bytes()[..ID_HASH_BYTES]);
        let row = &self.row.place;
        let here = row.number.unwrap_or(self.index as u32);
        let Some(first) = self.seen.insert(hash, here) else { return Ok(()) };
        let id = quote(id);
        Err(match row.number {
            Some(_) => row.error(
                format!("the id {id} is already used on {} {first}", row.unit),
                format!("remove one of the rows, or make `id` unique in {setting}"),
            ),
            None => setting.error(
                format!("tasks {first} and {here} both get the id {id}"),
                "put `{{index}}` into `id`, or leave `id` out",
            ),
        })
    }
}

impl Iterator for Tasks {
    type Item = Result<(Task, Resources), InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_wanted().transpose();
        if !matches!(next, Some(Ok(_))) {
            (self.rows, self.only) = (Rows::Ended, None);
        }
        next
    }
}
