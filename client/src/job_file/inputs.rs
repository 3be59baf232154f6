//! The local files and folders that every task of a job gets.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::document::{Document, Value};
use super::error::{InputError, Problem, quote};
use super::values;

/// They are named in the job's record. A folder counts as one, whatever it holds.
const MAX_INPUTS: usize = 1000;

/// A local file or folder, and where tasks find it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    /// Absolute, or relative to the task's working folder, which is itself `.`. No other path has
    /// a `.`, a `..`, a `//` or a final `/`.
    pub guest: String,
    /// Absolute, or relative to the current folder.
    pub local: PathBuf,
}

pub(super) fn read(document: &Document<'_>) -> Result<Vec<Input>, InputError> {
    let entries: Vec<(Option<&str>, &Value<'_>)> = match document.get("inputs") {
        Some(table) if table.get_ref().is_table() => {
            let entries = document.entries("inputs")?;
            document.check_length("inputs", table, entries.len(), MAX_INPUTS)?;
            entries.into_iter().map(|(guest, _, local)| (Some(guest), local)).collect()
        }
        list => {
            document.items("inputs", list, MAX_INPUTS)?.iter().map(|item| (None, item)).collect()
        }
    };
    let mut inputs: Vec<Input> = Vec::new();
    for (guest, value) in entries {
        let place = document.place(value);
        let local = document.constant("inputs", value, Ok)?;
        let input = check(document, guest, &local).map_err(|problem| problem.at(&place))?;
        if inputs.iter().any(|other| other.guest == input.guest) {
            return Err(place.error(
                format!("two inputs would both be {} in the task", quote(&input.guest)),
                r#"give each its own place: `inputs = { "guest path" = "local path" }`"#,
            ));
        }
        inputs.push(input);
    }
    Ok(inputs)
}

fn check(document: &Document<'_>, guest: Option<&str>, written: &str) -> Result<Input, Problem> {
    if written.is_empty() {
        return Err(Problem::new("an input's path is empty", "name a file or a folder"));
    }
    let local = document.file.file.parent().unwrap_or(".".as_ref()).join(written);
    let metadata = local.metadata().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Problem::new(
            format!("the input {} does not exist", quote(written)),
            "name a file or a folder, relative to this file and without wildcards",
        ),
        _ => Problem::new(
            format!("cannot read the input {}: {error}", quote(written)),
            "check the path and its permissions",
        ),
    })?;
    let guest = values::input_path(guest.unwrap_or_else(|| last_part(written)))?;
    if !metadata.is_dir() && (guest == "." || !metadata.is_file()) {
        return Err(Problem::new(
            format!("the input {} cannot become {} in the task", quote(written), quote(&guest)),
            "name a folder, or a regular file and a path that ends with its name",
        ));
    }
    Ok(Input { guest, local })
}

/// A folder that is written without a name gives its content.
fn last_part(path: &str) -> &str {
    match path.rsplit('/').find(|part| !part.is_empty()) {
        Some("..") => ".",
        part => part.unwrap_or(path),
    }
}
