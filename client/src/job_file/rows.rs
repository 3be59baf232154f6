//! A task list as rows of named columns. Values stay JSON text until a placeholder asks for one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, Read};
use std::path::Path;

use bucket_layout::{MAX_TASK_BYTES, MAX_TASKS};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::encoding;
use super::error::{InputError, Place, Problem, quote};

/// A row is held in memory. This leaves the largest task room for escapes and unused columns.
const MAX_ROW_BYTES: usize = 4 * MAX_TASK_BYTES;

/// Each column costs far more memory than the few bytes that can spell it.
const MAX_COLUMNS: usize = 10_000;

/// Blank lines count too, so that an endless run of them ends.
const MAX_LINES: u64 = 10 * MAX_TASKS;

const ONE_A_LINE: &str = "write one JSON object a line, such as {\"prompt\": \"…\"}";

/// Reads JSON Lines.
pub(super) struct Rows {
    reader: Box<dyn BufRead + Send>,
    file: Place,
    line: u32,
    buffer: Vec<u8>,
}

pub(super) struct Row<'a> {
    pub(super) place: Place,
    columns: Columns<'a>,
}

/// By name, each with its position in the row.
struct Columns<'a>(BTreeMap<String, (usize, &'a RawValue)>);

impl Rows {
    pub(super) fn open(path: &Path) -> Result<Self, Problem> {
        let reader = Box::new(encoding::open(path)?);
        Ok(Self { reader, file: Place::file(path), line: 0, buffer: Vec::new() })
    }

    pub(super) fn file(&self) -> &Place {
        &self.file
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row<'_>>, InputError> {
        if !self.read_filled_line()? {
            return Ok(None);
        }
        let place = self.file.line(self.line);
        let text = encoding::as_text(&self.buffer).map_err(|(_, problem)| problem.at(&place))?;
        match serde_json::from_str(text.trim_ascii_end()) {
            Ok(columns) => Ok(Some(Row { place, columns })),
            Err(error) => Err(diagnose(text.trim(), &error).at(&place)),
        }
    }

    /// Puts the next line that is not blank into the buffer, and says whether there was one.
    fn read_filled_line(&mut self) -> Result<bool, InputError> {
        while u64::from(self.line) < MAX_LINES {
            self.line += 1;
            self.buffer.clear();
            let mut reader = self.reader.by_ref().take(MAX_ROW_BYTES as u64 + 1);
            let read = reader.read_until(b'\n', &mut self.buffer);
            let length = read.map_err(|error| encoding::unreadable(error).at(&self.file))?;
            if length > MAX_ROW_BYTES {
                let cause = format!("the line is over the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(self.file.line(self.line).error(cause, ONE_A_LINE));
            }
            let line = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
            if length == 0 || !line.trim_ascii().is_empty() {
                return Ok(length > 0);
            }
        }
        Err(self.file.error(format!("it has over {MAX_LINES} lines"), "remove the blank ones"))
    }
}

/// Says what a line that is not a row seems to be.
fn diagnose(line: &str, error: &serde_json::Error) -> Problem {
    const FLATTEN: &str = "write one object a line: `jq -c . FILE` does";
    let message = error.to_string();
    let message = Problem::of(message.split(" at line ").next().unwrap_or_default()).cause;
    let is_table = line.contains([',', ';', '\t']);
    match line.chars().next() {
        Some('[') => Problem::new(
            "this is a JSON array, not JSON Lines",
            "write one object a line: `jq -c '.[]' FILE` does",
        ),
        Some('{') if line == "{" => Problem::new("this object is spread over lines", FLATTEN),
        Some('{') if error.is_data() => Problem::new(message, "correct the row"),
        Some('{') if error.is_eof() => Problem::new(
            "the line ends before its JSON object does",
            "check that the file is whole, and that each object is on one line",
        ),
        Some('{') if line.contains("}\r{") => {
            Problem::new("the lines end with a bare carriage return", "save it with LF or CRLF")
        }
        Some('{') => {
            let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let cause =
                format!("bad JSON at column {}, {}: {message}", error.column(), quote(rest));
            let is_python = rest.starts_with("NaN") || rest.starts_with("Infinity");
            let help = "JSON has no NaN or Infinity: write null, or put the word in quotes";
            Problem::new(cause, if is_python { help } else { ONE_A_LINE })
        }
        Some('#' | '/') => Problem::new("JSON Lines has no comments", "remove the line"),
        _ if is_table => Problem::new(
            format!("{} looks like CSV or TSV, not JSON Lines", quote(line)),
            ONE_A_LINE,
        ),
        _ => Problem::new(format!("{} is not a JSON object", quote(line)), ONE_A_LINE),
    }
}

impl<'a> Row<'a> {
    pub(super) fn has(&self, name: &str) -> bool {
        self.columns.0.contains_key(name)
    }

    /// In the row's own order.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.columns.0.keys().map(String::as_str).collect();
        names.sort_by_key(|&name| self.columns.0[name].0);
        names
    }

    /// A string's content, or any other value exactly as it was written.
    pub(super) fn text(&self, name: &str) -> Result<Option<Cow<'a, str>>, InputError> {
        let Some(json) = self.columns.0.get(name).map(|&(_, value)| value.get()) else {
            return Ok(None);
        };
        let refuse =
            |flaw, help| self.place.error(format!("the column {} {flaw}", quote(name)), help);
        match json {
            "null" => Err(refuse("is null", "give it a value, such as \"\", or remove the row")),
            _ if !json.starts_with('"') => Ok(Some(json.into())),
            _ => serde_json::from_str(json).map(|text| Some(Cow::Owned(text))).map_err(|_| {
                refuse("holds half of a surrogate pair", "correct its \\uD800 to \\uDFFF escapes")
            }),
        }
    }
}

impl<'de> Deserialize<'de> for Columns<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

/// Unlike a plain map, refuses to choose between two columns of one name.
impl<'de> Visitor<'de> for Columns<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            let position = self.0.len();
            if self.0.contains_key(&name) {
                return Err(de::Error::custom(format!(
                    "the column {} appears twice",
                    quote(&name)
                )));
            }
            if position == MAX_COLUMNS {
                return Err(de::Error::custom(format!("the row has over {MAX_COLUMNS} columns")));
            }
            self.0.insert(name, (position, value));
        }
        Ok(self)
    }
}
