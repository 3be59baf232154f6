//! What each setting may hold: only what a guest can take.

use std::time::Duration;

use bucket_layout::{Cpus, Mebibytes, Task};

use super::error::{Problem, quote};

/// An id is repeated in every report of its task, and typed into `holdfast logs`.
const MAX_ID_BYTES: usize = 1024;

/// Linux's limit for one argument or one `NAME=value`, less the terminator.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;

/// Half of what Linux allows a new process. The rest is for the template's own variables.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// Linux counts a pointer and a terminator with each word.
const WORD_OVERHEAD_BYTES: usize = 9;

/// `PATH_MAX`, less the terminator.
const MAX_PATH_BYTES: usize = 4095;

/// `NAME_MAX`.
const MAX_FILE_NAME_BYTES: usize = 255;

/// What QEMU can give an x86 guest without an IOMMU.
const MAX_CPUS: Cpus = Cpus(255);

/// The kernel and its initramfs do not boot in less.
const MIN_MEMORY: Mebibytes = Mebibytes(128);

/// Far above any batch task, and far below where a deadline overflows.
const MAX_TIMEOUT_DAYS: u64 = 365;

const USE_STDIN: &str = "pass such text in `stdin` or `files`";

pub(super) fn id(text: String) -> Result<String, Problem> {
    let flaw = if text.trim().is_empty() {
        "is empty".to_owned()
    } else if text.len() > MAX_ID_BYTES {
        format!("is over the limit of {MAX_ID_BYTES} bytes")
    } else if text.contains(char::is_control) {
        "has a line break or another control character".to_owned()
    } else {
        return Ok(text);
    };
    let help = "make it from a short, unique column, or leave `id` out to number the tasks";
    Err(Problem::new(format!("the id {} {flaw}", quote(&text)), help))
}

pub(super) fn program(text: String) -> Result<String, Problem> {
    if text.trim().is_empty() {
        return Err(Problem::new("the program's name is empty", "start `command` with a program"));
    }
    word(text)
}

/// An argument, or a variable's value.
pub(super) fn word(text: String) -> Result<String, Problem> {
    if text.contains('\0') {
        return Err(Problem::new("an argument or a variable cannot hold a NUL", USE_STDIN));
    }
    fits_in_a_word(text.len()).map(|()| text)
}

fn fits_in_a_word(bytes: usize) -> Result<(), Problem> {
    if bytes <= MAX_WORD_BYTES {
        return Ok(());
    }
    let cause =
        format!("an argument or a variable has {bytes} bytes; the limit is {MAX_WORD_BYTES}");
    Err(Problem::new(cause, USE_STDIN))
}

pub(super) fn variable_name(text: &str) -> Result<String, Problem> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_allowed) {
        return Ok(text.to_owned());
    }
    Err(Problem::new(
        format!("{} is not a variable's name", quote(text)),
        "use letters, digits, `_`, `.` and `-`, and do not start with a digit",
    ))
}

pub(super) fn file_path(text: String) -> Result<String, Problem> {
    let parts = || text.split('/').skip(1);
    let (flaw, help) = if !text.starts_with('/') {
        ("is not absolute", "start it with `/`, as in \"/task/input.txt\"".to_owned())
    } else if text.contains('\0') || parts().any(|part| matches!(part, "" | "." | "..")) {
        ("does not plainly name a file", "leave out `.`, `..`, `//`, NUL and a final `/`".into())
    } else if text.len() > MAX_PATH_BYTES || parts().any(|part| part.len() > MAX_FILE_NAME_BYTES) {
        let help = format!("use at most {MAX_PATH_BYTES} bytes, and {MAX_FILE_NAME_BYTES} a part");
        ("is too long", help)
    } else {
        return Ok(text);
    };
    Err(Problem::new(format!("the path {} {flaw}", quote(&text)), help))
}

pub(super) fn cpus(text: String) -> Result<Cpus, Problem> {
    // A data frame writes 2 as 2.0 once its column has had a gap.
    let cpus: Cpus = text.strip_suffix(".0").unwrap_or(&text).parse().map_err(Problem::of)?;
    if cpus > MAX_CPUS {
        let help = format!("ask for at most {MAX_CPUS}");
        return Err(Problem::new(format!("no sandbox can have {cpus}"), help));
    }
    Ok(cpus)
}

pub(super) fn memory(text: String) -> Result<Mebibytes, Problem> {
    let memory: Mebibytes = text.parse().map_err(Problem::of)?;
    if memory < MIN_MEMORY {
        let help = format!("ask for at least {MIN_MEMORY}");
        return Err(Problem::new(format!("{memory} of memory is too little to boot in"), help));
    }
    Ok(memory)
}

pub(super) fn timeout(text: String) -> Result<Duration, Problem> {
    let flaw = match humantime::parse_duration(text.trim()) {
        Err(_) => "is not a duration".to_owned(),
        Ok(Duration::ZERO) => "leaves a task no time".to_owned(),
        Ok(timeout) if timeout > Duration::from_hours(24 * MAX_TIMEOUT_DAYS) => {
            format!("is over the limit of {MAX_TIMEOUT_DAYS} days")
        }
        Ok(timeout) => return Ok(timeout),
    };
    let help = "write a number with a unit, such as \"90s\", \"10m\" or \"1h 30m\"";
    Err(Problem::new(format!("the time-out {} {flaw}", quote(&text)), help))
}

/// The limits that span several settings.
pub(super) fn check_together(task: &Task) -> Result<(), Problem> {
    let variables = task.env.iter().map(|(name, value)| name.len() + 1 + value.len());
    let mut total = 0;
    for bytes in task.command.iter().map(String::len).chain(variables) {
        fits_in_a_word(bytes)?;
        total += bytes + WORD_OVERHEAD_BYTES;
    }
    if total > MAX_ARGUMENT_BYTES {
        let limit = MAX_ARGUMENT_BYTES >> 20;
        let cause = format!("`command` and `env` take {total} bytes; the limit is {limit} MiB");
        return Err(Problem::new(cause, USE_STDIN));
    }
    let mut folders =
        task.files.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    match folders.find(|&folder| task.files.contains_key(folder)) {
        None => Ok(()),
        Some(path) => Err(Problem::new(
            format!("`files` needs {} as both a file and a folder", quote(path)),
            "rename one of them",
        )),
    }
}
