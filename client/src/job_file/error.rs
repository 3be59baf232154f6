//! Errors that name a file, a line, a cause and the next step.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The user's own text is cut here, so that a huge value cannot flood a terminal.
const MAX_QUOTED_CHARS: usize = 80;

/// Another crate's message may quote that text too.
const MAX_CAUSE_CHARS: usize = 240;

/// Something wrong in a job file or a task list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {}\nhelp: {}", problem.cause, problem.help)]
pub struct InputError {
    place: Place,
    problem: Problem,
}

/// A file, or one of its lines or rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) file: Arc<Path>,
    /// From 1.
    pub(crate) number: Option<u32>,
    /// What the number counts.
    pub(crate) unit: &'static str,
}

impl Place {
    pub(crate) fn file(file: &Path) -> Self {
        Self { file: file.into(), number: None, unit: "line" }
    }

    pub(crate) fn line(&self, number: u32) -> Self {
        Self { file: self.file.clone(), number: Some(number), unit: "line" }
    }

    pub(crate) fn row(&self, number: u32) -> Self {
        Self { unit: "row", ..self.line(number) }
    }

    pub(crate) fn error(&self, cause: impl Into<String>, help: impl Into<String>) -> InputError {
        Problem::new(cause, help).at(self)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.number.map_or(Ok(()), |number| write!(f, ", {} {number}", self.unit))
    }
}

/// An error that does not know its place yet.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Problem {
    pub(crate) cause: String,
    pub(crate) help: String,
}

impl Problem {
    pub(crate) fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: help.into() }
    }

    /// From one of Holdfast's own errors, which all end with a line of help.
    pub(crate) fn of(error: impl fmt::Display) -> Self {
        let text = error.to_string();
        let (cause, help) = text.rsplit_once("\nhelp: ").unwrap_or((&text, "correct it"));
        Self::new(clip(cause, MAX_CAUSE_CHARS), help)
    }

    pub(crate) fn at(self, place: &Place) -> InputError {
        InputError { place: place.clone(), problem: self }
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is near enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.trim().to_lowercase();
    let word = fold(word);
    let length = word.chars().count();
    let max_edits = (length / 3).clamp(1, 4);
    candidates
        .into_iter()
        .map(|candidate| (fold(candidate), candidate))
        // The distance takes quadratic time, and nobody types a name this long.
        .filter(|(folded, _)| length.max(folded.chars().count()) <= MAX_CAUSE_CHARS)
        .map(|(folded, candidate)| (strsim::osa_distance(&word, &folded), candidate))
        .filter(|&(edits, _)| edits <= max_edits && edits < length)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, candidate)| candidate)
}

/// Help for an unknown `word`: the nearest of `known`, then the list of them.
pub(crate) fn suggest(word: &str, kind: &str, known: &[&str]) -> String {
    const MAX_LISTED: usize = 40;
    let mut listed: Vec<_> =
        known.iter().take(MAX_LISTED).map(|name| clip(name, MAX_QUOTED_CHARS)).collect();
    if known.len() > MAX_LISTED {
        listed.push(format!("and {} more", known.len() - MAX_LISTED));
    }
    let listed = listed.join(", ");
    match closest(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean {}? The {kind} are {listed}.", quote(nearest)),
        None if known.is_empty() => format!("there are no {kind} at all."),
        None => format!("the {kind} are {listed}."),
    }
}

/// The user's text in backticks, short and on one line.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", clip(text, MAX_QUOTED_CHARS))
}

fn clip(text: &str, max_chars: usize) -> String {
    let mut clipped = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == max_chars => return clipped + "…",
            '"' | '\'' | '\\' => clipped.push(c),
            _ => clipped.extend(c.escape_debug()),
        }
    }
    clipped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_is_suggested() {
        let known = ["id", "prompt", "timeout", "task_id"];
        for (word, expected) in [
            ("promt", Some("prompt")),
            ("PROMPT ", Some("prompt")),
            ("timeuot", Some("timeout")),
            ("taskId", Some("task_id")),
            ("network", None),
            ("d", None),
        ] {
            assert_eq!(closest(word, known), expected, "{word}");
        }
    }
}
