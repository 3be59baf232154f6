//! Errors that say what the agent was doing: the console line is all that anyone will see.

use std::fmt::Display;
use std::io;

pub(crate) trait Doing<T> {
    /// Prefixes an error with "cannot `action`".
    fn doing(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {error}"))
        })
    }
}
