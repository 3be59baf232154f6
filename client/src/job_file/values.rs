//! What each setting may hold: only what a guest can take.

use std::time::Duration;

use bucket_layout::{Cpus, Mebibytes, Size, Task};

use super::amounts;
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

/// An image may be named by a path.
const MAX_IMAGE_BYTES: usize = 4096;

/// `LOGIN_NAME_MAX`, less the terminator.
const MAX_USER_BYTES: usize = 255;

/// Far above any batch task, and far below where a deadline overflows.
const MAX_TIMEOUT_DAYS: u64 = 365;

const USE_STDIN: &str = "pass such text in `stdin` or `files`";

pub(super) fn id(text: String) -> Result<String, Problem> {
    let help = "make it from a short, unique column, or leave `id` out to number the tasks";
    one_line("id", text, MAX_ID_BYTES, help)
}

pub(super) fn image(text: String) -> Result<String, Problem> {
    let help = "write a reference such as \"python:3.13\", or the path of a layout or an archive";
    one_line("image", text, MAX_IMAGE_BYTES, help)
}

fn one_line(kind: &str, text: String, max_bytes: usize, help: &str) -> Result<String, Problem> {
    let flaw = if text.trim().is_empty() {
        "is empty".to_owned()
    } else if text.len() > max_bytes {
        format!("is over the limit of {max_bytes} bytes")
    } else if text.contains(char::is_control) {
        "has a line break or another control character".to_owned()
    } else {
        return Ok(text);
    };
    Err(Problem::new(format!("the {kind} {} {flaw}", quote(&text)), help))
}

pub(super) fn user(text: String) -> Result<String, Problem> {
    let is_name = |name: &str| {
        let is_number = name.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        // The largest id is the kernel's word for "leave it as it is".
        (!is_number || name.parse().is_ok_and(|id: u32| id < u32::MAX))
            && name.len() <= MAX_USER_BYTES
            && !name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
    };
    if text.splitn(2, ':').all(is_name) {
        return Ok(text);
    }
    Err(Problem::new(
        format!("{} is not a user", quote(&text)),
        "write a name or a number, with or without a group, such as \"app\" or \"1000:1000\"",
    ))
}

pub(super) fn output(text: String) -> Result<String, Problem> {
    let help = "write a path or a glob, such as \"report.xml\" or \"out/**/*.json\"";
    let text = one_line("output", text, MAX_PATH_BYTES, help)?;
    match glob::Pattern::new(&text) {
        Ok(_) => Ok(text),
        Err(error) => {
            let cause = format!("the output {} is not a glob: {}", quote(&text), error.msg);
            Err(Problem::new(cause, help))
        }
    }
}

pub(super) fn network_rule(text: String) -> Result<String, Problem> {
    let help = "a rule looks like \"example.org:443\", \"*.example.org\" or \"192.0.2.0/24\"";
    match text.parse::<network::Rule>() {
        Ok(rule) => Ok(rule.to_string()),
        Err(error) => Err(Problem::new(error.to_string(), help)),
    }
}

pub(super) fn program(text: String) -> Result<String, Problem> {
    if text.trim().is_empty() {
        let help = "start `entrypoint`, or else `command`, with a program";
        return Err(Problem::new("the program's name is empty", help));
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

pub(super) fn variable_name(text: String) -> Result<String, Problem> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_allowed) {
        return Ok(text);
    }
    Err(Problem::new(
        format!("{} is not a variable's name", quote(&text)),
        "use letters, digits, `_`, `.` and `-`, and do not start with a digit",
    ))
}

/// What is not a name is not repeated, since it may be the secret itself.
pub(super) fn secret_name(text: String) -> Result<String, Problem> {
    variable_name(text).map_err(|Problem { help, .. }| {
        Problem::new("`secrets` takes the names of variables, without their values", help)
    })
}

