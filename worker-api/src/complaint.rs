//! What a guest says about a file that it could not move.

use std::fmt;

const MAX_BYTES: usize = 1000;

/// The start of a transfer's standard error.
#[derive(Debug, Default)]
pub struct Complaint(Vec<u8>);

impl Complaint {
    /// Drops what is beyond the limit.
    pub fn hear(&mut self, data: &[u8]) {
        self.0.extend(data.iter().take(MAX_BYTES - self.0.len()));
    }
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim())
    }
}
