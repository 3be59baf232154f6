//! JSON objects as rows. A value is never parsed, so a number keeps its digits.

mod objects;

use std::borrow::Cow;
use std::fmt;
use std::io::BufReader;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use self::objects::{Object, Objects};
use super::{Hint, MAX_COLUMNS, Reader, Row, null, too_many_columns};
use crate::job_file::columns::Columns;
use crate::job_file::encoding::Stream;
use crate::job_file::error::{InputError, Place, Problem, quote, suggest};

pub(super) struct Json {
    objects: Objects,
    hint: Hint,
    columns: Columns,
    /// Sorted by name. The first row decides how every row spells them.
    keys: Option<Vec<Key>>,
}

/// A column that the job uses.
struct Key {
    name: String,
    slot: usize,
    is_in_first_row: bool,
    times_in_row: usize,
}

impl Json {
    pub(super) fn open(
        text: BufReader<Stream>,
        file: Place,
        hint: Hint,
        columns: &Columns,
    ) -> Result<Self, InputError> {
        Ok(Self { objects: Objects::open(text, file)?, hint, columns: columns.clone(), keys: None })
    }
}

impl Reader for Json {
    fn read(&mut self, row: &mut Row) -> Result<bool, InputError> {
        let Some(object) = self.objects.next()? else { return Ok(false) };
        let keys = match &mut self.keys {
            Some(keys) => keys,
            empty => empty.insert(keys(&object, self.hint, &self.columns)?),
        };
        for_each_column(&object, |name, value| {
            let first = keys.partition_point(|key| *key.name < *name);
            keys[first..].iter_mut().take_while(|key| key.name == name).try_for_each(|key| {
                key.times_in_row += 1;
                write_value(&name, value, &mut row.values[key.slot])
            })
        })?;
        for key in keys {
            if key.times_in_row != usize::from(key.is_in_first_row) {
                return Err(miscounted(key, &object, &self.columns));
            }
            key.times_in_row = 0;
        }
        row.place = object.place;
        Ok(true)
    }
}

fn keys(first: &Object<'_>, hint: Hint, columns: &Columns) -> Result<Vec<Key>, InputError> {
    let (names, values): (Vec<_>, Vec<_>) = entries(first)?.into_iter().unzip();
    if first.is_whole_file && is_a_table_in_itself(&values, hint) {
        return Err(first.place.error(
            "the file is one object that seems to hold the rows, or whole columns",
            "write a list of objects (in pandas, `orient=\"records\"`); \
             if it is one task, put it in `[` and `]`",
        ));
    }
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let positions = columns.locate(&names, &first.place)?;
    let key = |(slot, position): (usize, Option<usize>)| Key {
        name: position.map_or(columns.all()[slot].name.as_str(), |at| names[at]).to_owned(),
        slot,
        is_in_first_row: position.is_some(),
        times_in_row: 0,
    };
    let mut keys: Vec<_> = positions.into_iter().enumerate().map(key).collect();
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(keys)
}

/// Such as `{"id": [1, 2]}`, or what pandas writes by default: `{"id": {"0": 1, "1": 2}}`.
fn is_a_table_in_itself(values: &[&str], hint: Hint) -> bool {
    let is_a_column = |value: &&str| match hint {
        Hint::Json => value.starts_with(['[', '{']),
        _ => value.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with("\"0\"")),
    };
    !values.is_empty() && values.iter().all(is_a_column)
}

fn miscounted(key: &Key, object: &Object<'_>, columns: &Columns) -> InputError {
    let column = &columns.all()[key.slot];
    match key.times_in_row {
        0 => {
            let entries = entries(object).unwrap_or_default();
            let names: Vec<_> = entries.iter().map(|(name, _)| name.as_ref()).collect();
            let user = column.used_at.as_ref().map(|place| format!(", which {place} uses"));
            let cause = format!("no column {}{}", quote(&key.name), user.unwrap_or_default());
            object.place.error(cause, suggest(&key.name, "columns", &names))
        }
        1 if column.used_at.is_none() => object.place.error(
            format!("this row has a column {} and the first has none", quote(&key.name)),
            "give every row that column, or none",
        ),
        1 => object.place.error(
            "this row has a column `index` and the first has none, so `{{index}}` is ambiguous",
            "give every row that column, or none",
        ),
        _ => column.ambiguous(&key.name, &key.name, &object.place),
    }
}

fn write_value(column: &str, json: &str, text: &mut String) -> Result<(), Problem> {
    text.clear();
    match json.as_bytes() {
        b"null" => return Err(null(column)),
        [b'"', ..] if !json.contains('\\') => text.push_str(&json[1..json.len() - 1]),
        [b'"', ..] => {
            *text = serde_json::from_str(json).map_err(|_| {
                let cause = format!("the column {} holds half of a surrogate pair", quote(column));
                Problem::new(cause, "correct its \\uD800 to \\uDFFF escapes")
            })?;
        }
        _ => write_compact(json, text),
    }
    Ok(())
}

/// So that a task does not depend on how its list was indented.
fn write_compact(json: &str, text: &mut String) {
    let (mut in_string, mut is_escaped) = (false, false);
    for c in json.chars() {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if in_string || !c.is_ascii_whitespace() {
            text.push(c);
        }
    }
}

fn entries<'a>(object: &Object<'a>) -> Result<Vec<(Cow<'a, str>, &'a str)>, InputError> {
    let mut entries = Vec::new();
    for_each_column(object, |name, value| {
        entries.push((name, value));
        Ok(())
    })?;
    Ok(entries)
}

/// Gives each name with its value's JSON.
fn for_each_column<'a>(
    object: &Object<'a>,
    visit: impl FnMut(Cow<'a, str>, &'a str) -> Result<(), Problem>,
) -> Result<(), InputError> {
    let mut problem = None;
    let mut parser = serde_json::Deserializer::from_str(object.text);
    let parsed = parser.deserialize_map(EachColumn { visit, problem: &mut problem });
    match problem {
        Some(problem) => Err(problem.at(&object.place)),
        None => parsed.map_err(|error| object.explain(&error)),
    }
}

struct EachColumn<'p, F> {
    visit: F,
    /// Serde's errors could carry only its text.
    problem: &'p mut Option<Problem>,
}

/// A plain `Cow` would always be copied.
#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a, F: FnMut(Cow<'a, str>, &'a str) -> Result<(), Problem>> Visitor<'a> for EachColumn<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        let mut count = 0;
        while self.problem.is_none()
            && let Some((Name(name), value)) = map.next_entry::<Name<'a>, &RawValue>()?
        {
            count += 1;
            *self.problem = if count > MAX_COLUMNS {
                Some(too_many_columns())
            } else {
                (self.visit)(name, value.get()).err()
            };
        }
        Ok(())
    }
}
