//! `holdfast replay`, which needs no bucket.

use holdfast_end_to_end::Fleet;
use serde_json::json;

const REPLAY: &str = "replay trace.csv --workers 2 --cpus 8 --memory 8GiB";
const TRACE: &str =
    "arrive_s,duration_s,cpus,memory_mib\n0,300,7,1\n0,600,1,1\n0,600,1,1\n0,600,9,1\n";

fn beside_a_trace() -> Fleet {
    let fleet = Fleet::without_template("no-such-folder", Vec::new());
    fleet.write("trace.csv", TRACE);
    fleet
}

#[test]
fn a_replay_prints_its_figures_and_writes_its_placements() {
    let fleet = beside_a_trace();
    let ran = fleet.run(REPLAY).exits(0).says("1 VM would not fit even an empty worker");
    ran.says("placed 3\nrefused 1\nmoves 0\nbusy_over_bound 1.3333\npeak_busy 2\n");

    let ran = fleet.run(&format!("{REPLAY} --moves 25% --placements out.csv --json")).exits(0);
    let figures =
        json!({ "placed": 3, "refused": 1, "moves": 1, "busy_over_bound": 1.0, "peak_busy": 2 });
    assert_eq!(ran.json(), [figures]);
    assert_eq!(fleet.read("out.csv"), "row,at_s,worker\n0,0,0\n1,0,0\n2,0,1\n1,300,1\n");
}

#[test]
fn a_replay_refuses_a_bad_trace_and_never_overwrites_a_good_one() {
    let fleet = beside_a_trace();
    fleet.run(&format!("{REPLAY} --placements ./trace.csv")).exits(2).says("the trace itself");
    assert_eq!(fleet.read("trace.csv"), TRACE);

    fleet.write("trace.csv", format!("{TRACE}0,600,many,1\n"));
    fleet.run(REPLAY).exits(2).says("trace.csv, line 6: cpus is `many`");
}
