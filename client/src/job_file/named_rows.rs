//! Named columns from any file that could be a task list, for those who read something else.

use std::path::Path;

use super::columns::Columns;
use super::error::{InputError, quote};
use super::list::{self, Reader, Row};

/// A table that is read a row at a time.
pub struct NamedRows {
    reader: Box<dyn Reader>,
    columns: Columns,
    row: Row,
}

impl NamedRows {
    /// Opens a file, or standard input for `-`. An optional column that it lacks is always empty.
    pub fn open(path: &Path, required: &[&str], optional: &[&str]) -> Result<Self, InputError> {
        let columns = Columns::fixed(required, optional);
        let values = vec![String::new(); columns.all().len()];
        let row = Row { place: list::place(path), values };
        Ok(Self { reader: list::open(path, &columns)?, columns, row })
    }

    /// Says whether there was another row.
    pub fn advance(&mut self) -> Result<bool, InputError> {
        self.reader.read(&mut self.row)
    }

    /// This row's value in a column. They count from 0, the required ones first.
    pub fn value(&self, column: usize) -> &str {
        &self.row.values[column]
    }

    /// An error at this row.
    pub fn error(&self, cause: &str, help: &str) -> InputError {
        self.row.place.error(cause, help)
    }

    /// An error that quotes one of this row's values, and goes on with its `flaw`.
    pub fn bad_value(&self, column: usize, flaw: &str, help: &str) -> InputError {
        let (name, value) = (&self.columns.all()[column].name, quote(self.value(column)));
        self.error(&format!("{name} is {value}, which {flaw}"), help)
    }
}
