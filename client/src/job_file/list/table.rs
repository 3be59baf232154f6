//! CSV and TSV as rows. A record that does not line up with the header is an error.

mod header;
mod records;

use std::io::BufReader;

use self::records::{Record, Records};
use super::{Hint, Reader, Row, no_tasks};
use crate::job_file::columns::Columns;
use crate::job_file::encoding::Stream;
use crate::job_file::error::{InputError, Place, Problem, quote};

pub(super) struct Table {
    records: Records<BufReader<Stream>>,
    file: Place,
    header: Header,
    /// For each slot, its column.
    positions: Vec<Option<usize>>,
}

struct Header {
    line: u32,
    /// With their padding.
    names: Vec<String>,
    /// How many there are up to the last that is not blank.
    width: usize,
    /// How many more empty cells the first row has. All must, or a stray separator could hide there.
    surplus: Option<usize>,
}

impl Table {
    pub(super) fn open(
        text: BufReader<Stream>,
        sample: &str,
        file: Place,
        hint: Hint,
        columns: &Columns,
    ) -> Result<Self, InputError> {
        let (separator, line) = header::find(sample, &file, hint, columns)?;
        let mut records = Records::new(text, file.clone(), separator);
        let header = loop {
            let record = records.next()?.ok_or_else(|| no_tasks(&file))?;
            if record.line >= line {
                break Header::new(record);
            }
        };
        let names: Vec<_> = header.names.iter().map(String::as_str).collect();
        let positions = columns.locate(&names, &file.line(header.line))?;
        Ok(Self { records, file, header, positions })
    }
}

impl Reader for Table {
    fn read(&mut self, row: &mut Row) -> Result<bool, InputError> {
        let Some(record) = self.records.next()? else { return Ok(false) };
        row.place = self.file.line(record.line);
        self.header.check(record).map_err(|problem| problem.at(&row.place))?;
        for (position, value) in self.positions.iter().zip(&mut row.values) {
            let Some(position) = *position else { continue };
            let mut text = record.cell(position);
            if !record.is_quoted(position) {
                let name = &self.header.names[position];
                text = unpadded(text, name).map_err(|problem| problem.at(&row.place))?;
            }
            value.clear();
            value.push_str(text);
            // Whatever gave the file its line ends gave them to the lines of this value too.
            if record.ending != "\n" && value.contains('\r') {
                *value = value.replace("\r\n", "\n").replace(record.ending, "\n");
            }
        }
        Ok(true)
    }
}

impl Header {
    fn new(record: &Record) -> Self {
        let names: Vec<_> = record.cells().map(str::to_owned).collect();
        let width = names.iter().rposition(|name| !name.trim().is_empty()).map_or(1, |at| at + 1);
        Self { line: record.line, names, width, surplus: None }
    }

    fn check(&mut self, record: &Record) -> Result<(), Problem> {
        let (count, width, line) = (record.len(), self.width, self.line);
        let surplus = count.saturating_sub(self.names.len());
        let spills = (width..count).any(|position| !record.cell(position).trim().is_empty());
        if count < width {
            return Err(Problem::new(
                format!("the row has only {count} of the {width} columns that line {line} names"),
                "complete or remove it, and put any value that has a line break in \"quotes\"",
            ));
        }
        if spills || (surplus > 0 && self.surplus == Some(0)) {
            return Err(Problem::new(
                format!("the row has {count} values, but line {line} names only {width}"),
                "put any value that holds the separator in \"quotes\", name every column, \
                 and remove any title above the names",
            ));
        }
        if surplus != *self.surplus.get_or_insert(surplus) {
            return Err(Problem::new(
                format!("the row has {count} values, and the first row has another number"),
                "in both, put any value that holds the separator in \"quotes\"",
            ));
        }
        let is_name = |(cell, name): (&str, &String)| {
            cell.trim_start_matches('\u{feff}').trim().eq_ignore_ascii_case(name.trim())
        };
        if width > 1 && record.cells().zip(&self.names).all(is_name) {
            let help = "remove it: files that are joined need only the first one's header";
            return Err(Problem::new("the row repeats the header", help));
        }
        Ok(())
    }
}

/// Spaces belong to a value, unless its column's name has them on that side too.
fn unpadded<'a>(value: &'a str, name: &str) -> Result<&'a str, Problem> {
    // One space after each separator is a common way to type a table.
    let text = value.strip_prefix(' ').filter(|_| name.starts_with(' ')).unwrap_or(value);
    let both = |is_padded: fn(&str) -> bool| is_padded(name) && is_padded(text);
    if both(|text| text.starts_with(' ')) || both(|text| text.ends_with(' ')) {
        return Err(Problem::new(
            format!("the spaces around {} may be padding, as in {}", quote(value), quote(name)),
            "remove the padding from the header, and from the values unless it belongs to them",
        ));
    }
    Ok(text)
}
