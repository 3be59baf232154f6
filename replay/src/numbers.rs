//! Times and shares, kept as whole millionths so that sums are exact.

use std::fmt;
use std::str::FromStr;

pub(crate) const MILLION: u64 = 1_000_000;

/// A time in a trace, or a length of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds {
    pub(crate) micros: u64,
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.micros / MILLION, self.micros % MILLION) {
            (whole, 0) => write!(f, "{whole}"),
            (whole, part) => write!(f, "{whole}.{}", format!("{part:06}").trim_end_matches('0')),
        }
    }
}

/// From 0% to 100%.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Share {
    millionths: u64,
}

/// Text that is not a share.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a share\nhelp: write a percentage from 0% to 100%, such as 2%")]
pub struct InvalidShare(String);

impl Share {
    /// Rounds down.
    pub(crate) fn of(self, count: u64) -> u64 {
        count * self.millionths / MILLION
    }
}

impl FromStr for Share {
    type Err = InvalidShare;

    /// A bare number other than 0 is refused: it could be a count, a fraction or a percentage.
    fn from_str(text: &str) -> Result<Self, InvalidShare> {
        let percent = if text == "0" { Some(text) } else { text.trim().strip_suffix('%') };
        percent
            .and_then(|number| number.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(|percent| Self { millionths: millionths(percent / 100.0) })
            .ok_or_else(|| InvalidShare(text.to_owned()))
    }
}

pub(crate) fn millionths(number: f64) -> u64 {
    // Apart, since the product for a large whole number would be rounded.
    number as u64 * MILLION + (number.fract() * MILLION as f64).round() as u64
}
