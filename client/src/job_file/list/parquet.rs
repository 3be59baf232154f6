//! Parquet as rows. Only the columns that the job uses are decoded.

mod footer;
mod pages;
mod text;
mod thrift;

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow_array::RecordBatch;
use bucket_layout::MAX_TASKS;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use super::{Reader, Row, too_many_tasks};
use crate::job_file::columns::Columns;
use crate::job_file::encoding::{MAX_UNPACKED_BYTES, too_much_data, unreadable};
use crate::job_file::error::{InputError, Place, Problem};

/// Few, since each may be as large as a task.
const BATCH_ROWS: usize = 32;

pub(super) struct Parquet {
    batches: ParquetRecordBatchReader,
    file: Place,
    /// For each slot, its column in a batch.
    positions: Vec<Option<usize>>,
    batch: Option<RecordBatch>,
    next_in_batch: usize,
    rows_read: u32,
    rows: u32,
    /// A dictionary can make far more text than its pages hold.
    text_bytes: u64,
}

impl Parquet {
    pub(super) fn open(source: File, file: Place, columns: &Columns) -> Result<Self, InputError> {
        let here = |problem: Problem| problem.at(&file);
        footer::check(&source).map_err(here)?;
        let copy = source.try_clone().map_err(unreadable).map_err(here)?;
        let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(copy).map_err(damaged))
            .map_err(here)?;
        let rows = count_rows(builder.metadata(), &file)?;

        let names: Vec<_> = builder.schema().fields().iter().map(|it| it.name().as_str()).collect();
        let positions = columns.locate(&names, &file)?;
        let mut used: Vec<_> = positions.iter().flatten().copied().collect();
        used.sort_unstable();
        used.dedup();
        let positions = positions.iter().map(|&at| used.binary_search(&at?).ok()).collect();
        let batches = guarded(|| {
            let mask = ProjectionMask::roots(builder.parquet_schema(), used);
            pages::check(source, builder.metadata(), &mask)?;
            builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)
        })
        .map_err(here)?;
        let (batch, next_in_batch, rows_read, text_bytes) = (None, 0, 0, 0);
        Ok(Self { batches, file, positions, batch, next_in_batch, rows_read, rows, text_bytes })
    }

    fn fill(&mut self, row: &mut Row) -> Result<bool, Problem> {
        while self.batch.as_ref().is_none_or(|batch| self.next_in_batch == batch.num_rows()) {
            (self.batch, self.next_in_batch) =
                (self.batches.next().transpose().map_err(damaged)?, 0);
            if self.batch.is_none() {
                break;
            }
        }
        let batch = match (&self.batch, self.rows_read < self.rows) {
            (Some(batch), true) => batch,
            (None, false) => return Ok(false),
            _ => return Err(damaged("its pages and its footer disagree on the number of rows")),
        };
        for (position, value) in self.positions.iter().zip(&mut row.values) {
            let Some(position) = *position else { continue };
            let name = batch.schema_ref().field(position).name();
            text::write(name, batch.column(position), self.next_in_batch, value)?;
            self.text_bytes += value.len() as u64;
        }
        self.next_in_batch += 1;
        self.rows_read += 1;
        if self.text_bytes > MAX_UNPACKED_BYTES { Err(too_much_data()) } else { Ok(true) }
    }
}

impl Reader for Parquet {
    fn read(&mut self, row: &mut Row) -> Result<bool, InputError> {
        row.place = self.file.row(self.rows_read + 1);
        guarded(|| self.fill(row)).map_err(|problem| problem.at(&row.place))
    }
}

fn count_rows(metadata: &ParquetMetaData, file: &Place) -> Result<u32, InputError> {
    let mut groups = metadata.row_groups().iter().map(|group| u64::try_from(group.num_rows()).ok());
    let rows = groups.try_fold(0, |sum: u64, rows| sum.checked_add(rows?));
    match rows.filter(|&rows| metadata.file_metadata().num_rows().try_into() == Ok(rows)) {
        Some(rows @ ..=MAX_TASKS) => Ok(rows as u32),
        Some(_) => Err(too_many_tasks(file)),
        None => Err(damaged("its footer gives two numbers of rows").at(file)),
    }
}

fn damaged(cause: impl Display) -> Problem {
    let cause = format!("the Parquet file is damaged: {}", Problem::of(cause).cause);
    Problem::new(cause, "copy or write it again")
}

/// The parquet crate panics on some damage. That becomes an error, and prints nothing.
fn guarded<T>(decode: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                report(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_GUARDED.set(false);
    outcome.unwrap_or_else(|_| Err(damaged("it cannot be decoded")))
}
