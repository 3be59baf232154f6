//! Cuts a stream into JSON objects, whether they stand one after another or in one array.
//!
//! It only matches brackets and quotes, so that a row has a bound before anything parses it.

use std::io::{BufRead, BufReader, Read};

use memchr::memchr3;
use serde::de::IgnoredAny;

use crate::job_file::encoding::{Stream, not_utf8, unreadable};
use crate::job_file::error::{InputError, Place, Problem, quote};
use crate::job_file::list::{MAX_BLANKS, MAX_ROW_BYTES, row_too_large, too_many_blanks};

/// About what the parsers in tasks can take. Syntax trees, the deepest real data, stay far below.
const MAX_DEPTH: u32 = 1000;

const OBJECTS: &str = "write one object a line, such as {\"prompt\": \"…\"}, or one array of them";
const CHECK_IT_IS_WHOLE: &str = "check that the file is whole, and that its brackets match";

pub(super) struct Objects {
    source: BufReader<Stream>,
    file: Place,
    line: LineCounter,
    in_array: bool,
    /// An array that starts on the line of its first row is likely all on that line.
    names_rows: bool,
    count: u32,
    buffer: Vec<u8>,
}

pub(super) struct Object<'a> {
    pub(super) text: &'a str,
    pub(super) place: Place,
    pub(super) is_whole_file: bool,
    line: u32,
}

impl Objects {
    pub(super) fn open(source: BufReader<Stream>, file: Place) -> Result<Self, InputError> {
        let (line, buffer) = (LineCounter { number: 1, previous: 0 }, Vec::new());
        let mut objects =
            Self { source, file, line, in_array: false, names_rows: false, count: 0, buffer };
        objects.in_array = objects.take(b'[')?;
        let line = objects.line.number;
        objects.peek()?;
        objects.names_rows = objects.in_array && objects.line.number == line;
        Ok(objects)
    }

    pub(super) fn next(&mut self) -> Result<Option<Object<'_>>, InputError> {
        if !self.reach_object()? {
            return Ok(None);
        }
        self.count += 1;
        let line = self.line.number;
        let place = if self.names_rows { self.file.row(self.count) } else { self.file.line(line) };
        let is_closed = self.fill_buffer().map_err(|problem| problem.at(&place))?;
        if !is_closed {
            let text = &String::from_utf8_lossy(&self.buffer);
            return Err(Object { text, place, line, is_whole_file: false }.explain_unclosed());
        }
        let is_whole_file = self.count == 1 && !self.in_array && self.peek()?.is_none();
        match str::from_utf8(&self.buffer) {
            Ok(text) => Ok(Some(Object { text, place, line, is_whole_file })),
            Err(error) => Err(not_utf8(self.buffer[error.valid_up_to()]).at(&place)),
        }
    }

    /// Passes what stands between two objects, and says whether there is another.
    fn reach_object(&mut self) -> Result<bool, InputError> {
        if self.in_array && self.take(b']')? {
            let is_last = self.peek()?.is_none();
            return if is_last { Ok(false) } else { Err(self.stray("follows the array's end")) };
        }
        let lacks_comma = self.in_array && self.count > 0 && !self.take(b',')?;
        match self.peek()? {
            None if self.in_array => {
                Err(self.here().error("the file ends before its array does", CHECK_IT_IS_WHOLE))
            }
            None => Ok(false),
            Some(b'#' | b'/') => Err(self.here().error("JSON has no comments", "remove it")),
            Some(_) if lacks_comma => Err(self.stray("follows a row without a comma")),
            Some(b'{') => Ok(true),
            Some(b']') if self.in_array => Err(self.stray("follows a trailing comma")),
            Some(b',') if !self.in_array => Err(self.stray("has a comma outside any array")),
            Some(_) => Err(self.stray("is not a JSON object")),
        }
    }

    /// Stops at the object's end, or where it can no longer be one. Says which.
    fn fill_buffer(&mut self) -> Result<bool, Problem> {
        self.buffer.clear();
        let (mut depth, mut in_string, mut is_escaped) = (0, false, false);
        while self.buffer.len() <= MAX_ROW_BYTES {
            let chunk = self.source.fill_buf().map_err(unreadable)?;
            let (mut at, mut is_closed) = (0, chunk.is_empty().then_some(false));
            while is_closed.is_none() {
                if in_string && !is_escaped {
                    at += memchr3(b'"', b'\\', b'\n', &chunk[at..]).unwrap_or(chunk.len() - at);
                }
                let Some(&byte) = chunk.get(at) else { break };
                at += 1;
                self.line.pass(byte);
                match byte {
                    _ if is_escaped => is_escaped = false,
                    b'"' => in_string = !in_string,
                    b'\\' => is_escaped = in_string,
                    b'\n' if in_string => is_closed = Some(false),
                    b'{' | b'[' if depth == MAX_DEPTH => return Err(too_deep()),
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' if depth == 1 => is_closed = Some(true),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
            }
            self.buffer.extend_from_slice(&chunk[..at]);
            self.source.consume(at);
            if let Some(is_closed) = is_closed {
                return Ok(is_closed && self.buffer.len() <= MAX_ROW_BYTES);
            }
        }
        Ok(false)
    }

    /// The next byte that means something. Files that were joined have byte-order marks inside.
    fn peek(&mut self) -> Result<Option<u8>, InputError> {
        for _ in 0..=MAX_BLANKS {
            let chunk = self.source.fill_buf().map_err(|error| unreadable(error).at(&self.file))?;
            match chunk.first().copied() {
                Some(byte @ (b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf)) => {
                    self.line.pass(byte);
                    self.source.consume(1);
                }
                other => return Ok(other),
            }
        }
        Err(too_many_blanks().at(&self.here()))
    }

    fn take(&mut self, byte: u8) -> Result<bool, InputError> {
        let is_next = self.peek()? == Some(byte);
        if is_next {
            self.line.pass(byte);
            self.source.consume(1);
        }
        Ok(is_next)
    }

    fn here(&self) -> Place {
        self.file.line(self.line.number)
    }

    fn stray(&mut self, flaw: &str) -> InputError {
        const ENOUGH_TO_QUOTE: u64 = 1024;
        let mut line = Vec::new();
        match self.source.by_ref().take(ENOUGH_TO_QUOTE).read_until(b'\n', &mut line) {
            Ok(_) => {
                let text = quote(String::from_utf8_lossy(&line).trim_ascii_end());
                self.here().error(format!("{text} {flaw}"), OBJECTS)
            }
            Err(error) => unreadable(error).at(&self.file),
        }
    }
}

