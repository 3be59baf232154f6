//! Workers that stop answering: one is declared lost, and many engage the brake.

use holdfast_end_to_end::{Fleet, GATE, Signal, eventually};
use serde_json::json;

use crate::duckdb::DuckDb;
use crate::{assert_each_ran_once, column};

/// Short enough to wait for, and long enough that a busy machine loses nobody else.
const PLANNER: &str = "planner --lost-after 12s";

#[test]
fn a_worker_frozen_until_it_is_lost_changes_no_accepted_result_when_it_wakes() {
    let Some((duckdb, fleet)) = DuckDb::find().zip(Fleet::on_minio()) else { return };
    let (planner, frozen) = (fleet.start(PLANNER), fleet.worker("frozen", 2));
    fleet.job("job", 2, &format!("{GATE}; cat /proc/sys/kernel/random/uuid"));
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(2);

    frozen.signal(Signal::STOP);
    planner.says("frozen is lost");
    let _heir = fleet.worker("heir", 2);
    fleet.finish("job").exits(0);
    let accepted = fleet.results("job");
    assert_eq!(column(&accepted, "worker"), ["heir", "heir"]);

    frozen.signal(Signal::CONT);
    let attempts =
        || duckdb.read(&fleet, "attempts", "task, worker, outcome, superseded::INT AS late");
    eventually("the late results to be filed", || attempts().len() >= 2);
    let late =
        |task| json!({ "task": task, "worker": "frozen", "outcome": "succeeded", "late": 1 });
    assert_eq!(attempts(), [late("0"), late("1")]);
    assert_eq!(fleet.results("job"), accepted);
    assert_eq!(
        column(&duckdb.read(&fleet, "results", "stdout"), "stdout"),
        column(&accepted, "stdout")
    );
    assert_eq!(fleet.starts("job"), [0, 0, 1, 1]);
    fleet.await_workers(2);
}

#[test]
fn the_brake_holds_the_work_of_workers_that_go_quiet_together_until_it_is_released() {
    let fleet = Fleet::on_folder();
    let planner = fleet.start(PLANNER);
    let [a, b, _c] = ["a", "b", "c"].map(|name| fleet.worker(name, 1));
    fleet.await_workers(3);
    fleet.job("held", 3, GATE);
    fleet.run("submit held.toml").exits(0);
    fleet.await_gate(3);

    drop((a, b));
    eventually("the brake to hold both", || {
        column(fleet.status("")["workers"].as_array().unwrap(), "state") == ["held", "held", "live"]
    });
    fleet.run("status").exits(0).says("the brake holds the work of 2 of 3 workers");
    fleet.run("health").exits(1).says("holdfast brake release");

    fleet.open_gate();
    fleet.job("other", 2, "true");
    fleet.run("run other.toml").exits(0);
    assert_each_ran_once(&fleet, "other", 2);
    assert_eq!(fleet.starts("held"), [0, 1, 2]);
    assert!(!planner.log().contains("is lost"));

    fleet.run("brake release").exits(0).says("releasing a, b");
    fleet.finish("held").exits(0);
    assert_eq!(column(&fleet.results("held"), "worker"), ["c", "c", "c"]);
    fleet.await_health();
}