pub(super) fn workdir(text: String) -> Result<String, Problem> {
    if !text.starts_with('/') {
        let cause = format!("the working folder {} is not absolute", quote(&text));
        return Err(Problem::new(cause, "start it with `/`, as in \"/work\""));
    }
    plain_path(&text)
}

/// Where an input goes in the guest.
pub(super) fn input_path(text: &str) -> Result<String, Problem> {
    let path = plain_path(text)?;
    if text.is_empty() || path == "/" || path.contains("{{") {
        return Err(Problem::new(
            format!("an input cannot go to {}", quote(text)),
            "name a path such as \"data\" or \"/srv/data\", without placeholders",
        ));
    }
    Ok(path)
}

/// The shortest spelling of a path that has no `..`.
fn plain_path(text: &str) -> Result<String, Problem> {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if text.contains('\0') || parts.contains(&"..") {
        let cause = format!("the path {} has a `..` or a NUL", quote(text));
        return Err(Problem::new(cause, "write it as an absolute path, without them"));
    }
    check_path_length(text)?;
    Ok(match (text.starts_with('/'), parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() => ".".to_owned(),
        (false, path) => path,
    })
}

fn check_path_length(path: &str) -> Result<(), Problem> {
    if path.len() <= MAX_PATH_BYTES && path.split('/').all(|part| part.len() <= MAX_FILE_NAME_BYTES)
    {
        return Ok(());
    }
    let help = format!("use at most {MAX_PATH_BYTES} bytes, and {MAX_FILE_NAME_BYTES} a part");
    Err(Problem::new(format!("the path {} is too long", quote(path)), help))
}

pub(super) fn file_path(text: String) -> Result<String, Problem> {
    let parts = || text.split('/').skip(1);
    let (flaw, help) = if !text.starts_with('/') {
        ("is not absolute", "start it with `/`, as in \"/task/input.txt\"")
    } else if text.contains('\0') || parts().any(|part| matches!(part, "" | "." | "..")) {
        ("does not plainly name a file", "leave out `.`, `..`, `//`, NUL and a final `/`")
    } else {
        return check_path_length(&text).map(|()| text);
    };
    Err(Problem::new(format!("the path {} {flaw}", quote(&text)), help))
}

pub(super) fn cpus(text: String) -> Result<Cpus, Problem> {
    // A data frame writes 2 as 2.0 once its column has had a gap.
    let cpus = text.strip_suffix(".0").unwrap_or(&text).parse().map_err(Problem::of)?;
    check_size(Size { cpus, ..Size::default() }).map(|()| cpus)
}

pub(super) fn memory(text: String) -> Result<Mebibytes, Problem> {
    let memory = amounts::size(&text)?;
    check_size(Size { memory, ..Size::default() }).map(|()| memory)
}

pub(super) fn disk(text: String) -> Result<Mebibytes, Problem> {
    let disk = amounts::size(&text)?;
    check_size(Size { disk: Some(disk), ..Size::default() }).map(|()| disk)
}

fn check_size(size: Size) -> Result<(), Problem> {
    size.check().map_err(|it| Problem::new(it.cause, it.help))
}

pub(super) fn timeout(text: String) -> Result<Duration, Problem> {
    let flaw = match amounts::duration(&text)? {
        Duration::ZERO => "leaves a task no time".to_owned(),
        timeout if timeout > Duration::from_hours(24 * MAX_TIMEOUT_DAYS) => {
            format!("is over the limit of {MAX_TIMEOUT_DAYS} days")
        }
        timeout => return Ok(timeout),
    };
    let help = "write how long a task may run, such as \"90s\" or \"1h 30m\"";
    Err(Problem::new(format!("the time-out {} {flaw}", quote(&text)), help))
}

/// The limits that span several settings.
pub(super) fn check_together(task: &Task) -> Result<(), Problem> {
    let variables = task.env.iter().map(|(name, value)| name.len() + 1 + value.len());
    let mut total = 0;
    let words = task.entrypoint.iter().flatten().chain(&task.command);
    for bytes in words.map(String::len).chain(variables) {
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
