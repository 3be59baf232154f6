//! A blob as one stream, however often its connection breaks.

use std::io::{self, Read};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_RANGE, RANGE};

use super::Repository;
use super::link::describe;
use super::patience::Patience;
use crate::Result;

/// After this much, earlier breaks are forgiven. With less, a trickle could go on for days.
const PROGRESS_BYTES: u64 = 1 << 20;

pub(super) struct Download<'a> {
    repository: &'a Repository,
    path: String,
    bytes: u64,
    done: u64,
    /// At the position `done`.
    response: Option<Response>,
    patience: Patience,
    forgiven_at: u64,
}

impl<'a> Download<'a> {
    pub(super) fn new(repository: &'a Repository, path: String, bytes: u64) -> Self {
        let patience = Patience::default();
        Self { repository, path, bytes, done: 0, response: None, patience, forgiven_at: 0 }
    }

    fn read_with_retries(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let response = match self.response.take() {
                Some(response) => Ok(response),
                None => self.resume()?,
            };
            let cause =
                match response.and_then(|mut response| Ok((response.read(buffer)?, response))) {
                    Ok((0, _)) => "the blob is shorter than its manifest says".to_owned(),
                    Ok((length, response)) => {
                        self.response = Some(response);
                        self.done += length as u64;
                        return Ok(length);
                    }
                    Err(cause) => describe(&cause),
                };
            if self.done - self.forgiven_at >= PROGRESS_BYTES {
                (self.patience, self.forgiven_at) = (Patience::default(), self.done);
            }
            self.patience.after_failure(&self.repository.link.host, &cause)?;
        }
    }

    /// Asks for the rest. The inner error is worth another try.
    fn resume(&self) -> Result<io::Result<Response>> {
        let range = format!("bytes={}-", self.done);
        let mut response =
            self.repository.get(&self.path, (self.done > 0).then_some((RANGE, &range)))?;
        // A registry may ignore the range, or begin earlier than it was asked to.
        let start = match response.status() {
            StatusCode::PARTIAL_CONTENT => range_start(&response),
            _ => Some(0),
        };
        let Some(known) = start.and_then(|start| self.done.checked_sub(start)) else {
            return Ok(Err(io::Error::other("it sent another range than was asked for")));
        };
        let skipped = io::copy(&mut response.by_ref().take(known), &mut io::sink());
        Ok(skipped.map(|_| response))
    }
}

fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split('-').next()?.parse().ok()
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.bytes - self.done).min(buffer.len() as u64) as usize {
            0 => Ok(0),
            wanted => self.read_with_retries(&mut buffer[..wanted]).map_err(io::Error::other),
        }
    }
}
