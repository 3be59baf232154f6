//! The hashes by which the parts of an image name each other.

use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use crate::error::excerpt;

/// `sha256:` and 64 hexadecimal digits, so it is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Digest(String);

impl Digest {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    /// The digest in a file's name, such as `blobs/sha256/HEX`, `HEX.json` or `sha256:HEX`.
    pub(super) fn in_name(name: &str) -> Option<Self> {
        name.split(['/', '.', ':']).find_map(|word| format!("sha256:{word}").try_into().ok())
    }

    /// Where a layout keeps the blob.
    pub(super) fn file_name(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }

    fn finish(hasher: Sha256) -> Self {
        Self(format!("sha256:{}", hex::encode(hasher.finalize())))
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        match text.strip_prefix("sha256:") {
            Some(hex) if hex.len() == 64 && hex.bytes().all(is_digit) => Ok(Self(text)),
            _ => Err(format!("\"{}\" is not a SHA-256 digest", excerpt(&text))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Hashes what is read through it.
pub(super) struct Hashed<R> {
    input: R,
    hasher: Sha256,
    /// Why `input` failed. Those that read through decoders could not tell that from bad data.
    pub(super) failure: Option<io::Error>,
}

impl<R> Hashed<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, hasher: Sha256::new(), failure: None }
    }

    pub(super) fn digest(self) -> Digest {
        Digest::finish(self.hasher)
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.input.read(buffer) {
            Ok(length) => {
                self.hasher.update(&buffer[..length]);
                Ok(length)
            }
            Err(error) => {
                let copy = io::Error::other(error.to_string());
                self.failure.get_or_insert(error);
                Err(copy)
            }
        }
    }
}
