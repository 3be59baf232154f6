//! Errors, told apart by who has to act.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// The result of building part of a template.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why part of a template could not be built, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{problem}\nhelp: {help}")]
pub struct Error {
    problem: String,
    help: String,
    bad_input: bool,
}

impl Error {
    /// Whether the fault is in what the user gave, rather than in this machine or a registry.
    pub fn is_bad_input(&self) -> bool {
        self.bad_input
    }

    pub(crate) fn input(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: help.into(), bad_input: true }
    }

    pub(crate) fn host(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self { problem: problem.into(), help: help.into(), bad_input: false }
    }

    /// Names what the problem was found in.
    pub(crate) fn within(self, subject: impl Display) -> Self {
        Self { problem: format!("{subject}: {}", self.problem), ..self }
    }
}

/// The start of a text from an image or a registry, fit to be shown on one line.
pub(crate) fn excerpt(text: &str) -> String {
    /// Two or three lines of a terminal.
    const MAX_CHARACTERS: usize = 200;
    text.trim().chars().take(MAX_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Gives an I/O error its file, and says whose file it is.
pub(crate) trait IoContext<T> {
    /// The file is one that the user supplied.
    fn reading(self, path: &Path) -> Result<T>;
    /// The file is ours: scratch space, the cache or the output.
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            Error::input(
                format!("cannot read {}: {cause}", path.display()),
                "check that it exists, is complete, and that you may read it",
            )
        })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            Error::host(
                format!("cannot write {}: {cause}", path.display()),
                "check the folder's permissions and the free space on its disk",
            )
        })
    }
}
