//! A service's file, which shares a job file's syntax and checks. `docs/services.md` is the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use bucket_layout::resident::MAX_ENV_BYTES;
use bucket_layout::service::{Limits, Route};
use bucket_layout::{ServiceName, Size, Task, TemplateName, Terms};

use super::document::{Document, Kind, Value};
use super::error::{InputError, Place, Problem, quote};
use super::recipe::Parse;
use super::text_file::TextFile;
use super::{Input, amounts, inputs, terms, values};

const SERVICE_FILE: TextFile = TextFile {
    noun: "a service file",
    max_bytes: 16 << 20,
    help: "give the service's TOML file here, and its code in `inputs`",
};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "name", "template", "command", "port", "hosts", "env", "files", "inputs", "workdir", "user",
    "cpus", "memory", "disk", "max_instances", "max_connections", "max_requests", "max_age", "idle",
    "start_timeout", "timeout", "tenant", "network", "secrets", "config", "requires",
];

/// Every gateway holds them all.
const MAX_ROUTES: usize = 100;

/// Each is a mount in every instance.
const MAX_FILES: usize = 1000;

const MAX_INSTANCES: u32 = 1000;

/// Each is one of a guest's channels.
const MAX_CONNECTIONS: u32 = 100;

const LONGEST_TIME: Duration = Duration::from_hours(24 * 365);

/// A service file in which all that does not depend on the bucket has been checked.
#[derive(Debug, Clone)]
pub struct ServiceFile {
    /// The service's.
    pub name: ServiceName,
    pub(crate) place: Place,
    pub(crate) template: TemplateName,
    /// Its command, variables, working folder, user and files.
    pub(crate) task: Task,
    pub(crate) inputs: Vec<Input>,
    pub(crate) port: u16,
    pub(crate) routes: Vec<Route>,
    pub(crate) size: Size,
    pub(crate) limits: Limits,
    pub(crate) terms: Terms,
}

impl ServiceFile {
    /// Reads and checks one.
    pub fn load(path: &Path) -> Result<Self, InputError> {
        let place = Place::file(path);
        let text = SERVICE_FILE.read(&place)?;
        let document =
            &Document::parse(place.clone(), &text, Kind { keys: KEYS, has_tasks: false })?;
        let missing = |key: &str, example: &str| {
            place.error(
                format!("`{key}` is missing"),
                format!("add a line such as `{key} = {example}`"),
            )
        };
        let required = |key, example| document.get(key).ok_or_else(|| missing(key, example));
        let Size { cpus, memory, .. } = Size::default();
        let mut terms = terms::read(document)?;
        // As a pool's.
        terms.network = Vec::from_iter(BTreeSet::from_iter(terms.network));
        let this = Self {
            name: document.name("name", required("name", "\"shop\"")?)?,
            template: document.name("template", required("template", "\"python\"")?)?,
            port: document
                .whole_number("port", 1..=u16::MAX)?
                .ok_or_else(|| missing("port", "8000"))?,
            routes: routes(document, required("hosts", "[\"shop.example.com\"]")?)?,
            task: task(document)?,
            inputs: inputs::read(document)?,
            size: Size {
                cpus: optional(document, "cpus", values::cpus)?.unwrap_or(cpus),
                memory: optional(document, "memory", values::memory)?.unwrap_or(memory),
                disk: optional(document, "disk", values::disk)?,
            },
            limits: limits(document)?,
            terms,
            place,
        };
        match this.task.env.get("PORT").filter(|it| it.trim() != this.port.to_string()) {
            Some(other) => Err(this.place.error(
                format!("`port` is {}, and `PORT` in `env` is {}", this.port, quote(other)),
                "remove the variable, which is set from `port`",
            )),
            None => Ok(this),
        }
    }
}

fn optional<T>(
    document: &Document<'_>,
    key: &str,
    parse: Parse<T>,
) -> Result<Option<T>, InputError> {
    document.get(key).map(|value| document.constant(key, value, parse)).transpose()
}

