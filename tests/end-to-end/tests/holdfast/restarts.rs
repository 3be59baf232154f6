//! What a worker daemon finds when it comes back, and who else may start in its place.

use std::fs;

use holdfast_end_to_end::{Fleet, GATE, Process, eventually, files_below, testify};
use serde_json::json;

use crate::duckdb::DuckDb;
use crate::{assert_each_ran_once, column};

/// Makes the VM of a job's only task an orphan, by removing the worker's record of it.
fn forget_sandbox(fleet: &Fleet, job: &str) {
    let records = fleet.path("a/records");
    let files = files_below(&records).into_iter();
    let running = files.filter(|file| file.to_string_lossy().starts_with("running-"));
    let record = running
        .map(|file| records.join(file))
        .find(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(job));
    fs::remove_file(record.unwrap()).unwrap();
}

fn adopts_collects_times_out_and_tidies(end_daemon: fn(Process)) {
    let fleet = Fleet::on_folder();
    let (_planner, worker) = (fleet.start("planner"), fleet.worker("a", 4));
    let has_said = |word: &str| fleet.testimony().iter().any(|said| said == word);
    fleet.job("survivor", 1, &format!("echo before; {GATE}; {GATE}; echo after"));
    fleet.job(
        "ended",
        1,
        &format!("echo before; {GATE}; seq 20000; echo oh >&2; {}; exit 7", testify("over")),
    );
    fleet.job("orphan", 1, &format!("{GATE}; {GATE}"));
    for job in ["survivor", "ended", "orphan"] {
        fleet.run(&format!("submit {job}.toml")).exits(0);
    }
    fleet.await_gate(3);
    // Given its ten seconds anew at the restart, this task would succeed.
    let overdue = format!("sleep 4; {}; sleep 8", testify("midway"));
    fleet.job_with("overdue", &overdue, "count = 1\nmemory = '128MiB'\ntimeout = '10s'");
    fleet.run("submit overdue.toml").exits(0);
    fleet.await_starts("overdue", 1);

    end_daemon(worker);
    fleet.open_gate();
    eventually("the tasks to go on alone", || has_said("over") && has_said("midway"));
    fleet.await_gate(2);
    forget_sandbox(&fleet, "orphan");
    let _worker = fleet.worker("a", 4);

    fleet.run("wait ended").exits(1);
    assert_eq!(column(&fleet.results("ended"), "exit_code"), ["7"]);
    let logs = fleet.run("logs ended 0").exits(0);
    let numbers: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    assert!(logs.stdout == format!("before\n{numbers}").as_bytes() && logs.stderr == b"oh\n");
    fleet.run("wait overdue").exits(1).says("1 timed_out");
    assert_eq!([fleet.starts("ended"), fleet.starts("overdue")], [[0], [0]]);

    fleet.finish("survivor").exits(0);
    assert_eq!(assert_each_ran_once(&fleet, "survivor", 1)[0]["stdout"], "before\nafter\n");
    fleet.finish("orphan").exits(0);
    assert_eq!(fleet.starts("orphan"), [0, 0]);
    eventually("the orphan to go with the rest", || fleet.vms() == 0);
}

#[test]
fn after_sigterm_a_daemon_adopts_collects_times_out_and_removes_an_orphan() {
    adopts_collects_times_out_and_tidies(Process::stop);
}

#[test]
fn after_sigkill_a_daemon_adopts_collects_times_out_and_removes_an_orphan() {
    adopts_collects_times_out_and_tidies(drop);
}

#[test]
fn vms_that_died_with_their_host_are_reported_lost_and_their_tasks_run_again() {
    let Some(duckdb) = DuckDb::find() else { return };
    let fleet = Fleet::on_folder();
    let (_planner, worker) = (fleet.start("planner"), fleet.worker("a", 2));
    fleet.job("job", 3, GATE);
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(2);

    drop(worker);
    fleet.kill_vms();
    eventually("the VMs to die", || fleet.vms() == 0);
    let _worker = fleet.worker("a", 2);

    fleet.finish("job").exits(0);
    assert_eq!(fleet.starts("job"), [0, 0, 1, 1, 2]);
    assert_eq!(column(&fleet.results("job"), "attempt"), ["2", "2", "1"]);
    let lost = |task| json!({ "task": task, "attempt": 1, "outcome": "worker_lost" });
    assert_eq!(duckdb.read(&fleet, "attempts", "task, attempt, outcome"), [lost("0"), lost("1")]);
}

#[test]
fn a_second_daemon_with_the_same_name_or_state_folder_is_refused() {
    let fleet = Fleet::on_folder();
    let (_planner, worker) = (fleet.start("planner --lost-after 30s"), fleet.worker("a", 1));
    fleet.job("job", 1, GATE);
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(1);

    let same_folder = "another worker is running on the state folder";
    fleet.run("worker --name a --state-dir a").exits(2).says(same_folder);
    fleet.run("worker --name b --state-dir a").exits(2).says(same_folder);
    fleet.run("worker --name a --state-dir b").exits(2).says("under the name a");
    fleet.finish("job").exits(0);
    assert_each_ran_once(&fleet, "job", 1);

    worker.stop();
    fleet.run("worker --name b --state-dir a").exits(2).says("belongs to worker a");
}
