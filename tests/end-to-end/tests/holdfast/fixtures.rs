//! Buckets and state folders that earlier releases wrote. `examples/make_fixture.rs` makes them.

use std::fs;
use std::path::{Path, PathBuf};

use holdfast_end_to_end::{Fleet, copy_folder, eventually};
use serde_json::Value;

use crate::column;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

/// A fleet on a copy of a fixture.
pub(crate) fn open(version: &str) -> Fleet {
    let fleet = Fleet::without_template("bucket", Vec::new());
    copy_folder(&fixtures().join(version), &fleet.path(""), &[]);
    fleet
}

fn each_version(check: impl Fn(&Fleet)) {
    let versions = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().file_name());
    let versions: Vec<_> = versions.collect();
    assert!(versions.contains(&"v1".into()));
    versions.iter().for_each(|version| check(&open(version.to_str().unwrap())));
}

/// Whether `now` says all that `then` did. Fields may have been added since.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

#[track_caller]
fn assert_stored_answers(fleet: &Fleet, file: &str) {
    let answers: Value = serde_json::from_slice(&fs::read(fleet.path(file)).unwrap()).unwrap();
    for (command, stored) in answers.as_object().unwrap() {
        let ran = fleet.run(&format!("{command} --json")).exits(0);
        assert!(covers(&ran.json().into(), stored), "`{command}` printed:\n{}", ran.text());
    }
}

#[test]
fn a_stored_bucket_gives_its_stored_answers_and_a_planner_goes_on_from_it() {
    each_version(|fleet| {
        assert_stored_answers(fleet, "answers.json");
        let planner = fleet.start("planner");
        planner.says("admitted requested");
        assert!(!planner.log().contains("warning"));
        assert_eq!(
            column(fleet.status("")["jobs"].as_array().unwrap(), "job"),
            ["unfinished", "requested"]
        );
    });
}

#[test]
fn a_worker_on_a_stored_state_folder_uploads_its_spooled_result() {
    each_version(|fleet| {
        assert_eq!(fleet.results("unfinished").len(), 1);
        let worker = fleet.worker("a", 1);
        eventually("the spooled result", || fleet.results("unfinished").len() == 2);
        assert_stored_answers(fleet, "answers-after-upload.json");

        // The task that was running has no VM now, and no image to start again from.
        eventually("the lost attempt", || fleet.path("bucket/reports/attempts").exists());
        fleet.await_problem("stalled_backlog");
        assert!(!worker.log().contains("ignoring the state folder's file"));
    });
}

#[test]
fn an_agent_restores_its_file_from_a_stored_state_folder() {
    each_version(|fleet| {
        assert_eq!(fleet.run("config drift app --json").json()[0]["revision"], 4);
        let _agent = fleet
            .start("config sync app --name n --cell eu/a --out n.json --state-dir n --bucket away");
        eventually("the file", || fleet.path("n.json").exists());
        assert_eq!(fleet.read("n.json"), "{\n  \"pool\": \"green\"\n}\n");
    });
}

#[test]
fn a_stored_sandbox_and_service_outlast_the_daemons_that_start_on_them() {
    each_version(|fleet| {
        let gateway = fleet.gateway("g", "--cell kept --bucket away");
        assert_eq!(
            ["shop", "other"].map(|it| gateway.send(it, "/", "").status() == 404),
            [false, true]
        );

        let planner = fleet.start("planner --cell kept");
        let worker =
            fleet.start("worker --name k --state-dir k --cell kept --cpus 2 --memory 2GiB");
        eventually("the worker", || fleet.status("--cell kept")["workers"][0]["state"] == "live");
        assert_eq!(fleet.sandbox("box")["state"], "hibernated");
        assert!(!worker.log().contains("ignoring the state folder's file"));
        fleet.run("sandbox destroy box").exits(0);
        assert!(!planner.log().contains("nothing published"));
    });
}
