//! Splits text into records and cells, with the quoting of RFC 4180.
//!
//! The `csv` crate accepts any input: to it, a quote that is never closed makes one value of all
//! the rows that follow. Here that is an error.

use std::io::BufRead;
use std::mem;

use memchr::{memchr, memchr2};

use crate::job_file::encoding::{not_utf8, unreadable};
use crate::job_file::error::{InputError, Place, Problem, quote};
use crate::job_file::list::{
    MAX_BLANKS, MAX_COLUMNS, MAX_ROW_BYTES, row_too_large, too_many_blanks, too_many_columns,
};

const QUOTING: &str = "put the whole value in \"quotes\", and double each quote inside it";

pub(super) struct Records<R> {
    lines: Lines<R>,
    separator: u8,
    record: Record,
}

pub(super) struct Record {
    /// The line that it starts on.
    pub(super) line: u32,
    /// How its last line ends.
    pub(super) ending: &'static str,
    /// All the cells, without their quoting.
    text: String,
    cells: Vec<Cell>,
}

struct Cell {
    start: usize,
    end: usize,
    is_quoted: bool,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn cell(&self, position: usize) -> &str {
        &self.text[self.cells[position].start..self.cells[position].end]
    }

    pub(super) fn is_quoted(&self, position: usize) -> bool {
        self.cells[position].is_quoted
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|position| self.cell(position))
    }

    /// A lone `""` is how a table of one column holds an empty value.
    fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty() && !(self.len() == 1 && self.is_quoted(0))
    }
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(source: R, file: Place, separator: u8) -> Self {
        let lines = Lines { source, file, number: 0, text: String::new(), ending: "\n" };
        let record = Record { line: 0, ending: "\n", text: String::new(), cells: Vec::new() };
        Self { lines, separator, record }
    }

    /// The next record that is not blank.
    pub(super) fn next(&mut self) -> Result<Option<&Record>, InputError> {
        for _ in 0..=MAX_BLANKS {
            if !self.lines.advance()? {
                return Ok(None);
            }
            self.split()?;
            if !self.record.is_blank() {
                return Ok(Some(&self.record));
            }
        }
        Err(too_many_blanks().at(&self.lines.here()))
    }

    fn split(&mut self) -> Result<(), InputError> {
        self.record.line = self.lines.number;
        self.record.text.clear();
        self.record.cells.clear();
        let mut at = 0;
        while at <= self.lines.text.len() {
            if self.record.len() == MAX_COLUMNS {
                return Err(too_many_columns().at(&self.lines.here()));
            }
            let (start, rest) = (self.record.text.len(), &self.lines.text[at..]);
            let quoted = rest.trim_start_matches(' ').strip_prefix('"').map(str::len);
            let end = match quoted {
                Some(length) => self.take_quoted(self.lines.text.len() - length)?,
                None => {
                    let length = memchr(self.separator, rest.as_bytes()).unwrap_or(rest.len());
                    self.record.text.push_str(&rest[..length]);
                    at + length
                }
            };
            let is_quoted = quoted.is_some();
            self.record.cells.push(Cell { start, end: self.record.text.len(), is_quoted });
            at = end + 1;
        }
        self.record.ending = self.lines.ending;
        if self.record.text.len() > MAX_ROW_BYTES {
            return Err(row_too_large().at(&self.lines.file.line(self.record.line)));
        }
        Ok(())
    }

    /// From just after the opening quote. Gives where the cell ends, perhaps on a later line.
    fn take_quoted(&mut self, mut at: usize) -> Result<usize, InputError> {
        let opened = self.lines.number;
        let problem = loop {
            let rest = &self.lines.text[at..];
            let Some(length) = memchr(b'"', rest.as_bytes()) else {
                self.record.text.extend([rest, self.lines.ending]);
                if self.record.text.len() > MAX_ROW_BYTES {
                    let limit = MAX_ROW_BYTES >> 20;
                    break format!("a quote is not closed within {limit} MiB, the limit for a row");
                }
                if !self.lines.advance()? {
                    break "a quote is never closed".to_owned();
                }
                at = 0;
                continue;
            };
            self.record.text.push_str(&rest[..length]);
            let after = &rest[length + 1..];
            if after.starts_with('"') {
                self.record.text.push('"');
                at += length + 2;
                continue;
            }
            let after = after.trim_start_matches(' ');
            if after.bytes().next().is_none_or(|byte| byte == self.separator) {
                return Ok(self.lines.text.len() - after.len());
            }
            break match self.lines.number {
                line if line == opened => format!("{} follows a closing quote", quote(after)),
                line => format!("a quote is not closed until line {line}, inside a value"),
            };
        };
        Err(Problem::new(problem, QUOTING).at(&self.lines.file.line(opened)))
    }
}

/// LF, CRLF and a lone CR each end a line.
struct Lines<R> {
    source: R,
    file: Place,
    number: u32,
    text: String,
    /// A last line without one keeps that of the line before.
    ending: &'static str,
}

impl<R: BufRead> Lines<R> {
    /// Says whether there was another line.
    fn advance(&mut self) -> Result<bool, InputError> {
        self.number = self.number.saturating_add(1);
        let mut bytes = mem::take(&mut self.text).into_bytes();
        bytes.clear();
        let end = loop {
            let chunk = self.chunk()?;
            let length = memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
            let (end, is_last) = (chunk.get(length).copied(), chunk.is_empty());
            bytes.extend_from_slice(&chunk[..length]);
            self.source.consume(length + usize::from(end.is_some()));
            if bytes.len() > MAX_ROW_BYTES {
                return Err(row_too_large().at(&self.here()));
            }
            if end.is_some() || is_last {
                break end;
            }
        };
        self.ending = match end {
            None => self.ending,
            Some(b'\n') => "\n",
            Some(_) if self.chunk()?.starts_with(b"\n") => {
                self.source.consume(1);
                "\r\n"
            }
            Some(_) => "\r",
        };
        self.text = String::from_utf8(bytes).map_err(|error| {
            not_utf8(error.as_bytes()[error.utf8_error().valid_up_to()]).at(&self.here())
        })?;
        Ok(end.is_some() || !self.text.is_empty())
    }

    fn chunk(&mut self) -> Result<&[u8], InputError> {
        self.source.fill_buf().map_err(|error| unreadable(error).at(&self.file))
    }

    fn here(&self) -> Place {
        self.file.line(self.number)
    }
}
