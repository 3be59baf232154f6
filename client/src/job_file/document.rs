//! A job's or a service's TOML: its keys, the shapes of their values, and the line of each.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::slice;
use std::str::FromStr;

use bucket_layout::MAX_TASK_BYTES;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{InputError, Place, Problem, quote, suggest};
use super::recipe::Parse;
use super::text_file::{TextFile, typographic_help};

pub(super) const JOB_FILE: TextFile = TextFile {
    noun: "a job file",
    // A larger one could only describe tasks that are too large.
    max_bytes: MAX_TASK_BYTES,
    help: "give the job's TOML file here, and its list in `tasks`",
};

#[rustfmt::skip]
const JOB_KEYS: &[&str] = & [
    "name", "template", "image", "arch",
    "tasks", "count", "id", "command", "entrypoint", "workdir", "user",
    "stdin", "env", "files", "inputs", "outputs", "cpus", "memory", "disk", "timeout", "retries",
    "network", "secrets", "config", "tenant", "priority", "max_parallel",
    "requires", "tier", "region", "cell", "prestart",
];

/// Whose file it is.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub(super) keys: &'static [&'static str],
    /// Whether it has a task list, and so placeholders.
    pub(super) has_tasks: bool,
}

pub(super) const JOB: Kind = Kind { keys: JOB_KEYS, has_tasks: true };

pub(super) type Value<'a> = Spanned<DeValue<'a>>;

pub(super) struct Document<'a> {
    pub(super) file: Place,
    text: &'a str,
    line_ends: Vec<usize>,
    table: DeTable<'a>,
    kind: Kind,
}

impl<'a> Document<'a> {
    pub(super) fn parse(file: Place, text: &'a str, kind: Kind) -> Result<Self, InputError> {
        let keys = kind.keys;
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let mut document = Self { file, text, line_ends, table: DeTable::new(), kind };
        let table = DeTable::parse(text).map_err(|error| document.syntax_error(&error))?;
        document.table = table.into_inner();
        let unknown = document.table.keys().filter(|key| !keys.contains(&key.get_ref().as_ref()));
        if let Some(key) = unknown.min_by_key(|key| key.span().start) {
            let cause = format!("unknown key {}", quote(key.get_ref()));
            return Err(document.place(key).error(cause, suggest(key.get_ref(), "keys", keys)));
        }
        // Before anything is reported as missing, since it may have slipped into a table.
        for (key, value) in &document.table {
            document.check_header(key.get_ref(), value)?;
        }
        Ok(document)
    }

    fn check_header(&self, key: &str, value: &Value<'_>) -> Result<(), InputError> {
        let table = value.get_ref().as_table().filter(|_| self.text[value.span()].starts_with('['));
        let mut names = table.into_iter().flat_map(DeTable::keys);
        let Some(stray) = names.find(|name| self.kind.keys.contains(&name.get_ref().as_ref()))
        else {
            return Ok(());
        };
        let name = stray.get_ref();
        Err(self.place(stray).error(
            format!("`{name}` comes after `[{key}]`, so TOML makes it part of `{key}`"),
            format!("move it above; or if you mean that, write `{key} = {{ {name} = … }}`"),
        ))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.table.get(key)
    }

    fn line_at(&self, offset: usize) -> Place {
        self.file.line(self.line_ends.partition_point(|&end| end < offset) as u32 + 1)
    }

