//! Attempts that are not a task's accepted result.

use bucket_layout::Flaw;
use bucket_layout::report::Manifest;
use bytes::Bytes;

use crate::columns::{batch, column, field};
use crate::file::{self, Verified};
use crate::row::Row;

const SUPERSEDED: &str = "superseded";

/// A row of `reports/attempts/`.
#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    /// How it went.
    pub row: Row,
    /// It would have been the result, had its worker not been declared lost.
    pub superseded: bool,
}

impl Attempt {
    /// Lays out a file of them.
    pub fn encode(attempts: Vec<Self>) -> Bytes {
        let (rows, superseded): (Vec<Row>, Vec<bool>) =
            attempts.into_iter().map(|it| (it.row, it.superseded)).unzip();
        let columns =
            Row::columns(&rows).into_iter().chain([column(SUPERSEDED, superseded.iter())]);
        file::encode(&batch(columns), &Manifest::default())
    }

    /// Checks a file of them, and reads it.
    pub fn decode(bytes: Bytes) -> Result<Vec<Self>, Flaw> {
        Verified::new(bytes)?.rows(|batch, at| {
            Ok(Self { row: Row::at(batch, at)?, superseded: field(batch, SUPERSEDED, at)? })
        })
    }
}
