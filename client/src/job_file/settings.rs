//! Which keys a job file needs, and what each becomes.

use std::fmt::Display;
use std::iter;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use bucket_layout::{Bounds, MAX_TASKS, TemplateName};

use super::columns::Columns;
use super::document::{self, Document, Value};
use super::error::{InputError, Place};
use super::list::{self, STANDARD_INPUT};
use super::recipe::{Field, Parse, Recipe};
use super::tasks::Source;
use super::{JobFile, Overrides, inputs, terms, values};

/// The guest walks its disk once for each.
const MAX_OUTPUTS: usize = 256;

/// Of regions, and of cells. The job's record holds them all.
const MAX_BOUNDS: usize = 256;

pub(super) fn load(path: &Path, overrides: &Overrides) -> Result<JobFile, InputError> {
    let file = list::place(path);
    let stream = list::bytes(path).map_err(|problem| problem.at(&file))?;
    let text = document::JOB_FILE.read_from(stream, &file)?;
    let document = &Document::parse(file, &text, document::JOB)?;
    let name = match (&overrides.name, document.get("name")) {
        (Some(name), _) => name.clone(),
        (None, Some(name)) => document.name("name", name)?,
        (None, None) => {
            let help = "add a line such as `name = \"my-job\"`";
            return Err(document.file.error("`name` is missing", help));
        }
    };
    let (template, template_place) = template(document)?;
    let source = match &overrides.tasks {
        Some(path) => Source::List { path: path.clone(), named_at: None },
        None => source(document)?,
    };
    if path == STANDARD_INPUT
        && matches!(&source, Source::List { path, .. } if path == STANDARD_INPUT)
    {
        return Err(document.file.error(
            "it holds the job, and cannot hold its tasks too",
            "name a file for one of the two",
        ));
    }
    let (recipe, terms) = (recipe(document)?, terms::read(document)?);
    if let Some(place) = recipe.varying_start().filter(|_| terms.prestart) {
        let cause = "with `prestart` every task starts alike, so this takes no placeholder";
        return Err(place.error(cause, "pass what differs in `stdin` or `files`"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    Ok(JobFile {
        name,
        template,
        template_place,
        arch: document.get("arch").map(|arch| document.name("arch", arch)).transpose()?,
        folder: folder.unwrap_or(Path::new(".")).to_owned(),
        source,
        recipe: Arc::new(recipe),
        terms,
        bounds: bounds(document, overrides)?,
        inputs: inputs::read(document)?,
        only: overrides.only.clone(),
    })
}

fn template(document: &Document<'_>) -> Result<(Option<TemplateName>, Place), InputError> {
    match (document.get("template"), document.get("image")) {
        (Some(name), None) => Ok((Some(document.name("template", name)?), document.place(name))),
        (None, Some(image)) => Ok((None, document.place(image))),
        (Some(_), Some(image)) => {
            Err(document.place(image).error("both `template` and `image` are set", "remove one"))
        }
        (None, None) => Err(document.file.error(
            "neither `template` nor `image` is set",
            "add a line such as `image = \"python:3.13\"` or `template = \"python\"`",
        )),
    }
}

fn bounds(document: &Document<'_>, overrides: &Overrides) -> Result<Bounds, InputError> {
    fn names<T: FromStr<Err: Display>>(
        document: &Document<'_>,
        key: &str,
    ) -> Result<Vec<T>, InputError> {
        let value = document.get(key);
        match (value, document.items(key, value, MAX_BOUNDS)?) {
            (Some(value), []) => Err(document
                .place(value)
                .error(format!("`{key}` is empty"), "name one, or remove it")),
            (_, items) => items.iter().map(|item| document.name(key, item)).collect(),
        }
    }
    let (regions, cells) = (names(document, "region")?, names(document, "cell")?);
    Ok(Bounds { regions, cells: overrides.cell.clone().map_or(cells, |cell| vec![cell]) })
}

fn source(document: &Document<'_>) -> Result<Source, InputError> {
    match (document.get("tasks"), document.whole_number("count", 1..=MAX_TASKS)?) {
        (Some(tasks), None) => match document.text("tasks", tasks)? {
            "" => Err(document.place(tasks).error("`tasks` is empty", "name a file of tasks")),
            STANDARD_INPUT => Ok(Source::List { path: STANDARD_INPUT.into(), named_at: None }),
            path => Ok(Source::List {
                path: document.file.file.with_file_name(path),
                named_at: Some(document.place(tasks)),
            }),
        },
        (None, Some(count)) => Ok(Source::Count(count)),
        (Some(tasks), Some(_)) => {
            Err(document.place(tasks).error("both `tasks` and `count` are set", "remove one"))
        }
        (None, None) => Err(document.file.error(
            "neither `tasks` nor `count` is set",
            "add `tasks = \"tasks.jsonl\"` for one task a row, or `count = 1`",
        )),
    }
}

fn recipe(document: &Document<'_>) -> Result<Recipe, InputError> {
    let mut fields = Fields { document, columns: Columns::default() };
    let entrypoint = fields.words("entrypoint", values::program)?;
    let has_program = entrypoint.as_ref().is_some_and(|words| !words.is_empty());
    let first_word = if has_program { values::word } else { values::program };
    Ok(Recipe {
        file: document.file.clone(),
        id: fields.optional("id", values::id)?,
        image: fields.optional("image", values::image)?,
        entrypoint,
        command: fields.words("command", first_word)?.unwrap_or_default(),
        workdir: fields.optional("workdir", values::workdir)?,
        user: fields.optional("user", values::user)?,
        stdin: fields.optional("stdin", Ok)?,
        env: fields.env()?,
        files: fields.files()?,
        outputs: fields.outputs()?,
        cpus: fields.optional("cpus", values::cpus)?,
        memory: fields.optional("memory", values::memory)?,
        disk: fields.optional("disk", values::disk)?,
        timeout: fields.optional("timeout", values::timeout)?,
        columns: fields.columns,
    })
}

type Text = Field<String>;

/// Reads the settings that take placeholders, and gathers the columns that those use.
struct Fields<'a> {
    document: &'a Document<'a>,
    columns: Columns,
}

impl Fields<'_> {
    fn field<T>(
        &mut self,
        key: &str,
        value: &Value<'_>,
        parse: Parse<T>,
    ) -> Result<Field<T>, InputError> {
        let text = self.document.text(key, value)?;
        Field::new(text, self.document.place(value), parse, &mut self.columns)
    }

    fn optional<T>(&mut self, key: &str, parse: Parse<T>) -> Result<Option<Field<T>>, InputError> {
        self.document.get(key).map(|value| self.field(key, value, parse)).transpose()
    }

    fn words(&mut self, key: &str, first: Parse<String>) -> Result<Option<Vec<Text>>, InputError> {
        let Some(value) = self.document.get(key) else { return Ok(None) };
        let words = self.document.words(key, value)?;
        let checks = iter::chain([first], iter::repeat(values::word as _));
        let fields = words.iter().zip(checks).map(|(word, check)| self.field(key, word, check));
        fields.collect::<Result<_, _>>().map(Some)
    }

    fn env(&mut self) -> Result<Vec<(String, Text)>, InputError> {
        let variables = self.document.entries("env")?.into_iter().map(|(name, place, value)| {
            let checked = values::variable_name(name.to_owned()).map_err(|flaw| flaw.at(&place))?;
            Ok((checked, self.field(name, value, values::word)?))
        });
        variables.collect()
    }

    fn files(&mut self) -> Result<Vec<(Text, Text)>, InputError> {
        let files = self.document.entries("files")?.into_iter().map(|(path, place, value)| {
            let checked = Field::new(path, place, values::file_path, &mut self.columns)?;
            Ok((checked, self.field(path, value, Ok)?))
        });
        files.collect()
    }

    fn outputs(&mut self) -> Result<Vec<Text>, InputError> {
        let globs = self.document.items("outputs", self.document.get("outputs"), MAX_OUTPUTS)?;
        globs.iter().map(|glob| self.field("outputs", glob, values::output)).collect()
    }
}
