//! A task list in any format, as a stream of rows.

mod json;
mod parquet;
mod table;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use bucket_layout::{MAX_TASK_BYTES, MAX_TASKS};

use self::json::Json;
use self::parquet::Parquet;
use self::table::Table;
use super::columns::Columns;
use super::encoding::{self, Stream, Unpacked, unreadable};
use super::error::{InputError, Place, Problem, quote};

/// In place of a path.
pub(super) const STANDARD_INPUT: &str = "-";

/// A row is held in memory. This leaves the largest task room for escapes and unused columns.
const MAX_ROW_BYTES: usize = 4 * MAX_TASK_BYTES;

/// Each column costs far more memory than the few bytes that can spell it. Excel has as many.
const MAX_COLUMNS: usize = 16_384;

/// Between two rows, so that an endless run of them ends. An export of a whole sheet has a million.
const MAX_BLANKS: u32 = 2_000_000;

/// The format and the header are found in this much.
const SAMPLE_BYTES: usize = 1 << 20;

/// What one task is made of. It is filled again and again, so that reading allocates nothing.
pub(super) struct Row {
    pub(super) place: Place,
    /// One for each of the job's [`Columns`].
    pub(super) values: Vec<String>,
}

pub(super) trait Reader: Send {
    /// Says whether there was another row. The value of `index` stays unless the list has its own.
    fn read(&mut self, row: &mut Row) -> Result<bool, InputError>;
}

/// What errors call the file.
pub(super) fn place(path: &Path) -> Place {
    Place::file(if path == STANDARD_INPUT { Path::new("standard input") } else { path })
}

pub(super) fn open(path: &Path, columns: &Columns) -> Result<Box<dyn Reader>, InputError> {
    let file = place(path);
    let here = |problem: Problem| problem.at(&file);
    let unpacked = bytes(path).and_then(Unpacked::new).map_err(here)?;
    let hint = Hint::of(path);
    if is_parquet(&unpacked.start, hint) {
        let seekable = seekable(path, unpacked).map_err(here)?;
        return Ok(Box::new(Parquet::open(seekable, file, columns)?));
    }
    let text = unpacked.into_text().map_err(here)?;
    let (sample, text) = encoding::peek(text, SAMPLE_BYTES).map_err(here)?;
    let (sample, text) = (String::from_utf8_lossy(&sample), encoding::buffered(text));
    Ok(if is_json(&sample, hint) {
        Box::new(Json::open(text, file, hint, columns)?)
    } else {
        Box::new(Table::open(text, &sample, file, hint, columns)?)
    })
}

pub(super) fn bytes(path: &Path) -> Result<Stream, Problem> {
    if path != STANDARD_INPUT {
        return Ok(Box::new(File::open(path).map_err(unreadable)?));
    }
    if io::stdin().is_terminal() {
        return Err(Problem::new("it is a terminal", "pipe it in, or name its file"));
    }
    Ok(Box::new(io::stdin()))
}

/// Parquet is read from its end, so what comes from a pipe or from gzip goes to disk first.
fn seekable(path: &Path, mut unpacked: Unpacked) -> Result<File, Problem> {
    if !unpacked.was_gzipped && path != STANDARD_INPUT && path.is_file() {
        return File::open(path).map_err(unreadable);
    }
    let no_room = |error| {
        let cause = format!("cannot copy it to a temporary file: {error}");
        Problem::new(cause, "check TMPDIR, and the space on its disk")
    };
    let mut copy = tempfile::tempfile().map_err(no_room)?;
    match io::copy(&mut unpacked.stream, &mut copy) {
        Ok(_) => Ok(copy),
        Err(error) if error.raw_os_error().is_some() => Err(no_room(error)),
        Err(error) => Err(unreadable(error)),
    }
}

/// What a file's name says. It counts only where the content could be either of two things.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hint {
    Json,
    JsonLines,
    Csv,
    Tsv,
    Parquet,
    None,
}

impl Hint {
    fn of(path: &Path) -> Self {
        let name = path.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension) {
            Some("json") => Self::Json,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            Some("csv") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("parquet") => Self::Parquet,
            _ => Self::None,
        }
    }
}

/// A table's first column may be named `PAR1` too.
fn is_parquet(start: &[u8], hint: Hint) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    start.starts_with(b"PAR1") && (hint == Hint::Parquet || start.iter().any(is_binary))
}

fn is_json(sample: &str, hint: Hint) -> bool {
    let first_line = sample.trim_start().lines().next().unwrap_or_default();
    let mut marks = sample.chars().filter(|c| !c.is_whitespace());
    match (marks.next(), marks.next()) {
        (None, _) | (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']')) => true,
        (Some('{' | '['), _) => !matches!(hint, Hint::Csv | Hint::Tsv),
        (Some(first), _) => {
            let could_be_a_header = first_line.contains([',', ';', '\t']) && !"#/".contains(first);
            matches!(hint, Hint::Json | Hint::JsonLines) && !could_be_a_header
        }
    }
}

pub(super) fn no_tasks(list: &Place) -> InputError {
    list.error("it holds no tasks", "write a row for each task; in CSV, below a header")
}

pub(super) fn too_many_tasks(list: &Place) -> InputError {
    let cause = format!("it holds over {MAX_TASKS} tasks, the limit for a job");
    list.error(cause, "split it into several jobs")
}

fn row_too_large() -> Problem {
    let cause = format!("the row is over the limit of {} MiB", MAX_ROW_BYTES >> 20);
    Problem::new(cause, "give each task a row of its own, and pass large data in `inputs`")
}

fn too_many_columns() -> Problem {
    Problem::new(format!("it has over {MAX_COLUMNS} columns"), "leave out those that no task uses")
}

fn too_many_blanks() -> Problem {
    Problem::new(format!("over {MAX_BLANKS} blank lines or spaces end here"), "remove them")
}

fn null(column: &str) -> Problem {
    let cause = format!("the column {} is null", quote(column));
    Problem::new(cause, "give it a value, such as \"\", or remove the row")
}
