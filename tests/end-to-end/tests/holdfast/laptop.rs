//! One person, one machine, one command.

use std::process::Command;

use holdfast_end_to_end::{Fleet, Signal, eventually};
use serde_json::Value;

use crate::{assert_each_ran_once, column, distinct};

#[test]
fn twenty_sandboxes_share_no_random_bytes_and_no_files() {
    let fleet = Fleet::on_folder();
    let look_then_leave =
        "for at in / /tmp /dev/shm; do cat $at/left 2>/dev/null >&2; echo 1 >$at/left; done";
    fleet.job("twenty", 20, &format!("head -c 16 /dev/urandom | xxd -p; {look_then_leave}"));
    fleet.run("run twenty.toml").exits(0).says("twenty: 20 succeeded");

    let rows = assert_each_ran_once(&fleet, "twenty", 20);
    assert_eq!(distinct(&rows, "stdout"), 20);
    assert_eq!(column(&rows, "stderr"), [""; 20]);
    assert_eq!(fleet.vms(), 0);
}

#[test]
fn each_way_to_end_has_its_outcome_and_the_exit_status_follows() {
    let fleet = Fleet::on_folder();
    let tasks = [
        ("fine", "true", "1m"),
        ("no", "false", "1m"),
        ("absent", "nonesuch", "1m"),
        ("slow", "yes", "1s"),
    ];
    let lines = tasks.map(|(id, program, limit)| {
        format!(r#"{{"id": "{id}", "program": "{program}", "limit": "{limit}"}}"#)
    });
    fleet.write("tasks.jsonl", lines.join("\n"));
    let settings =
        "tasks = 'tasks.jsonl'\nid = '{{id}}'\ncommand = ['{{program}}']\ntimeout = '{{limit}}'";
    fleet.write(
        "mixed.toml",
        format!("name = 'mixed'\ntemplate = 'busybox'\nmemory = '128MiB'\n{settings}"),
    );

    fleet
        .run("run mixed.toml")
        .exits(1)
        .says("1 succeeded, 2 failed, 1 timed_out")
        .says("results mixed --failed");
    fleet.run("wait mixed --allow-failures").exits(0);
    let failures = fleet.run("results mixed --failed --json").json();
    assert_eq!(column(&failures, "task"), ["no", "absent", "slow"]);
    assert_eq!(column(&failures, "exit_code"), ["1", "null", "null"]);
    assert!(column(&failures, "reason")[1].contains("nonesuch"));
    assert_eq!(fleet.run("jobs --json").json()[0]["outcomes"]["failed"], 2);
}

#[test]
fn logs_are_the_exact_bytes_and_a_table_is_harmless() {
    let fleet = Fleet::on_folder();
    fleet.job("bytes", 1, r"printf 'a\0\377\r\n\033[2Jb'; seq 30000 >&2");
    fleet.job("long", 1, "seq 30000");
    fleet.run("run long.toml").exits(0);
    fleet.run("results long").says("long output");
    fleet.run("run bytes.toml").exits(0);

    let logs = fleet.run("logs bytes 0").exits(0);
    assert_eq!(logs.stdout, b"a\0\xff\r\n\x1b[2Jb");
    assert_eq!(logs.stderr, (1..=30000).map(|n| format!("{n}\n")).collect::<String>().as_bytes());
    let row = &fleet.results("bytes")[0];
    assert_eq!((&row["stdout_truncated"], &row["stderr_truncated"]), (&false.into(), &true.into()));
    assert!(!fleet.run("results bytes").says("[2Jb").stdout.contains(&0x1b));
    fleet.run("logs bytes 7").exits(2).says("no task `7`");
}

#[test]
fn the_same_job_again_is_a_no_op_and_other_content_is_refused() {
    let fleet = Fleet::on_folder();
    fleet.job("once", 2, "true");
    fleet.run("run once.toml").exits(0);
    fleet.run("run once.toml").exits(0).says("already submitted at 2");
    fleet.run("submit once.toml").exits(0).says("already submitted at 2");
    assert_each_ran_once(&fleet, "once", 2);

    fleet.job("once", 3, "true");
    fleet.run("run once.toml").exits(2).says("other tasks").says("--name");
    fleet.job("once", 2, "true");
    fleet.build_template("busybox", &["--warm", "true"]).exits(0);
    fleet.run("submit once.toml").exits(2).says("another build of template busybox");
    fleet.run("run once.toml --name twice").exits(0).says("twice: 2 succeeded");
}

#[test]
fn an_interrupted_run_leaves_no_vm_and_resumes() {
    for signal in [Signal::INT, Signal::KILL] {
        let fleet = Fleet::on_folder();
        fleet.job("long", 6, "sleep 1");
        let run = fleet.start("run long.toml --cpus 1");
        fleet.await_starts("long", 3);
        run.signal(signal);
        let code = run.finish().code;
        if signal == Signal::INT {
            assert_eq!((code, fleet.vms()), (Some(130), 0));
        }
        eventually("the VMs to end", || fleet.vms() == 0);

        fleet.run("run long.toml").exits(0).says("long: 6 succeeded");
        assert_eq!(fleet.starts("long")[..3], [0, 1, 2], "what had finished ran again");
    }
}

#[test]
fn two_runs_at_once_take_turns() {
    let fleet = Fleet::on_folder();
    let runs = ["first", "second"].map(|name| {
        fleet.job(name, 3, "sleep 1");
        (name, fleet.start(&format!("run {name}.toml")))
    });
    for (name, run) in runs {
        run.finish().exits(0);
        assert_each_ran_once(&fleet, name, 3);
    }
}

#[test]
fn a_job_with_nobody_to_run_it_says_so_and_can_be_cancelled() {
    let fleet = Fleet::on_folder();
    fleet.job("idle", 5, "true");
    fleet.run("submit idle.toml").exits(0).says("no live planner");
    fleet.run("wait idle --timeout 0s").exits(3).says("no live planner").says("no live worker");
    assert_eq!(fleet.status("")["jobs"][0]["state"], "waiting");

    fleet.run("cancel idle").exits(0);
    fleet.run("wait idle --allow-failures").exits(1).says("5 cancelled");
    assert_eq!(fleet.starts("idle"), [0; 0]);
}

#[test]
fn a_warm_line_that_fails_is_the_templates_error() {
    let fleet = Fleet::on_folder();
    fleet.build_template("busybox", &["--warm", "echo no such module >&2; exit 3"]).exits(0);
    fleet.job("cold", 2, "true");
    let ran = fleet.run("run cold.toml --allow-failures").exits(1).says("2 template_error");
    assert!(!ran.text().contains("benched"), "the worker was blamed");
    assert!(column(&fleet.results("cold"), "reason")[0].contains("no such module"));
}

#[test]
fn a_run_that_can_start_no_vm_says_why_and_spends_no_task() {
    let fleet = Fleet::on_folder();
    fleet.job("job", 2, "true");
    let qemu = std::fs::read(fleet.path("qemu-system-x86_64")).unwrap();
    fleet.write(
        "qemu-system-x86_64",
        "#!/bin/sh\necho 'QEMU emulator version 9.0'; echo 'out of luck' >&2\n",
    );
    fleet.run("run job.toml").exits(4).says("out of luck");

    fleet.write("qemu-system-x86_64", qemu);
    fleet.run("run job.toml").exits(0);
    assert_each_ran_once(&fleet, "job", 2);
}

#[test]
fn duckdb_reads_the_rows_that_results_prints_and_no_others() {
    let Some(duckdb) = rig::tool("duckdb") else { return };
    let fleet = Fleet::on_folder();
    fleet.job("a", 5, "echo é {{index}}; exit $(({{index}} % 2))");
    fleet.run("run a.toml").exits(1);
    fleet.job("b", 3, "true");
    fleet.run("submit b.toml").exits(0);
    fleet.run("cancel b").exits(0);
    fleet.run("wait b").exits(1);

    let time = |name| format!("strftime({name}, '%Y-%m-%dT%H:%M:%S') AS {name}");
    let times = ["submitted_at", "started_at", "finished_at"];
    let query = format!(
        "SET TimeZone = 'UTC'; COPY (SELECT * REPLACE ({}) FROM 'bucket/reports/results/**/*.parquet' \
         ORDER BY job, task_index) TO 'rows.json'",
        times.map(time).join(", ")
    );
    let mut command = Command::new(duckdb);
    command.current_dir(fleet.path("")).args([
        "-c",
        "SET autoinstall_known_extensions = false",
        "-c",
        &query,
    ]);
    assert!(command.status().unwrap().success());
    let read = std::fs::read_to_string(fleet.path("rows.json")).unwrap();
    let read: Vec<Value> = read.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let mut printed = [fleet.results("a"), fleet.results("b")].concat();
    for (row, name) in (0..printed.len()).flat_map(|row| times.map(|name| (row, name))) {
        printed[row][name] = printed[row][name].as_str().map(|time| time[..19].to_owned()).into();
    }
    assert_eq!((read.len(), read), (8, printed));
}

#[test]
fn doctor_boots_a_template() {
    Fleet::on_folder()
        .run("doctor")
        .exits(0)
        .says("honours conditional writes")
        .says("template busybox boots");
}
