//! Job files and task lists, good and bad, as data through a few helpers.
#![allow(clippy::unwrap_used)]

mod bad_settings;
mod encodings;
mod json;
mod limits;
mod parquet;
mod parquet_damage;
mod placeholders;
mod settings;
mod standard_input;
mod tables;

use std::fs;
use std::io::Write;

use bucket_layout::{Resources, Task};
use flate2::Compression;
use flate2::write::GzEncoder;
use holdfast_client::job_file::{JobFile, Overrides};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

/// Four lines, so that what a test adds starts on line 5.
const JOB: &str = "name = 'eval'\ntemplate = 'python'\ntasks = 'tasks'\ncommand = ['run']\n";

/// An error comes as text, without the folder's name.
type Tasks = Result<Vec<(Task, Resources)>, String>;

/// Reads `eval.toml` beside a list named `tasks`, so that only its content tells its format.
fn read(job: impl AsRef<[u8]>, list: impl AsRef<[u8]>) -> Tasks {
    read_beside(job, "tasks", list)
}

fn read_beside(job: impl AsRef<[u8]>, name: &str, list: impl AsRef<[u8]>) -> Tasks {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("eval.toml"), job).unwrap();
    fs::write(folder.path().join(name), list).unwrap();
    JobFile::load(folder.path().join("eval.toml"), &Overrides::default())
        .and_then(|job| job.tasks()?.collect())
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

/// [`JOB`] with lines added, or with the line of the same key replaced.
fn job(lines: &str) -> String {
    let key = lines.split(' ').next().map(|key| key.replace("count", "tasks"));
    match JOB.lines().find(|line| line.split(' ').next() == key.as_deref()) {
        Some(line) => JOB.replace(line, lines),
        None => format!("{JOB}{lines}\n"),
    }
}

/// What a pattern becomes in each row.
#[track_caller]
fn stdin(pattern: &str, list: impl AsRef<[u8]>) -> Vec<String> {
    stdin_from("tasks", pattern, list).unwrap()
}

fn stdin_from(name: &str, pattern: &str, list: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let job = job(&format!("tasks = '{name}'\nstdin = {}", json!(pattern)));
    Ok(read_beside(job, name, list)?.into_iter().map(|(task, _)| task.stdin).collect())
}

#[track_caller]
fn assert_refused(job: impl AsRef<[u8]>, list: impl AsRef<[u8]>, place: &str, words: &str) {
    let error = read(job, list).map(|tasks| tasks.len()).expect_err(words);
    assert!(error.starts_with(&format!("{place}: ")) && error.contains(words), "{words}: {error}");
    assert!(
        error.lines().count() == 2 && error.contains("\nhelp: ") && error.len() < 600,
        "{error}"
    );
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
