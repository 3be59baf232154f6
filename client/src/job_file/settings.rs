//! The job file's TOML: its keys, their types, and the line of each.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use bucket_layout::{MAX_TASK_BYTES, MAX_TASKS};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{InputError, Place, Problem, quote, suggest};
use super::recipe::{Field, Parse, Recipe};
use super::tasks::Source;
use super::{JobFile, Overrides, encoding, values};

/// A larger one could only describe tasks that are too large.
const MAX_FILE_BYTES: usize = MAX_TASK_BYTES;

const KEYS: [&str; 12] = [
    "name", "template", "tasks", "count", "id", "command", "stdin", "env", "files", "cpus",
    "memory", "timeout",
];

const COMMAND_EXAMPLE: &str = "command = [\"python3\", \"main.py\"]";

type Value<'a> = Spanned<DeValue<'a>>;

pub(super) fn load(path: &Path, overrides: &Overrides) -> Result<JobFile, InputError> {
    let file = Place::file(path);
    let text = read(&file)?;
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let document = Document { file, text: &text, line_ends };
    let table = DeTable::parse(&text).map_err(|error| document.syntax_error(&error))?;
    Settings { document, table: table.into_inner() }.job_file(overrides)
}

fn read(file: &Place) -> Result<String, InputError> {
    let mut bytes = Vec::new();
    let reader = encoding::open(&file.file).map_err(|problem| problem.at(file))?;
    let read = reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| encoding::unreadable(error).at(file))? > MAX_FILE_BYTES {
        let cause = format!("it is over the limit of {} MiB for a job file", MAX_FILE_BYTES >> 20);
        return Err(file.error(cause, "give the job's TOML file here, and its list in `tasks`"));
    }
    let text = encoding::as_text(&bytes).map_err(|(offset, problem)| {
        let earlier_lines = bytes[..offset].iter().filter(|&&byte| byte == b'\n').count();
        problem.at(&file.line(earlier_lines as u32 + 1))
    })?;
    // Or a script in a multi-line string would reach its shell with carriage returns.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

struct Document<'a> {
    file: Place,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Document<'_> {
    fn line_at(&self, offset: usize) -> Place {
        self.file.line(self.line_ends.partition_point(|&end| end < offset) as u32 + 1)
    }

    fn place<T>(&self, item: &Spanned<T>) -> Place {
        self.line_at(item.span().start)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> InputError {
        let message = Problem::of(error.message()).cause;
        let place = error.span().map_or(self.file.clone(), |span| self.line_at(span.start));
        let line = place.line.and_then(|line| self.text.lines().nth(line as usize - 1));
        let line = line.unwrap_or_default().trim();
        let help = if self.text.trim_start().starts_with('{') {
            "this looks like JSON: give the job's TOML file here, and its list in `tasks`"
        } else if line.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if line.contains('\u{a0}') {
            "replace the no-break spaces with plain ones"
        } else if message.contains("escape") {
            "double each backslash, or put the text in 'single quotes'"
        } else {
            "write each setting once, as `key = \"text\"`, with text in quotes"
        };
        place.error(format!("bad TOML in {}: {message}", quote(line)), help)
    }

    /// A string's content, or a number, boolean or date exactly as it was written.
    fn text<'v>(&'v self, key: &str, value: &'v Value<'_>) -> Result<&'v str, InputError> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text),
            DeValue::Array(_) | DeValue::Table(_) => Err(self.place(value).error(
                format!("{} takes text, not a list or a table", quote(key)),
                "put the value in quotes, and also any key that has a dot in it",
            )),
            _ => Ok(&self.text[value.span()]),
        }
    }

    fn field<T>(
        &self,
        key: &str,
        value: &Value<'_>,
        parse: Parse<T>,
    ) -> Result<Field<T>, InputError> {
        Field::new(self.text(key, value)?, self.place(value), parse)
    }

    fn name<T: FromStr<Err: Display>>(
        &self,
        key: &str,
        value: &Value<'_>,
    ) -> Result<T, InputError> {
        self.text(key, value)?.parse().map_err(|error| Problem::of(error).at(&self.place(value)))
    }
}

struct Settings<'a> {
    document: Document<'a>,
    table: DeTable<'a>,
}

/// A key of `env` or `files`, with its place and its value.
type Entry<'a> = (&'a str, Place, &'a Value<'a>);

