//! Where tasks go, why they wait, and workers that are set aside or leave.

use holdfast_end_to_end::{Fleet, GATE, Signal, eventually};
use serde_json::{Value, json};

use crate::column;

fn capacity(fleet: &Fleet) -> Value {
    serde_json::from_str(&fleet.read("bucket/cells/default/capacity.json")).unwrap()
}

#[test]
fn a_job_waits_for_a_worker_that_suits_it_and_says_why() {
    let fleet = Fleet::on_folder();
    let worker = |name: &str, flags: &str| {
        fleet.start(&format!("worker --name {name} --state-dir {name} --cpus 1 {flags}"))
    };
    let _daemons = [
        fleet.start("planner"),
        worker("plain", "--memory 2GiB"),
        worker("little", "--memory 128MiB --label gpu=a100"),
        worker("no-disk", "--memory 2GiB --disk 1GiB --label gpu=a100"),
        worker("right", "--memory 2GiB --cpu-overcommit 2 --label gpu=a100,zone=b"),
    ];
    fleet.await_workers(4);
    fleet.run("cordon rigth").exits(2).says("did you mean `right`?");
    fleet.run("cordon right other/left").exits(2).says("both cell default and cell other");
    fleet.run("cordon default/right").exits(0);
    let settings = "count = 3\nmemory = '160MiB'\ndisk = '2GiB'\nrequires = { gpu = 'a100' }";
    fleet.job_with("job", GATE, settings);
    fleet.run("submit job.toml").exits(0);
    let why = "needs 1 CPU, 160 MiB and 2 GiB of disk; 2 workers are too small, \
               1 lacks the label gpu=a100, 1 is cordoned";
    eventually("the reason", || fleet.run("why job").exits(0).text().contains(why));
    fleet.run("why job 1").exits(0).says(why);
    fleet.run("why job 3").exits(2).says("no task `3`");
    let workers = fleet.run("workers --json").exits(0).json();
    assert_eq!(column(&workers, "state"), ["live", "live", "live", "cordoned"]);
    assert_eq!(workers[3]["labels"], json!({ "gpu": "a100", "zone": "b" }));

    fleet.run("uncordon right").exits(0);
    fleet.await_gate(2);
    eventually("the queue's reason", || fleet.run("why job 2").text().contains("has 0 CPUs"));
    eventually("the snapshot", || {
        let it = capacity(&fleet);
        (&it["running_tasks"], &it["backlog_tasks"], &it["warm_templates"][0]["template"])
            == (&json!(2), &json!(1), &json!("busybox"))
    });
    fleet.finish("job").exits(0);
    assert_eq!(column(&fleet.results("job"), "worker"), ["right"; 3]);

    fleet.run("cordon little no-disk").exits(0);
    fleet.job("next", 1, "true");
    fleet.run("run next.toml").exits(0);
    fleet.run("why next 0").exits(0).says("right").says("it held the template warm");
}

#[test]
fn a_drain_in_the_middle_of_a_job_loses_no_task() {
    let fleet = Fleet::on_folder();
    let (planner, patient, hasty) =
        (fleet.start("planner"), fleet.worker("a", 1), fleet.worker("b", 1));
    fleet.await_workers(2);
    fleet.job("job", 6, GATE);
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(2);

    // One runs out of time, and the other is let finish.
    fleet.run("drain b --deadline 1s").exits(0).says("b has left");
    hasty.finish().exits(0).says("left the cell");
    let drain = fleet.start("drain a --deadline 1h");
    eventually("the queues to come back", || {
        fleet.run("why job").text().contains("5 tasks wait: each needs")
    });
    fleet.await_gate(1);
    fleet.open_gate();
    drain.finish().exits(0).says("a has left");
    patient.finish().exits(0);
    assert_eq!((fleet.vms(), fleet.results("job").len()), (0, 1));
    assert!(fleet.run("workers --json").exits(0).json().is_empty());

    let _back = fleet.worker("b", 2);
    fleet.finish("job").exits(0);
    let mut attempts = column(&fleet.results("job"), "attempt");
    attempts.sort();
    assert_eq!(attempts, ["1", "1", "1", "1", "1", "2"]);
    assert_eq!(fleet.starts("job").len(), 7);
    fleet.run("results job --all-attempts").exits(0).says("its worker was drained");
    assert!(!planner.log().contains("is lost"), "{}", planner.log());
}

#[test]
fn a_drain_of_a_worker_that_is_not_running_is_no_success() {
    let fleet = Fleet::on_folder();
    let (_planner, worker) = (fleet.start("planner --lost-after 8s"), fleet.worker("a", 1));
    fleet.await_workers(1);
    worker.signal(Signal::TERM);
    worker.finish().exits(0);
    fleet.run("drain a").exits(1).says("a is not running").says("a was lost");
    fleet.run("drain a").exits(0).says("no longer in cell");
    fleet.run("drain nobody").exits(2);
}
