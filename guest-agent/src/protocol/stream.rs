//! Standard output and standard error.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both streams.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// A value for each [`Stream`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerStream<T> {
    /// The value for standard output.
    pub stdout: T,
    /// The value for standard error.
    pub stderr: T,
}

impl<T> PerStream<T> {
    /// Applies `f` to both values.
    pub fn map<U>(&self, f: impl Fn(&T) -> U) -> PerStream<U> {
        PerStream { stdout: f(&self.stdout), stderr: f(&self.stderr) }
    }
}

impl<T> Index<Stream> for PerStream<T> {
    type Output = T;

    fn index(&self, stream: Stream) -> &T {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

impl<T> IndexMut<Stream> for PerStream<T> {
    fn index_mut(&mut self, stream: Stream) -> &mut T {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}
