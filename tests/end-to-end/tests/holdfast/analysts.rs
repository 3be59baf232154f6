//! `examples/analysis/`: pyarrow and a notebook read the reports with no help from Holdfast.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use holdfast_end_to_end::{Fleet, GATE, Process, Ran, copy_folder, eventually, files_below};
use serde_json::Value;

use crate::{column, repository};

/// Those that JSON spells alike in both.
const RESULT_COLUMNS: &str =
    "job,job_id,task,attempt,outcome,exit_code,stdout,tenant,cell,worker,duration_ms";

struct Analyst<'a> {
    python: PathBuf,
    fleet: &'a Fleet,
}

impl Analyst<'_> {
    fn bucket(&self) -> String {
        self.fleet.minio.as_ref().map_or("bucket".to_owned(), |it| it.url())
    }

    fn python(&self) -> Command {
        let mut command = self.fleet.command_of(&self.python, "");
        // The SDK would otherwise ask the cloud's metadata address for its region.
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    fn run(&self, arguments: &str) -> Ran {
        let script = repository("examples/analysis/holdfast_reports.py");
        Ran::of(self.python().arg(script).arg(self.bucket()).args(arguments.split(' ')))
    }

    #[track_caller]
    fn read(&self, arguments: &str) -> Vec<Value> {
        let mut rows = self.run(arguments).exits(0).json();
        rows.sort_by_key(Value::to_string);
        rows
    }

    /// Demands that pyarrow and Holdfast say the same, and returns every table's rows.
    #[track_caller]
    fn agrees(&self) -> Vec<Vec<String>> {
        let mut usage = self.fleet.run("usage --json --by tenant,job,cell,day").exits(0).json();
        for row in &mut usage {
            assert_eq!(row.as_object_mut().unwrap().remove("complete"), Some(true.into()));
        }
        usage.sort_by_key(Value::to_string);
        assert_eq!(self.read("usage --by tenant,job,job_id,cell,day"), usage);

        let mut read = self.read(&format!("results --columns {RESULT_COLUMNS}"));
        read.sort_by_key(|row| row["task"].to_string());
        let results = self.fleet.results("job");
        for name in RESULT_COLUMNS.split(',') {
            assert_eq!(column(&read, name), column(&results, name), "{name}");
        }
        self.read_every_table()
    }

    /// In one process, since pyarrow is slow to import.
    fn read_every_table(&self) -> Vec<Vec<String>> {
        let script = "import json, sys; from holdfast_reports import LAYOUTS, Reports\n\
            for table in LAYOUTS:\n  rows = Reports.open(sys.argv[1]).read(table).to_pylist()\n  \
            print(json.dumps(sorted(map(repr, rows))))";
        let mut command = self.python();
        command.env("PYTHONPATH", repository("examples/analysis")).args([
            "-Bc",
            script,
            &self.bucket(),
        ]);
        let tables = Ran::of(&mut command).exits(0).json();
        assert_eq!(tables.len(), 6);
        serde_json::from_value(tables.into()).unwrap()
    }
}

/// One task succeeds and one fails twice. The daemons have stopped, so that nothing moves.
fn run_a_job(fleet: &Fleet) {
    let daemons = [fleet.worker("a", 2), fleet.start("planner")];
    fleet.job_with("job", "echo é; exit {{index}}", "count = 2\nretries = 1\nmemory = '128MiB'");
    fleet.run("submit job.toml").exits(0);
    fleet.run("wait job").exits(1);
    eventually("the planner to finish it", || {
        fleet.run("events --kind job_finished").text().contains("job_finished")
    });
    daemons.into_iter().for_each(Process::stop);
}

fn merged_files(bucket: &Path) -> usize {
    let files = files_below(&bucket.join("reports/results/default"));
    files.iter().filter(|file| file.starts_with("merged")).count()
}

#[test]
fn pyarrow_counts_each_row_once_around_a_compaction() {
    let Some(python) = rig::python_tool("python") else { return };
    let fleet = Fleet::on_folder();
    let (analyst, bucket) = (Analyst { python, fleet: &fleet }, fleet.path("bucket"));
    assert!(analyst.read("usage --by tenant").is_empty());
    run_a_job(&fleet);
    let before = analyst.agrees();
    assert!(before.iter().all(|rows| !rows.is_empty()), "{before:#?}");

    copy_folder(&bucket.join("reports"), &fleet.path("fresh"), &["catalog"]);
    fleet.run("compact").exits(0);
    assert!(merged_files(&bucket) > 0);
    assert_eq!(analyst.agrees(), before);
    assert!(analyst.read("results --since 9999-01-01").is_empty());
    // As after uploads that were replayed, or a compactor that died before it deleted anything.
    copy_folder(&fleet.path("fresh"), &bucket.join("reports"), &[]);
    assert_eq!(analyst.agrees(), before);

    // What is below the catalog's mark is void, and not merely a duplicate.
    fs::remove_dir_all(bucket.join("reports/results/default/merged")).unwrap();
    assert!(analyst.read("results").is_empty());
    fleet.write("bucket/reports/usage/default/a/junk.parquet", "junk");
    analyst.run("usage").exits(4).says("junk.parquet");
}

#[test]
fn pyarrow_agrees_straight_from_minio() {
    let Some(python) = rig::python_tool("python") else { return };
    let Some(fleet) = Fleet::on_minio() else { return };
    let analyst = Analyst { python, fleet: &fleet };
    run_a_job(&fleet);
    let before = analyst.agrees();
    assert!(fleet.run("compact --json").exits(0).json()[0]["merged_files"].as_u64() > Some(0));
    assert_eq!(analyst.agrees(), before);
}

#[test]
fn pyarrow_and_the_notebook_bill_a_sandbox_that_still_runs() {
    let Some(python) = rig::python_tool("python") else { return };
    let Some(jupyter) = rig::python_tool("jupyter-execute") else { return };
    let fleet = Fleet::on_folder();
    let daemons = [fleet.worker("a", 1), fleet.start("planner")];
    fleet.job("job", 2, &format!("[ {{{{index}}}} = 0 ] || {GATE}"));
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(1);
    let analyst = Analyst { python, fleet: &fleet };
    eventually("a heartbeat to meter it", || {
        let usage = analyst.read("usage --columns task_index,billed_ms");
        usage.iter().any(|it| it["task_index"] == 1 && it["billed_ms"].as_u64() > Some(0))
    });
    daemons.into_iter().for_each(Process::stop);
    analyst.agrees();

    copy_folder(&repository("examples/analysis"), &fleet.path("analysis"), &[]);
    let mut command = fleet.command_of(&jupyter, "--inplace analysis/reports.ipynb");
    command.env("HOME", fleet.path("home")).env("HOLDFAST_BUCKET", fleet.path("bucket"));
    Ran::of(command.env("PATH", rig::binary("holdfast").parent().unwrap())).exits(0);
    let notebook: Value = serde_json::from_str(&fleet.read("analysis/reports.ipynb")).unwrap();
    let outputs = column(notebook["cells"].as_array().unwrap(), "outputs").concat();
    for shown in ["'outcome': 'succeeded'", "'reserved_gib_seconds'", "p95_run_seconds"] {
        assert!(outputs.contains(shown), "{shown}: {outputs}");
    }
}
