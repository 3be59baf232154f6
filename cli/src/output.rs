//! Data goes to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::MultiProgress;
use serde::Serialize;
use tracing::Level;

use crate::failure::Failure;
use crate::logging;

/// Holds the progress bar, so that notes appear above it.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(crate) fn line(text: impl Display) -> Result<(), Failure> {
    bytes(io::stdout(), format!("{text}\n").as_bytes())
}

pub(crate) fn json(value: &impl Serialize) -> Result<(), Failure> {
    line(serde_json::to_string(value).map_err(Failure::unable)?)
}

pub(crate) fn bytes(mut stream: impl Write, bytes: &[u8]) -> Result<(), Failure> {
    stream.write_all(bytes).and_then(|()| stream.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::reader_left(),
        _ => Failure::unable(format_args!("cannot write the output: {error}")),
    })
}

/// Progress or advice.
pub(crate) fn note(text: impl Display) {
    logging::say(Level::INFO, text);
}

/// That nobody reads it is no reason to stop.
pub(crate) fn to_standard_error(text: impl Display) {
    let text: String = text.to_string().lines().map(|line| harmless(line) + "\n").collect();
    BARS.suspend(|| drop(io::stderr().write_all(text.as_bytes())));
}

/// Text that cannot move a terminal's cursor, change its colours or reorder what follows.
pub(crate) fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if commands_a_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub(crate) fn commands_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// As precise as a person wants it.
pub(crate) fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        60..3_600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3_600..86_400 => format!("{}h {}m", seconds / 3_600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3_600 % 24),
    }
}

/// `1 task`, `2 tasks`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_cannot_command_the_terminal() {
        assert_eq!(harmless("a\x1b[2J\r\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\u{9b}\u{202e}é");
    }

    #[test]
    fn spans_keep_two_units_at_most() {
        let shown = [70, 1_250, 61_000, 3_720_000, 90_000_000].map(Duration::from_millis).map(span);
        assert_eq!(shown, ["70ms", "1.2s", "1m 1s", "1h 2m", "1d 1h"]);
    }
}
