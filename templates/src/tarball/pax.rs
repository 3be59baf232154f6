//! An entry's extended header.
//!
//! The `tar` crate splits records at line feeds, and so loses a name or a capability that holds
//! that byte. Here they are split by their stated lengths.

use std::io;
use std::time::Duration;

const BLOCK_BYTES: usize = 512;

/// Keys and their values.
pub(super) struct Pax<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Pax<'a> {
    /// Finds the records in `headers`: all that lies between two entries' content.
    pub(super) fn among(headers: &'a [u8]) -> io::Result<Self> {
        let mut text = extended_header(headers).unwrap_or_default();
        let mut records = Vec::new();
        while !text.is_empty() {
            records.push(take_record(&mut text).ok_or_else(malformed)?);
        }
        Ok(Self(records))
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a [u8]> {
        let (_, value) = self.0.iter().rfind(|(name, _)| *name == key.as_bytes())?;
        Some(*value).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, key: &str) -> io::Result<Option<u64>> {
        self.get(key).map(|value| decimal(value).ok_or_else(malformed)).transpose()
    }

    /// Seconds since 1970, with any fraction. `None` if it is not a time between then and 2106.
    pub(super) fn time(&self, key: &str) -> Option<Duration> {
        let text = str::from_utf8(self.get(key)?).ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let nanoseconds = format!("{fraction:0<9.9}").parse().ok()?;
        Some(Duration::new(seconds.parse::<u32>().ok()?.into(), nanoseconds))
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.0.iter().any(|(key, _)| key.starts_with(b"GNU.sparse."))
    }
}

fn extended_header(headers: &[u8]) -> Option<&[u8]> {
    // First comes the padding of the previous entry's content.
    let mut rest = &headers[headers.len() % BLOCK_BYTES..];
    loop {
        let (header, after) = rest.split_at_checked(BLOCK_BYTES)?;
        let header = tar::Header::from_byte_slice(header);
        let data = after.get(..usize::try_from(header.entry_size().ok()?).ok()?)?;
        match header.entry_type() {
            tar::EntryType::XHeader => return Some(data),
            tar::EntryType::GNULongName | tar::EntryType::GNULongLink => {}
            _ => return None,
        }
        rest = after.get(data.len().next_multiple_of(BLOCK_BYTES)..)?;
    }
}

/// Takes `LENGTH KEY=VALUE\n` from the front of `text`. The length counts its own digits.
fn take_record<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let space = memchr::memchr(b' ', text)?;
    let record = text.split_off(..usize::try_from(decimal(&text[..space])?).ok()?)?;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = memchr::memchr(b'=', pair)?;
    Some((&pair[..equals], &pair[equals + 1..]))
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn malformed() -> io::Error {
    io::Error::other("an extended header is malformed")
}
