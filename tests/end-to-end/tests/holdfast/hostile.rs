//! Tasks that do their worst, beside ordinary ones.

use holdfast_end_to_end::Fleet;
use serde_json::json;

use crate::column;

#[test]
fn each_hostile_task_gets_its_own_outcome_and_harms_no_other() {
    let cases = [
        (
            "fork bomb",
            "bomb() { bomb | bomb & }; bomb 2>/dev/null; while :; do :; done",
            "10s",
            "timed_out",
        ),
        ("memory hog", "exec tail /dev/zero", "2m", "out_of_memory"),
        ("disk filler", "cat /dev/zero >/big", "2m", "failed"),
        ("endless output", "exec cat /dev/zero", "10s", "timed_out"),
        ("kernel panic", "echo c >/proc/sysrq-trigger; sleep 999", "2m", "failed"),
        ("sleeper", "sleep 999", "2s", "timed_out"),
        ("long output", "dd if=/dev/zero bs=1M count=65", "10m", "succeeded"),
    ];
    let ordinary = ("ordinary", "echo fine", "2m", "succeeded");
    let cases: Vec<_> = cases.into_iter().flat_map(|case| [case, ordinary]).collect();
    let row = |(at, (name, line, limit, _)): (usize, &(_, _, _, _))| {
        json!({ "id": format!("{name} {at}"), "line": line, "limit": limit }).to_string() + "\n"
    };
    let fleet = Fleet::on_folder();
    fleet.write("tasks.jsonl", cases.iter().enumerate().map(row).collect::<String>());
    let settings = "tasks = 'tasks.jsonl'\nid = '{{id}}'\ntimeout = '{{limit}}'\nmemory = '128MiB'\ndisk = '200MiB'";
    fleet.job_with("job", "{{line}}", settings);
    fleet.run("run job.toml --cpus 2 --allow-failures").exits(0);

    let rows = fleet.results("job");
    let mut outcomes = column(&rows, "outcome");
    // Either may come first: the end of its time, or of its memory.
    outcomes[0] = outcomes[0].replace("out_of_memory", "timed_out");
    assert_eq!(outcomes, cases.iter().map(|case| case.3).collect::<Vec<_>>());
    assert!(column(&rows, "stderr")[4].contains("No space left on device"));
    assert!(column(&rows, "reason")[8].contains("panic"));
    assert_eq!(rows[6]["stdout_truncated"], true);
    let long = fleet.run_with("logs job", &["long output 12"]).exits(0).stdout;
    assert_eq!(long[64 << 20..], *b"\n[holdfast: cut here; a stream keeps its first 64 MiB]\n");
    assert_eq!(fleet.vms(), 0);
}