impl Object<'_> {
    fn explain_unclosed(&self) -> InputError {
        match serde_json::from_str::<IgnoredAny>(self.text.trim_ascii_end()) {
            Err(error) if !error.is_eof() => self.explain(&error),
            _ if self.text.len() > MAX_ROW_BYTES => row_too_large().at(&self.place),
            _ => self.place.error("the row ends before its JSON object does", CHECK_IT_IS_WHOLE),
        }
    }

    pub(super) fn explain(&self, error: &serde_json::Error) -> InputError {
        let message = error.to_string();
        let message = Problem::of(message.split(" at line ").next().unwrap_or_default()).cause;
        let lines_down = error.line().saturating_sub(1);
        let line = self.text.lines().nth(lines_down).unwrap_or_default();
        let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
        let help = if ["NaN", "Infinity"].iter().any(|word| rest.starts_with(word)) {
            "JSON has no NaN or Infinity: write null, or put the word in quotes"
        } else if rest.starts_with(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if ["'", "True", "False", "None"].iter().any(|word| rest.starts_with(word)) {
            "this looks like Python: write it with `json.dumps`"
        } else {
            OBJECTS
        };
        let further = match lines_down {
            0 => String::new(),
            _ => format!(" on line {},", self.line as usize + lines_down),
        };
        self.place.error(format!("bad JSON{further} at {}: {message}", quote(rest)), help)
    }
}

fn too_deep() -> Problem {
    let cause = format!("the row is nested over {MAX_DEPTH} levels deep");
    Problem::new(cause, "check that its brackets match, or store the value as a string")
}

/// LF, CRLF and a lone CR each end one line.
struct LineCounter {
    number: u32,
    previous: u8,
}

impl LineCounter {
    fn pass(&mut self, byte: u8) {
        if byte == b'\r' || (byte == b'\n' && self.previous != b'\r') {
            self.number = self.number.saturating_add(1);
        }
        self.previous = byte;
    }
}
