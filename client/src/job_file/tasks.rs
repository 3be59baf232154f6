//! The stream of a job's tasks, and the checks that concern the list as a whole.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bucket_layout::{MAX_TASKS, Resources, Task};

use super::error::{InputError, Place, closest, quote};
use super::recipe::{INDEX, Recipe, Scope};
use super::rows::Rows;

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
    input: Input,
    index: u64,
    index_is_a_column: bool,
    /// Where each id was first seen: its line, or in a job with a `count`, its task.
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

enum Input {
    Count(u64),
    List(Rows),
    Ended,
}

impl Tasks {
    pub(super) fn open(
        source: &Source,
        recipe: Arc<Recipe>,
        only: Option<String>,
    ) -> Result<Self, InputError> {
        let input = match source {
            Source::Count(count) => Input::Count(*count),
            Source::List { path, named_at } => {
                Input::List(Rows::open(path).map_err(|mut problem| {
                    if let Some(named_at) = named_at.as_ref().filter(|_| !path.exists()) {
                        problem.help =
                            format!("correct {named_at}; `tasks` is relative to that file");
                    }
                    problem.at(&Place::file(path))
                })?)
            }
        };
        let only = only.map(|id| Only { id, is_found: false, nearest: None });
        Ok(Self { recipe, input, index: 0, index_is_a_column: false, seen: HashMap::new(), only })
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
        let row = match &mut self.input {
            Input::Count(count) if self.index < *count => None,
            Input::Count(_) | Input::Ended => return Ok(None),
            Input::List(rows) => {
                let file = rows.file().clone();
                match rows.next_row()? {
                    None if self.index > 0 => return Ok(None),
                    None => {
                        return Err(file.error("it holds no tasks", "write one JSON object a line"));
                    }
                    Some(_) if self.index == MAX_TASKS => {
                        let cause = format!("it holds over {MAX_TASKS} tasks, the limit for a job");
                        return Err(file.error(cause, "split it into several jobs"));
                    }
                    row => row,
                }
            }
        };
        if self.index == 0 {
            self.index_is_a_column = row.as_ref().is_some_and(|row| row.has(INDEX));
        }
        let scope = Scope {
            index: self.index,
            row: row.as_ref(),
            index_is_a_column: self.index_is_a_column,
        };
        let (task, resources) = self.recipe.make(&scope)?;
        let place = row.map(|row| row.place);
        self.check_unique(&task.id, place)?;
        self.index += 1;
        Ok(Some((task, resources)))
    }

    fn check_unique(&mut self, id: &str, row: Option<Place>) -> Result<(), InputError> {
        let Some(setting) = self.recipe.id.as_ref().map(|field| &field.place) else {
            return Ok(());
        };
        let mut hash = [0; ID_HASH_BYTES];
        hash.copy_from_slice(&blake3::hash(id.as_bytes()).as_bytes()[..ID_HASH_BYTES]);
        let here = row.as_ref().and_then(|row| row.line).unwrap_or(self.index as u32);
        let Some(first) = self.seen.insert(hash, here) else { return Ok(()) };
        let id = quote(id);
        Err(match row {
            Some(row) => row.error(
                format!("the id {id} is already used on line {first}"),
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
            (self.input, self.only) = (Input::Ended, None);
        }
        next
    }
}