    pub(super) fn place<T>(&self, item: &Spanned<T>) -> Place {
        self.line_at(item.span().start)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> InputError {
        let message = Problem::of(error.message()).cause;
        let place = error.span().map_or(self.file.clone(), |span| self.line_at(span.start));
        let line = place.number.and_then(|line| self.text.lines().nth(line as usize - 1));
        let line = line.unwrap_or_default().trim();
        let help = if self.text.trim_start().starts_with('{') {
            match self.kind.has_tasks {
                true => {
                    "this looks like JSON: give the job's TOML file here, and its list in `tasks`"
                }
                false => "this looks like JSON: write it as TOML",
            }
        } else if let Some(help) = typographic_help(line) {
            help
        } else if message.contains("escape") {
            "double each backslash, or put the text in 'single quotes'"
        } else {
            "write each setting once, as `key = \"text\"`, with text in quotes"
        };
        place.error(format!("bad TOML in {}: {message}", quote(line)), help)
    }

    /// A string's content, or a number, boolean or date exactly as it was written.
    pub(super) fn text<'v>(
        &'v self,
        key: &str,
        value: &'v Value<'_>,
    ) -> Result<&'v str, InputError> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text),
            DeValue::Array(_) | DeValue::Table(_) => Err(self.place(value).error(
                format!("{} takes text, not a list or a table", quote(key)),
                "put the value in quotes, and also any key that has a dot in it",
            )),
            _ => Ok(&self.text[value.span()]),
        }
    }

    pub(super) fn name<T: FromStr<Err: Display>>(
        &self,
        key: &str,
        value: &Value<'_>,
    ) -> Result<T, InputError> {
        self.text(key, value)?.parse().map_err(|error| Problem::of(error).at(&self.place(value)))
    }

    /// A setting without placeholders, through its check.
    pub(super) fn constant<T>(
        &self,
        key: &str,
        value: &Value<'_>,
        parse: Parse<T>,
    ) -> Result<T, InputError> {
        let text = self.text(key, value)?;
        let parsed = if text.contains("{{") && self.kind.has_tasks {
            Err(Problem::new(
                format!("`{key}` holds for the whole job, so it takes no placeholders"),
                "write the value itself, and submit a job for each value",
            ))
        } else {
            parse(text.to_owned())
        };
        parsed.map_err(|problem| problem.at(&self.place(value)))
    }

    pub(super) fn whole_number<T: TryFrom<i64> + PartialOrd + Display>(
        &self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, InputError> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let text = self.text(key, value)?;
        let number = text.trim().replace('_', "").parse::<i64>().ok();
        match number.and_then(|number| T::try_from(number).ok()) {
            Some(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(self.place(value).error(
                format!("`{key}` cannot be {}", quote(text)),
                format!("write a whole number from {} to {}", range.start(), range.end()),
            )),
        }
    }

    /// A command line. One string is refused, since nothing would split it.
    pub(super) fn words<'v>(
        &self,
        key: &str,
        value: &'v Value<'a>,
    ) -> Result<&'v [Value<'a>], InputError> {
        let words = value.get_ref().as_array().map(|words| &words[..]);
        words.ok_or_else(|| self.place(value).error(
            format!("`{key}` takes a list: the program, then its arguments"),
            format!(r#"write `{key} = ["python3", "main.py"]`, or `["sh", "-c", "…"]` for a shell line"#),
        ))
    }

    /// A list's items. Any other value is a list of one.
    pub(super) fn items<'v>(
        &self,
        key: &str,
        value: Option<&'v Value<'a>>,
        max: usize,
    ) -> Result<&'v [Value<'a>], InputError> {
        let Some(value) = value else { return Ok(&[]) };
        let items = value.get_ref().as_array().map_or(slice::from_ref(value), |items| items);
        self.check_length(key, value, items.len(), max).map(|()| items)
    }

    pub(super) fn check_length(
        &self,
        key: &str,
        value: &Value<'_>,
        length: usize,
        max: usize,
    ) -> Result<(), InputError> {
        if length <= max {
            return Ok(());
        }
        let cause = format!("`{key}` has {length} entries; the limit is {max}");
        Err(self.place(value).error(cause, "combine some of them, or leave some out"))
    }

    /// A table's keys, each with its place and its value, in the file's order.
    pub(super) fn entries(&self, key: &str) -> Result<Vec<(&str, Place, &Value<'a>)>, InputError> {
        let Some(value) = self.get(key) else { return Ok(Vec::new()) };
        let Some(table) = value.get_ref().as_table() else {
            let help = format!("write `{key} = {{ \"name\" = \"text\" }}`");
            return Err(self.place(value).error(format!("`{key}` takes a table"), help));
        };
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        let entries = entries.into_iter();
        Ok(entries
            .map(|(name, value)| (name.get_ref().as_ref(), self.place(name), value))
            .collect())
    }
}
