//! Job files and task lists, good and bad, as data through one helper.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::Write;
use std::time::Duration;

use bucket_layout::{Cpus, MAX_TASK_BYTES, Mebibytes, Resources, Task, Terms};
use flate2::Compression;
use flate2::write::GzEncoder;
use holdfast_client::job_file::{Input, JobFile, Overrides};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// Four lines, so that what a test adds starts on line 5.
const JOB: &str = "name = 'eval'\ntemplate = 'python'\ntasks = 'tasks.jsonl'\ncommand = ['run']\n";

/// Reads `eval.toml` beside `tasks.jsonl`. An error comes as text, without the folder's name.
fn read(job: impl AsRef<[u8]>, list: impl AsRef<[u8]>) -> Result<Vec<(Task, Resources)>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("eval.toml"), job).unwrap();
    fs::write(folder.path().join("tasks.jsonl"), list).unwrap();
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

fn stdin(pattern: &str, list: impl AsRef<[u8]>) -> Vec<String> {
    let tasks = read(job(&format!("stdin = {}", json!(pattern))), list).unwrap();
    tasks.into_iter().map(|(task, _)| task.stdin).collect()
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
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_setting_takes_placeholders() {
    let job = r#"
        name = "eval"
        image = "python:{{suite}}"
        entrypoint = ["env", "{{suite}}"]
        workdir = "/work/{{suite}}/"
        user = "{{mib}}:staff"
        outputs = "out/**/{{suite}}.*"
        disk = "{{mib}}GiB"
        tasks = "tasks.jsonl"
        id = "{{suite}}/{{ index }}"
        command = ["python3", "{{flags}}", 1.50]
        stdin = "{{prompt}}\n"
        env = { SUITE = "{{suite}}", DEBUG = true }
        files = { "/task/{{suite}}.txt" = "{{prompt}}" }
        cpus = "{{cpus}}"
        memory = "{{mib}}MiB"
        timeout = "{{seconds}}s"
    "#;
    let row = r#"{"suite":"a","flags":"-I -u","prompt":"p","cpus":2.0,"mib":256,"seconds":1.5}"#;
    let task = Task {
        index: 0,
        id: "a/0".into(),
        image: Some("python:a".into()),
        entrypoint: Some(vec!["env".into(), "a".into()]),
        workdir: Some("/work/a".into()),
        user: Some("256:staff".into()),
        outputs: vec!["out/**/a.*".into()],
        disk: Mebibytes(256 << 10),
        command: ["python3", "-I -u", "1.50"].map(String::from).into(),
        env: [("SUITE".into(), "a".into()), ("DEBUG".into(), "true".into())].into(),
        stdin: "p\n".into(),
        files: [("/task/a.txt".into(), "p".into())].into(),
        timeout: Duration::from_millis(1500),
    };
    assert_eq!(
        read(job, row),
        Ok(vec![(task, Resources { cpus: Cpus(2), memory: Mebibytes(256) })])
    );
}

#[test]
fn a_count_numbers_its_tasks_and_the_rest_has_defaults() {
    let tasks = read(job("count = 1_000"), "").unwrap();
    let (last, resources) = &tasks[999];
    assert_eq!((tasks.len(), last.index, last.id.as_str()), (1000, 999, "999"));
    assert_eq!((last.timeout, last.disk), (Duration::from_secs(3600), Mebibytes(10 << 10)));
    assert_eq!(*resources, Resources { cpus: Cpus(1), memory: Mebibytes(1024) });
}

#[test]
fn the_command_line_overrides_the_name_and_the_tasks() {
    let folder = tempfile::tempdir().unwrap();
    let [path, list] = ["eval.toml", "other.jsonl"].map(|name| folder.path().join(name));
    fs::write(&path, "count = 9\ntemplate = 'python'\ncommand = ['run']").unwrap();
    fs::write(&list, "{}\nbroken\n{}\n").unwrap();
    let overrides =
        Overrides { name: Some("again".parse().unwrap()), tasks: Some(list), only: None };

    let job = JobFile::load(&path, &overrides).unwrap();

    assert_eq!((job.name().as_str(), job.template().unwrap().as_str()), ("again", "python"));
    assert_eq!(job.template_location(), format!("{}, line 2", path.display()));
    let items: Vec<_> = job.tasks().unwrap().map(|item| item.is_ok()).collect();
    assert_eq!(items, [true, false], "the stream ends at its first error");
}

/// Loads `eval.toml` in a folder that also holds `data/a.txt`.
fn load(job: &str, overrides: &Overrides) -> JobFile {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/a.txt"), "").unwrap();
    fs::write(folder.path().join("eval.toml"), job).unwrap();
    JobFile::load(folder.path().join("eval.toml"), overrides).unwrap()
}

#[test]
fn an_image_needs_no_command() {
    let job = load("name = 'a'\ncount = 1\nimage = 'app.tar'", &Overrides::default());
    let (task, _) = job.tasks().unwrap().next().unwrap().unwrap();
    assert_eq!((job.template(), task.image.as_deref()), (None, Some("app.tar")));
    assert_eq!((task.entrypoint, task.command), (None, vec![]));
    assert!(job.template_location().ends_with("eval.toml, line 3"));
    assert_eq!(read(self::job("entrypoint = []"), "{}").unwrap()[0].0.entrypoint, Some(vec![]));
}

#[test]
fn terms_hold_for_the_whole_job() {
    let terms = |lines| load(&job(lines), &Overrides::default()).terms().clone();
    assert_eq!(terms("network = 'none'"), Terms::default());
    assert_eq!(terms("network = 'public'").network, ["public"]);
    assert_eq!(
        terms(
            "tenant = 'evals'\npriority = -5\nmax_parallel = 1_000\nretries = 2\n\
             secrets = ['KEY']\n[network]\nallow = ['example.org:443', '192.0.2.0/24']"
        ),
        Terms {
            tenant: "evals".parse().unwrap(),
            priority: -5,
            max_parallel: Some(1000),
            retries: 2,
            network: vec!["example.org:443".into(), "192.0.2.0/24".into()],
            secrets: vec!["KEY".into()],
        }
    );
}

#[test]
fn inputs_go_under_their_last_name_or_where_a_table_says() {
    for (line, expected) in [
        (
            "inputs = ['data/', 'data/a.txt', '.']",
            [("data", "data"), ("a.txt", "data/a.txt"), (".", "")],
        ),
        (
            "inputs = { 'z/' = 'data', './b.txt' = 'data/a.txt', '/srv//all' = '.' }",
            [("z", "data"), ("b.txt", "data/a.txt"), ("/srv/all", "")],
        ),
    ] {
        let job = load(&job(line), &Overrides::default());
        let expected = expected
            .map(|(guest, local)| Input { guest: guest.into(), local: job.folder().join(local) });
        assert_eq!(job.inputs(), expected);
    }
}

#[test]
fn only_leaves_one_task_or_suggests_an_id() {
    let only = |id: &str| -> Vec<_> {
        let overrides = Overrides { only: Some(id.into()), ..Overrides::default() };
        let tasks = load(&job("count = 20\nid = 'case/{{index}}'"), &overrides).tasks().unwrap();
        tasks.map(|item| item.map(|(task, _)| task.index)).collect()
    };
    assert_eq!(only("case/12"), [Ok(12)]);
    let [Err(error)] = &only("case-12")[..] else { panic!("one error was expected") };
    assert!(error.to_string().ends_with("the id `case-12`\nhelp: did you mean `case/12`?"));
}

#[test]
fn values_keep_their_text() {
    for value in ["12345678901234567890123", "1.10", "-0", "1E400", "true", r#"[1.0, {"a":null}]"#]
    {
        assert_eq!(stdin("{{v}}", format!(r#"{{"v": {value} , "unused": null}}"#)), [value]);
    }
    assert_eq!(stdin("{{v}}", r#"{"v": "007\n\u00e9\u0000"}"#), ["007\né\0"]);
}

#[test]
fn braces_can_be_literal_and_values_are_never_expanded() {
    for (pattern, expected) in [
        ("{{a}}", "{{b}}"),
        ("{{{{b}}", "{{b}}"),
        ("{{{b}}}", "{B}"),
        ("{{{{{{b}}}}", "{{B}}"),
        ("{ {b} }}", "{ {b} }}"),
        ("{{two words}}", "2"),
    ] {
        assert_eq!(stdin(pattern, r#"{"a": "{{b}}", "b": "B", "two words": 2}"#), [expected]);
    }
}

#[test]
fn a_column_named_index_wins_but_does_not_change_the_default_id() {
    let list = "{\"index\": 7}\n\n{\"index\": 7}";
    assert_eq!(stdin("{{index}}", list), ["7", "7"]);
    assert_eq!(stdin("{{index}}", "{}\n\n{}"), ["0", "1"]);
    assert_eq!(read(JOB, list).unwrap()[1].0.id, "1");

    let job = job("stdin = '{{index}}'");
    assert_refused(&job, "{}\n{\"index\": 7}", "tasks.jsonl, line 2", "ambiguous");
    assert_refused(&job, "{\"index\": 7}\n{}", "tasks.jsonl, line 2", "no column `index`");
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let saves: [fn(&str) -> Vec<u8>; 9] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}\n \t\n{text}\r\n\n").into(),
        |text| text.trim_end().into(),
        |text| utf16(&format!("\u{feff}{text}").replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        |text| gzip(utf16(text, u16::to_le_bytes)),
        |text| gzip(text),
        |text| [gzip(&text[..5]), gzip(""), gzip(&text[5..])].concat(),
    ];
    let job = job("stdin = '''\n#!/bin/sh\necho é {{v}}\n'''");
    let list = format!("{{\"v\": \"é\"}}\n{{\"v\": \"{}\"}}\n", "a🦀".repeat(70_000));
    let clean = read(&job, &list).unwrap();
    assert_eq!(clean[0].0.stdin, "#!/bin/sh\necho é é\n");
    for (number, save) in saves.iter().enumerate() {
        assert!(read(save(&job), save(&list)).unwrap() == clean, "way {number}");
    }
}

#[test]
fn a_gzip_cut_anywhere_is_an_error() {
    let whole = gzip("{\"v\": 1}\n{\"v\": 2}\n");
    for length in 2..whole.len() {
        assert_refused(JOB, &whole[..length], "tasks.jsonl", "cut short");
    }
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    assert_refused(JOB, flipped, "tasks.jsonl", "damaged");
}

#[test]
fn a_misspelt_column_gets_a_suggestion() {
    assert_eq!(
        read(job("stdin = '{{promt}}'"), r#"{"task_id": 1, "prompt": 2, "test": 3}"#).unwrap_err(),
        "eval.toml, line 5: no column `promt` in tasks.jsonl\n\
         help: did you mean `prompt`? The columns are task_id, prompt, test."
    );
}

#[test]
fn a_bad_job_file_is_refused_at_its_line() {
    for (lines, line, words) in [
        ("name = 'my job'", 1, "not a valid job name"),
        ("name = “eval”", 1, "curly quotes"),
        ("name =\u{a0}'eval'", 1, "no-break spaces"),
        ("template = ['a']", 2, "takes text"),
        ("tasks = 'C:'\ncount = 1", 3, "both `tasks` and `count`"),
        ("tasks = \"C:\\data\"", 3, "backslash"),
        ("count = 0", 3, "from 1 to 10000000"),
        ("count = 10000001", 3, "from 1 to 10000000"),
        ("count = 2\nid = 'same'", 4, "tasks 0 and 1 both get the id `same`"),
        ("count = 2\nstdin = '{{v}}'", 4, "has only `{{index}}`"),
        ("command = 'ls -l'", 4, "takes a list"),
        ("command = ['']", 4, "program's name is empty"),
        ("command = [\n'a',\n\"\\u0000\"]", 6, "NUL"),
        ("timout = '1s'", 5, "unknown key `timout`\nhelp: did you mean `timeout`?"),
        ("[job]", 5, "unknown key `job`"),
        ("cpus = 1\ncpus = 2", 6, "duplicate key"),
        ("cpus = 0.5", 5, "not a number of CPUs"),
        ("cpus = 256", 5, "at most 255"),
        ("memory = 512", 5, "with a unit"),
        ("memory = 512MiB", 5, "in quotes"),
        ("memory = '127MiB'", 5, "at least 128 MiB"),
        ("timeout = 60", 5, "with a unit"),
        ("timeout = '0s'", 5, "no time"),
        ("timeout = '366d'", 5, "365 days"),
        ("image = 'python'", 5, "both `template` and `image`"),
        ("entrypoint = 'sh -c'", 5, "takes a list"),
        ("workdir = 'work'", 5, "not absolute"),
        ("user = 'app:'", 5, "not a user"),
        ("user = 'a:b:c'", 5, "not a user"),
        ("user = -1", 5, "not a user"),
        ("user = 4294967295", 5, "not a user"),
        ("outputs = ['a**']", 5, "not a glob"),
        (&format!("outputs = [{}]", "'a',".repeat(257)), 5, "the limit is 256"),
        ("disk = '63MiB'", 5, "64 MiB to 1024 GiB"),
        ("disk = '1025GiB'", 5, "64 MiB to 1024 GiB"),
        ("tenant = 'a b'", 5, "not a valid tenant name"),
        ("priority = 1001", 5, "from -1000 to 1000"),
        ("max_parallel = 0", 5, "from 1 to"),
        ("retries = -1", 5, "from 0 to 100"),
        ("secrets = ['KEY=hunter2']", 5, "without their values"),
        ("secrets = ['{{v}}']", 5, "no placeholders"),
        ("env = { KEY = '1' }\nsecrets = ['KEY']", 6, "both `secrets` and `env`"),
        ("network = true", 5, "takes a word or a table"),
        ("network = 'host'", 5, "cannot be `host`"),
        ("network = { deny = [] }", 5, "unknown key `deny`"),
        ("[network]\nallow = [' ']", 6, "rule"),
        ("[network]\nallow = []\nretries = 1", 7, "comes after `[network]`"),
        ("inputs = [\n'tasks.jsonl',\n'gone']", 7, "`gone` does not exist"),
        ("inputs = ['tasks.jsonl', './tasks.jsonl']", 5, "both be `tasks.jsonl`"),
        ("inputs = { '/a' = '.', '/a/' = '.' }", 5, "both be `/a`"),
        ("inputs = { '../a' = '.' }", 5, "has a `..`"),
        ("inputs = { '/.' = '.' }", 5, "cannot go to"),
        ("inputs = { '.' = 'tasks.jsonl' }", 5, "cannot become `.`"),
        ("id = ''", 5, "is empty"),
        ("stdin = 'a {{v'", 5, "write `{{{{`"),
        ("stdin = '{{}}'", 5, "whole placeholder"),
        ("stdin = '${{ github.sha }}'", 5, "write `{{{{`"),
        ("env = ['A=1']", 5, "takes a table"),
        ("env = { 'A=B' = '1' }", 5, "not a variable's name"),
        ("env = { '' = '1' }", 5, "not a variable's name"),
        ("[env]\nA = '1'\ntimeout = '1s'", 7, "comes after `[env]`"),
        ("files = { 'a.txt' = '' }", 5, "not absolute"),
        ("files = { '/task/' = '' }", 5, "does not plainly name a file"),
    ] {
        assert_refused(job(lines), "{}", &format!("eval.toml, line {line}"), words);
    }
    for line in JOB.lines().take(3) {
        let key = format!("`{}`", line.split(' ').next().unwrap());
        assert_refused(JOB.replace(line, ""), "{}", "eval.toml", &key);
    }
    assert_refused([JOB.as_bytes(), b"# caf\xe9"].concat(), "{}", "eval.toml, line 5", "UTF-8");
    assert_refused("{\"v\": 1}\n", "{}", "eval.toml, line 1", "looks like JSON");
    assert_refused(
        job("tasks = 'gone'"),
        "",
        "gone",
        "no such file\nhelp: correct eval.toml, line 3",
    );
}

#[test]
fn a_bad_list_is_refused_at_its_line() {
    let job = job("id = '{{v}}'");
    for (list, line, words) in [
        ("{\"v\":1}\n{\"v\":2}\n\n{\"v\":\"1\"}", 4, "the id `1` is already used on line 1"),
        ("{\"v\":1}\n{\"V\":2}", 2, "no column `v`, which eval.toml, line 5 uses"),
        ("{\"v\":1}\n{\"v\":\"cut", 2, "ends before"),
        ("{\"v\":null}", 1, "`v` is null"),
        ("{\"v\":1,\"v\":2}", 1, "appears twice"),
        ("{\"v\":\"\\ud800\"}", 1, "surrogate"),
        ("{\"v\":NaN}", 1, "column 6, `NaN}`: expected value\nhelp: JSON has no NaN"),
        ("{\"v\":1}{\"v\":2}", 1, "trailing characters"),
        ("{\"v\":1}\r{\"v\":2}", 1, "carriage return"),
        ("[\n{\"v\":1}\n]", 1, "JSON array"),
        ("{\n\"v\":1\n}", 1, "spread over lines"),
        ("v,w\n1,2", 1, "CSV"),
        ("17", 1, "not a JSON object"),
    ] {
        assert_refused(&job, list, &format!("tasks.jsonl, line {line}"), words);
    }
    assert_refused(&job, b"{\"v\":1}\n{\"v\":\"\xe9\"}", "tasks.jsonl, line 2", "UTF-8");
    assert_refused(&job, "", "tasks.jsonl", "no tasks");
    assert_refused(&job, gzip("\n\n"), "tasks.jsonl", "no tasks");
    assert_refused(&job, "PAR1", "tasks.jsonl", "Parquet");
}

#[test]
fn a_row_that_no_guest_could_take_is_refused() {
    let long = |bytes| "x".repeat(bytes);
    let nine_words = format!("command = [{}]", "'{{v}}',".repeat(9));
    for (lines, value, words) in [
        ("command = ['a', '{{v}}']", "\0".into(), "NUL (for eval.toml, line 4)"),
        ("command = ['a', '{{v}}']", long(128 << 10), "the limit is 131071"),
        ("env = { A = '{{v}}' }", long(131_070), "the limit is 131071"),
        (&nine_words, long(120_000), "the limit is 1 MiB"),
        ("id = '{{v}}'", "a\nb".into(), "line break"),
        ("id = '{{v}}'", long(1025), "1024 bytes"),
        ("memory = '{{v}}'", long(100_000), "with a unit"),
        ("files = { '/task/{{v}}' = '' }", "../etc".into(), "does not plainly name"),
        ("files = { '/{{v}}' = '' }", long(256), "too long"),
        ("files = { '/{{v}}' = '', '/a' = '' }", "a".into(), "twice"),
        ("files = { '/{{v}}' = '', '/a' = '' }", "a/b".into(), "a file and a folder"),
        ("stdin = '{{v}}'", long(MAX_TASK_BYTES), "16 MiB"),
        (&format!("stdin = '{}'", "{{v}}".repeat(100_000)), long(1 << 20), "16 MiB"),
    ] {
        assert_refused(job(lines), json!({ "v": value }).to_string(), "tasks.jsonl, line 1", words);
    }
}

#[test]
fn endless_and_bottomless_input_is_survived() {
    assert_refused(job("tasks = '/dev/zero'"), "", "/dev/zero, line 1", "64 MiB");
    let error = JobFile::load("/dev/zero", &Overrides::default()).unwrap_err();
    assert!(error.to_string().contains("16 MiB"), "{error}");

    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(stdin("{{v}}", format!("{{\"v\":{nested}}}")) == [nested.as_str()]);
    assert_refused(job(&format!("stdin = {nested}")), "{}", "eval.toml, line 5", "bad TOML");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_can_be_written_and_any_value_arrives_whole(text in "[{}a é]{0,12}", value: String) {
        let pattern = text.replace("{{", "{{{{") + "{{v}}";
        prop_assert_eq!(stdin(&pattern, json!({ "v": value }).to_string()), [text + &value]);
    }

    #[test]
    fn a_damaged_file_is_read_or_explained(at: prop::sample::Index, byte: u8, in_list: bool) {
        let job = job("id = '{{v}}é'\n[env]\nA = 1.5");
        let mut files = [job.into_bytes(), "{\"v\": \"é\"}\n{\"v\": [1]}".into()];
        *at.get_mut(&mut files[usize::from(in_list)]) = byte;
        if let Err(error) = read(&files[0], &files[1]) {
            prop_assert!(error.contains("\nhelp: "), "{}", error);
        }
    }
}
