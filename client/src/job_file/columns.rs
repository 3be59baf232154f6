//! The columns that a job file's placeholders use, and which of a list's columns each one means.

use std::collections::HashMap;

use super::error::{InputError, Place, closest, quote, suggest};
use super::pattern::LITERAL_BRACES;

/// The placeholder for a task's position, unless the list has a column of this name.
const INDEX: &str = "index";

/// Each has a *slot*: its position here, and that of its value in every row.
#[derive(Debug, Clone, Default)]
pub(super) struct Columns {
    all: Vec<Column>,
    slots: HashMap<String, usize>,
}

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) name: String,
    /// Its first placeholder, if a job file asks for it.
    pub(super) used_at: Option<Place>,
    pub(super) is_optional: bool,
}

impl Columns {
    /// Those that a program asks for, not a placeholder. The required ones take the first slots.
    pub(super) fn fixed(required: &[&str], optional: &[&str]) -> Self {
        let column = |&name: &&str| Column {
            name: name.to_owned(),
            used_at: None,
            is_optional: optional.contains(&name),
        };
        Self { all: required.iter().chain(optional).map(column).collect(), slots: HashMap::new() }
    }

    /// Gives the column's slot.
    pub(super) fn add(&mut self, name: &str, used_at: &Place) -> usize {
        *self.slots.entry(name.to_owned()).or_insert_with(|| {
            let (used_at, is_optional) = (Some(used_at.clone()), name == INDEX);
            self.all.push(Column { name: name.to_owned(), used_at, is_optional });
            self.all.len() - 1
        })
    }

    pub(super) fn all(&self) -> &[Column] {
        &self.all
    }

    /// Those that a list cannot do without.
    pub(super) fn required(&self) -> impl Iterator<Item = &Column> {
        self.all.iter().filter(|column| !column.is_optional)
    }

    pub(super) fn slot_of_index(&self) -> Option<usize> {
        self.slots.get(INDEX).copied()
    }

    /// For each slot, its position among a list's `names`. Only an optional one may have none.
    pub(super) fn locate(
        &self,
        names: &[&str],
        header: &Place,
    ) -> Result<Vec<Option<usize>>, InputError> {
        let mut alike: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, name) in names.iter().enumerate() {
            alike.entry(fold(name)).or_default().push(position);
        }
        let locate = |column: &Column| {
            let mut found = alike.get(&fold(&column.name)).cloned().unwrap_or_default();
            let is_exact = |position: &usize| names[*position].trim() == column.name;
            if found.iter().any(is_exact) {
                found.retain(is_exact);
            }
            match found[..] {
                [position] => Ok(Some(position)),
                [] if column.is_optional => Ok(None),
                [] => Err(column.missing(names, header)),
                [first, second, ..] => Err(column.ambiguous(names[first], names[second], header)),
            }
        };
        self.all.iter().map(locate).collect()
    }
}

impl Column {
    fn missing(&self, names: &[&str], list: &Place) -> InputError {
        let names: Vec<_> =
            names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        let mut help = suggest(&self.name, "columns", &names);
        let Some(used_at) = &self.used_at else {
            return list.error(format!("no column {}", quote(&self.name)), help);
        };
        if closest(&self.name, names).is_none() {
            help = format!("{help} {LITERAL_BRACES}");
        }
        let cause = format!("no column {} in {}", quote(&self.name), list.file.display());
        used_at.error(cause, help)
    }

    pub(super) fn ambiguous(&self, first: &str, second: &str, place: &Place) -> InputError {
        let name = quote(&self.name);
        let cause = if first == second {
            format!("the column {name} appears twice")
        } else {
            format!("the column {name} could be {} or {}", quote(first), quote(second))
        };
        place.error(cause, "rename or remove one of them")
    }
}

/// A name without its case and its padding.
pub(super) fn fold(name: &str) -> String {
    name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_lowercase()
}