fn routes<'a>(document: &Document<'a>, value: &Value<'a>) -> Result<Vec<Route>, InputError> {
    let items = document.items("hosts", Some(value), MAX_ROUTES)?;
    let routes: BTreeSet<_> =
        items.iter().map(|it| document.name("hosts", it)).collect::<Result<_, _>>()?;
    if routes.is_empty() {
        return Err(document
            .place(value)
            .error("`hosts` is empty", "name one, such as \"shop.example.com\""));
    }
    Ok(routes.into_iter().collect())
}

fn task(document: &Document<'_>) -> Result<Task, InputError> {
    let words = document.get("command").map(|it| document.words("command", it)).transpose()?;
    let words = words.unwrap_or_default().iter().enumerate();
    let words = words.map(|(at, word)| {
        document.constant("command", word, if at == 0 { values::program } else { values::word })
    });
    let table = |key, name: Parse<String>, content: Parse<String>| {
        let entries = document.entries(key)?.into_iter().map(|(written, place, value)| {
            let checked = name(written.to_owned()).map_err(|flaw| flaw.at(&place))?;
            Ok((checked, document.constant(written, value, content)?))
        });
        entries.collect::<Result<BTreeMap<_, _>, InputError>>()
    };
    let mut texts = document.entries("files").into_iter().flatten().map(|it| it.2);
    let is_path = |value: &&Value| {
        value.get_ref().as_str().is_some_and(|text| is_local_path(text, &document.file.file))
    };
    let mistaken = document.get("files").filter(|it| !it.get_ref().is_table());
    let mistaken = mistaken.or_else(|| texts.find(is_path));
    if let Some(value) = mistaken {
        let help = r#"for local files and folders, write `inputs = { "/app" = "local path" }`"#;
        return Err(document
            .place(value)
            .error("`files` holds each file's text, by its path", help));
    }
    let task = Task {
        command: words.collect::<Result<_, _>>()?,
        env: table("env", values::variable_name, values::word)?,
        files: table("files", values::file_path, Ok)?,
        workdir: optional(document, "workdir", values::workdir)?,
        user: optional(document, "user", values::user)?,
        ..Task::default()
    };
    if let Some(files) = document.get("files") {
        document.check_length("files", files, task.files.len(), MAX_FILES)?;
    }
    if task.env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES
    {
        let cause = format!("`env` is over the limit of {} KiB", MAX_ENV_BYTES >> 10);
        return Err(document.file.error(cause, "pass such text in `files`"));
    }
    values::check_together(&task).map_err(|flaw| flaw.at(&document.file)).map(|()| task)
}

/// Whether what stands for a file's text names something beside the service's file. A bare word
/// does only if that is a folder.
fn is_local_path(text: &str, beside: &Path) -> bool {
    let local = beside.with_file_name(text);
    let is_relative = !text.is_empty() && !text.starts_with('/');
    is_relative && (local.is_dir() || (text.contains(['.', '/']) && local.exists()))
}

fn limits(document: &Document<'_>) -> Result<Limits, InputError> {
    let (usual, time) = (Limits::default(), |key| optional(document, key, time));
    Ok(Limits {
        max_instances: document
            .whole_number("max_instances", 1..=MAX_INSTANCES)?
            .unwrap_or(usual.max_instances),
        max_connections: document
            .whole_number("max_connections", 1..=MAX_CONNECTIONS)?
            .unwrap_or(usual.max_connections),
        max_requests: document.whole_number("max_requests", 1..=i64::MAX as u64)?,
        max_age: time("max_age")?,
        idle: time("idle")?.unwrap_or(usual.idle),
        start_timeout: time("start_timeout")?.unwrap_or(usual.start_timeout),
        timeout: time("timeout")?.unwrap_or(usual.timeout),
    })
}

fn time(text: String) -> Result<Duration, Problem> {
    let time = amounts::duration(&text)?;
    let refusal = || {
        Problem::new(
            format!("{} is too short or too long", quote(&text)),
            "write a time from 1s to 365d",
        )
    };
    (Duration::from_secs(1)..=LONGEST_TIME).contains(&time).then_some(time).ok_or_else(refusal)
}
