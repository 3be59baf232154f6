//! Prints a task's standard output and standard error as they grow, each byte once.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use bucket_layout::live::Tail;
use sandbox::MAX_OUTPUT_BYTES;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output;

/// Where the bytes go.
pub(crate) enum Sink {
    /// Each to its own stream.
    Apart,
    /// Both to standard error, as progress.
    Progress,
    /// Into lines of JSON, each with the fields of this object.
    Json(Value),
}

pub(crate) struct Streams {
    sink: Sink,
    /// How far each has been printed.
    pub(crate) printed: [u64; 2],
}

impl Streams {
    pub(crate) fn new(sink: Sink) -> Self {
        Self { sink, printed: [0; 2] }
    }

    /// Prints what is new. A gap, and the place where a stream was cut, are marked.
    pub(crate) fn print(&mut self, tails: &[Tail; 2]) -> Result<(), Failure> {
        let mut news = [Vec::new(), Vec::new()];
        for ((tail, printed), new) in tails.iter().zip(&mut self.printed).zip(&mut news) {
            if tail.end() <= *printed {
                continue;
            }
            if let Some(gap) = tail.offset.checked_sub(*printed).filter(|&gap| gap > 0) {
                _ = writeln!(
                    new,
                    "\n[holdfast: {gap} bytes are not shown; the result will have them]"
                );
            }
            new.extend(&tail.bytes[printed.saturating_sub(tail.offset) as usize..]);
            *printed = tail.end();
            if *printed >= MAX_OUTPUT_BYTES {
                _ = writeln!(
                    new,
                    "\n[holdfast: cut here; a stream keeps its first {} MiB]",
                    MAX_OUTPUT_BYTES >> 20
                );
            }
        }
        let [stdout, stderr] = &news;
        match &self.sink {
            Sink::Apart => output::bytes(io::stdout(), stdout)?,
            Sink::Progress => output::bytes(io::stderr(), stdout)?,
            Sink::Json(fields) => {
                let mut line = fields.clone();
                line["stdout_base64"] = json!(BASE64_STANDARD.encode(stdout));
                line["stderr_base64"] = json!(BASE64_STANDARD.encode(stderr));
                return output::json(&line);
            }
        }
        output::bytes(io::stderr(), stderr)
    }
}
