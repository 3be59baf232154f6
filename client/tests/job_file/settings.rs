//! What each key of a job file becomes.

use std::fs;
use std::time::Duration;

use bucket_layout::{Cpus, Mebibytes, Resources, Task, Terms};
use holdfast_client::job_file::{Input, JobFile, Overrides};

use crate::{job, read};

/// Loads `eval.toml` in a folder that also holds `data/a.txt`.
fn load(job: &str, overrides: &Overrides) -> JobFile {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/a.txt"), "").unwrap();
    fs::write(folder.path().join("eval.toml"), job).unwrap();
    JobFile::load(folder.path().join("eval.toml"), overrides).unwrap()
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
        tasks = "tasks"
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
    let task_disk = task.disk;
    assert_eq!(
        read(job, row),
        Ok(vec![(task, Resources { cpus: Cpus(2), memory: Mebibytes(256), disk: task_disk })])
    );
}

#[test]
fn a_count_numbers_its_tasks_and_the_rest_has_defaults() {
    let tasks = read(job("count = 1_000"), "").unwrap();
    let (last, resources) = &tasks[999];
    assert_eq!((tasks.len(), last.index, last.id.as_str()), (1000, 999, "999"));
    assert_eq!((last.timeout, last.disk), (Duration::from_secs(3600), Mebibytes(10 << 10)));
    assert_eq!(
        *resources,
        Resources { cpus: Cpus(1), memory: Mebibytes(1024), disk: Mebibytes(1024) }
    );
}

#[test]
fn the_command_line_overrides_the_name_and_the_tasks() {
    let folder = tempfile::tempdir().unwrap();
    let [path, list] = ["eval.toml", "other.jsonl"].map(|name| folder.path().join(name));
    fs::write(&path, "count = 9\ntemplate = 'python'\ncommand = ['run']").unwrap();
    fs::write(&list, "{}\nbroken\n{}\n").unwrap();
    let overrides = Overrides {
        cell: None,
        name: Some("again".parse().unwrap()),
        tasks: Some(list),
        only: None,
    };

    let job = JobFile::load(&path, &overrides).unwrap();

    assert_eq!((job.name().as_str(), job.template().unwrap().as_str()), ("again", "python"));
    assert_eq!(job.template_location(), format!("{}, line 2", path.display()));
    let items: Vec<_> = job.tasks().unwrap().map(|item| item.is_ok()).collect();
    assert_eq!(items, [true, false], "the stream ends at its first error");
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
fn the_command_line_replaces_the_cells_and_not_the_regions() {
    let text = job("region = 'eu'\ncell = ['a', 'us/b']");
    let allows = |cell: Option<&str>| {
        let overrides =
            Overrides { cell: cell.map(|it| it.parse().unwrap()), ..Overrides::default() };
        let job = load(&text, &overrides);
        ["eu/a", "eu/b", "us/a", "us/b"].map(|cell| job.bounds().allow(&cell.parse().unwrap()))
    };
    assert_eq!(allows(None), [true, false, false, false]);
    assert_eq!(allows(Some("b")), [false, true, false, false]);
}

#[test]
fn terms_hold_for_the_whole_job() {
    let terms = |lines| load(&job(lines), &Overrides::default()).terms().clone();
    assert_eq!(terms("network = 'none'"), Terms::default());
    assert!(terms("command = ['cat']\nstdin = '{{v}}'\nprestart = true").prestart);
    assert_eq!(terms("network = 'public'").network, ["public"]);
    assert_eq!(
        terms(
            "tenant = 'evals'\npriority = -5\nmax_parallel = 1_000\nretries = 2\n\
             prestart = false\ntier = 'paid'\nrequires = { gpu = 'a100', spot = false }\n\
             config = ['routing', 'flags']\nsecrets = ['KEY']\n[network]\nallow = ['example.org:443', '192.0.2.0/24']"
        ),
        Terms {
            tenant: "evals".parse().unwrap(),
            priority: -5,
            max_parallel: Some(1000),
            retries: 2,
            network: vec!["example.org:443".into(), "192.0.2.0/24".into()],
            secrets: vec!["KEY".into()],
            config: vec!["flags".parse().unwrap(), "routing".parse().unwrap()],
            requires: [("gpu".into(), "a100".into()), ("spot".into(), "false".into())].into(),
            tier: Some(bucket_layout::Tier::Paid),
            prestart: false,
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
fn sizes_read_as_people_write_them() {
    for (mebibytes, spellings) in [
        (512, &["512m", "512M", "512Mi", "512 MiB", "512mib", "0.5g", "524288k"][..]),
        (1536, &["1.5 GiB", " 1.5G ", "1.5\u{a0}GiB", "1.5 gibibytes", "1610612736 bytes"]),
        (1908, &["2GB", "2 gb", "2000MB", "2 Gigabytes"]),
    ] {
        for text in spellings {
            let tasks = read(job(&format!("memory = '{text}'\ndisk = '{text}'")), "{}").unwrap();
            let sizes = [tasks[0].1.memory, tasks[0].0.disk];
            assert_eq!(sizes, [Mebibytes(mebibytes); 2], "{text}");
        }
    }
}

#[test]
fn durations_read_as_people_write_them() {
    for (seconds, spellings) in [
        (90, &["90s", "90 s", "90 Seconds", "1.5m", "1m 30s", "90000ms", "0:01:30"][..]),
        (120, &["2 minutes", "2 min", "2mins", "2M", "PT2M", "0 days 00:02:00"]),
        (5400, &["1h30m", "1.5 hours", "01:30:00", "1 hour, 30 minutes", "1 hr and 30 min"]),
        (129_600, &["1.5d", "1 day 12h", "36:00:00", "P1DT12H"]),
    ] {
        for text in spellings {
            let tasks = read(job(&format!("timeout = '{text}'")), "{}").unwrap();
            assert_eq!(tasks[0].0.timeout, Duration::from_secs(seconds), "{text}");
        }
    }
}
