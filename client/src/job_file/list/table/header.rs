//! Finds a table's separator and its header: the first record that names the job's columns.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::records::Records;
use crate::job_file::columns::{Columns, fold};
use crate::job_file::error::{InputError, Place, closest};
use crate::job_file::list::Hint;

/// Room for a title and the details of an export.
const MAX_RECORDS_ABOVE: usize = 50;

/// One record, as one separator splits it.
struct Candidate {
    separator: u8,
    line: u32,
    /// Cells that are not blank.
    width: usize,
    records_above: usize,
    widest_above: usize,
    /// How many of the job's columns it lacks.
    missing: usize,
    has_near_miss: bool,
}

/// Gives the separator and the line. If no record will do, it gives the likeliest, to be refused.
pub(super) fn find(
    sample: &str,
    file: &Place,
    hint: Hint,
    columns: &Columns,
) -> Result<(u8, u32), InputError> {
    let declared = declared_separator(sample);
    // The first wins where nothing tells them apart, as in a table of one column.
    let separators = match &declared {
        Some(separator) => std::slice::from_ref(separator),
        None if hint == Hint::Tsv => b"\t,;",
        None => b",;\t",
    };
    let first_line = if declared.is_some() { 2 } else { 1 };
    let candidates: Vec<_> = separators
        .iter()
        .flat_map(|&separator| candidates(sample, file, separator, first_line, columns))
        .collect();
    let rank = |it: &&Candidate| (it.missing, !it.has_near_miss, it.line, Reverse(it.width));
    let Some(best) = candidates.iter().min_by_key(rank) else {
        return Ok((separators[0], first_line));
    };
    // A line seems to be one column to every separator but its own, which may have met a flaw in it.
    let split_it =
        |separator| candidates.iter().any(|it| (it.separator, it.line) == (separator, best.line));
    if best.width == 1
        && let Some(&own) = separators.iter().find(|&&it| !split_it(it))
    {
        return Ok((own, best.line));
    }
    // What stands above a header is skipped only if it is too narrow to be part of the table.
    let header = if best.width == 1 {
        let is_next = |it: &&Candidate| it.records_above == best.records_above + 1;
        candidates.iter().filter(is_next).find(|it| it.missing == 0 && it.width > 1)
    } else {
        None
    };
    let has_wide_title = best.missing == 0 && best.widest_above >= best.width.max(1);
    match header.or(has_wide_title.then_some(best)) {
        None => Ok((best.separator, best.line)),
        Some(header) => Err(file.line(header.line).error(
            "this looks like the header, but what is above it could be a title or a part of the table",
            "remove the lines above the header",
        )),
    }
}

/// Excel's first line, such as `sep=;`.
fn declared_separator(sample: &str) -> Option<u8> {
    let line = sample.split(['\r', '\n']).next()?.trim_matches('"').to_ascii_lowercase();
    match *line.strip_prefix("sep=")?.as_bytes() {
        [separator] if separator == b'\t' || separator.is_ascii_punctuation() => Some(separator),
        _ => None,
    }
}

fn candidates(
    sample: &str,
    file: &Place,
    separator: u8,
    first_line: u32,
    columns: &Columns,
) -> Vec<Candidate> {
    let mut records = Records::new(sample.as_bytes(), file.clone(), separator);
    let mut candidates: Vec<Candidate> = Vec::new();
    while candidates.len() <= MAX_RECORDS_ABOVE
        && let Ok(Some(record)) = records.next()
    {
        if record.line < first_line {
            continue;
        }
        let names: HashSet<_> = record.cells().map(fold).collect();
        let missing: Vec<_> =
            columns.required().filter(|column| !names.contains(&fold(&column.name))).collect();
        candidates.push(Candidate {
            separator,
            line: record.line,
            width: record.cells().filter(|cell| !cell.trim().is_empty()).count(),
            records_above: candidates.len(),
            widest_above: candidates.last().map_or(0, |last| last.width.max(last.widest_above)),
            missing: missing.len(),
            has_near_miss: missing
                .first()
                .is_some_and(|column| closest(&column.name, record.cells()).is_some()),
        });
    }
    candidates
}