impl Settings<'_> {
    fn job_file(&self, overrides: &Overrides) -> Result<JobFile, InputError> {
        let document = &self.document;
        let unknown = self.table.keys().filter(|key| !KEYS.contains(&key.get_ref().as_ref()));
        if let Some(key) = unknown.min_by_key(|key| key.span().start) {
            let cause = format!("unknown key {}", quote(key.get_ref()));
            return Err(document.place(key).error(cause, suggest(key.get_ref(), "keys", &KEYS)));
        }
        // Before anything is reported as missing, since it may have slipped into one of these.
        let (env, files) = (self.entries("env")?, self.entries("files")?);

        let name = match &overrides.name {
            Some(name) => name.clone(),
            None => document.name("name", self.required("name", "name = \"my-job\"")?)?,
        };
        let template = self.required("template", "template = \"python\"")?;
        Ok(JobFile {
            name,
            template: document.name("template", template)?,
            template_place: document.place(template),
            source: match &overrides.tasks {
                Some(path) => Source::List { path: path.clone(), named_at: None },
                None => self.source()?,
            },
            recipe: Arc::new(self.recipe(env, files)?),
        })
    }

    fn recipe(&self, env: Vec<Entry<'_>>, files: Vec<Entry<'_>>) -> Result<Recipe, InputError> {
        let document = &self.document;
        let env = env.into_iter().map(|(name, place, value)| {
            let checked = values::variable_name(name).map_err(|problem| problem.at(&place))?;
            Ok((checked, document.field(name, value, values::word)?))
        });
        let files = files.into_iter().map(|(path, place, value)| {
            Ok((Field::new(path, place, values::file_path)?, document.field(path, value, Ok)?))
        });
        Ok(Recipe {
            file: document.file.clone(),
            id: self.optional("id", values::id)?,
            command: self.command()?,
            stdin: self.optional("stdin", Ok)?,
            env: env.collect::<Result<_, InputError>>()?,
            files: files.collect::<Result<_, InputError>>()?,
            cpus: self.optional("cpus", values::cpus)?,
            memory: self.optional("memory", values::memory)?,
            timeout: self.optional("timeout", values::timeout)?,
        })
    }

    fn source(&self) -> Result<Source, InputError> {
        let document = &self.document;
        match (self.table.get("tasks"), self.table.get("count")) {
            (Some(tasks), None) => match document.text("tasks", tasks)? {
                "" => {
                    Err(document.place(tasks).error("`tasks` is empty", "name a JSON Lines file"))
                }
                path => Ok(Source::List {
                    path: document.file.file.with_file_name(path),
                    named_at: Some(document.place(tasks)),
                }),
            },
            (None, Some(count)) => {
                let text = document.text("count", count)?;
                match text.replace('_', "").parse() {
                    Ok(count @ 1..=MAX_TASKS) => Ok(Source::Count(count)),
                    _ => Err(document.place(count).error(
                        format!("{} is not a number of tasks", quote(text)),
                        format!("write a whole number from 1 to {MAX_TASKS}"),
                    )),
                }
            }
            (Some(_), Some(count)) => {
                Err(document.place(count).error("both `tasks` and `count` are set", "remove one"))
            }
            (None, None) => Err(document.file.error(
                "neither `tasks` nor `count` is set",
                "add `tasks = \"tasks.jsonl\"` for one task a row, or `count = 1`",
            )),
        }
    }

    fn command(&self) -> Result<Vec<Field<String>>, InputError> {
        let command = self.required("command", COMMAND_EXAMPLE)?;
        let place = self.document.place(command);
        let Some(words) = command.get_ref().as_array() else {
            return Err(place.error(
                "`command` takes a list: the program, then its arguments",
                format!("write `{COMMAND_EXAMPLE}`, or `[\"sh\", \"-c\", \"…\"]` for a shell line"),
            ));
        };
        if words.is_empty() {
            return Err(place.error("`command` is empty", format!("write `{COMMAND_EXAMPLE}`")));
        }
        let checks =
            std::iter::chain([values::program as Parse<_>], std::iter::repeat(values::word as _));
        words
            .iter()
            .zip(checks)
            .map(|(word, check)| self.document.field("command", word, check))
            .collect()
    }

    fn entries(&self, key: &str) -> Result<Vec<Entry<'_>>, InputError> {
        let Some(value) = self.table.get(key) else { return Ok(Vec::new()) };
        let Some(table) = value.get_ref().as_table() else {
            let help = format!("write `{key} = {{ \"name\" = \"text\" }}`");
            return Err(self.document.place(value).error(format!("`{key}` takes a table"), help));
        };
        let has_header = self.document.text[value.span()].starts_with('[');
        let entries = table.iter().map(|(name, value)| {
            let (place, name) = (self.document.place(name), name.get_ref().as_ref());
            if has_header && KEYS.contains(&name) {
                return Err(place.error(
                    format!("`{name}` comes after `[{key}]`, so TOML makes it part of `{key}`"),
                    format!("move it above; or if you mean that, write `{key} = {{ {name} = … }}`"),
                ));
            }
            Ok((name, place, value))
        });
        entries.collect()
    }

    fn required(&self, key: &str, example: &str) -> Result<&Value<'_>, InputError> {
        self.table.get(key).ok_or_else(|| {
            let help = format!("add a line such as `{example}`");
            self.document.file.error(format!("`{key}` is missing"), help)
        })
    }

    fn optional<T>(&self, key: &str, parse: Parse<T>) -> Result<Option<Field<T>>, InputError> {
        self.table.get(key).map(|value| self.document.field(key, value, parse)).transpose()
    }
}
