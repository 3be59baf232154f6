//! What sets workers and jobs apart, besides their size.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Every status carries its worker's labels, and every slice those that its jobs require.
pub const MAX_LABELS: usize = 32;

/// As long as a cloud's own tags, near enough.
const MAX_LABEL_BYTES: usize = 128;

/// Text that is not an architecture, a tier or a label.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTrait {
    /// Of an [`Arch`].
    #[error("{0:?} is not an architecture\nhelp: write amd64 or arm64")]
    Arch(String),
    /// Of a [`Tier`].
    #[error("{0:?} is not a tier\nhelp: write \"paid\" or \"free\"")]
    Tier(String),
    /// Of a [`Label`].
    #[error(
        "{0:?} is not a label\nhelp: give it a key and a value, as in gpu=a100, each of 1 to \
         {MAX_LABEL_BYTES} letters, digits and `._-/:`"
    )]
    Label(String),
}

/// The instruction set of a template, and of the workers that can boot it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arch {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Arch {
    /// That of this program.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// As Debian and OCI spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl FromStr for Arch {
    type Err = InvalidTrait;

    fn from_str(text: &str) -> Result<Self, InvalidTrait> {
        match text.trim().to_lowercase().trim_start_matches("linux/") {
            "amd64" | "x86_64" | "x86-64" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            _ => Err(InvalidTrait::Arch(text.to_owned())),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Sandboxes of the two tiers are kept on different workers, where there is room for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// Of those who pay.
    Paid,
    /// Of those who do not.
    Free,
}

impl FromStr for Tier {
    type Err = InvalidTrait;

    fn from_str(text: &str) -> Result<Self, InvalidTrait> {
        match text.trim().to_lowercase().as_str() {
            "paid" => Ok(Self::Paid),
            "free" => Ok(Self::Free),
            _ => Err(InvalidTrait::Tier(text.to_owned())),
        }
    }
}

/// A worker's labels, or those that a job requires, by key.
pub type Labels = BTreeMap<String, String>;

/// One `KEY=VALUE`, checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    /// What it is about.
    pub key: String,
    /// What it says.
    pub value: String,
}

impl FromStr for Label {
    type Err = InvalidTrait;

    fn from_str(text: &str) -> Result<Self, InvalidTrait> {
        let is_plain = |part: &str| {
            (1..=MAX_LABEL_BYTES).contains(&part.len())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte))
        };
        match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if is_plain(key) && is_plain(value) => {
                Ok(Self { key: key.to_owned(), value: value.to_owned() })
            }
            _ => Err(InvalidTrait::Label(text.to_owned())),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}
