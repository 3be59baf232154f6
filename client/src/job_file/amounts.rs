//! Sizes and durations, in the spellings that people bring from other tools.

use std::time::Duration;

use bucket_layout::Mebibytes;
use jiff::{Span, SpanRelativeTo};

use super::error::{Problem, quote};

pub(super) fn size(text: &str) -> Result<Mebibytes, Problem> {
    text.parse().map_err(|_| {
        let help = "write a number with a unit and no comma, such as \"512MiB\" or \"1.5GiB\"";
        Problem::new(format!("{} is not a size", quote(text)), help)
    })
}

pub(super) fn duration(text: &str) -> Result<Duration, Problem> {
    // In capitals, `10M` would be ten months.
    let plain = text.to_lowercase().replace(char::is_whitespace, " ");
    let plain = plain.trim().replace(", ", " ").replace(" and ", " ");
    humantime::parse_duration(&plain).ok().or_else(|| clock_or_iso(&plain)).ok_or_else(|| {
        let help = "write a number with a unit and no comma, such as \"90s\" or \"1h 30m\", \
                    or hours, minutes and seconds, as in \"01:30:00\"";
        Problem::new(format!("{} is not a duration", quote(text)), help)
    })
}

fn clock_or_iso(text: &str) -> Option<Duration> {
    // To jiff, `1,000s` is one second.
    let span: Span = text.parse().ok().filter(|_| !text.contains(','))?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}
