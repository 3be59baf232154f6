//! Jobs that share a worker: limits, priorities and pauses.

use holdfast_end_to_end::{Fleet, GATE, eventually};

#[test]
fn a_quota_leaves_room_for_others_and_an_urgent_job_goes_first() {
    let fleet = Fleet::on_folder();
    let _daemons = (fleet.start("planner"), fleet.worker("a", 2));
    fleet.run("tenant set team --cpus 1 --weight 2").exits(0).says("no limit");
    let job = |name: &str, line, settings: &str| {
        fleet.job_with(name, line, &format!("memory = '128MiB'\n{settings}"));
        fleet.run(&format!("submit {name}.toml")).exits(0);
    };
    job("team", GATE, "count = 50\ntenant = 'team'");
    fleet.await_gate(1);
    job("bulk", GATE, "count = 100000");
    fleet.await_gate(2);
    assert_eq!([fleet.starts("team"), fleet.starts("bulk")], [[0], [0]]);

    job("large", "true", "count = 1\ntenant = 'team'\ncpus = 2");
    eventually("the reason", || fleet.run("status large").text().contains("quota of tenant team"));
    job("urgent", GATE, "count = 2\npriority = 1");
    eventually("the urgent job to arrive", || fleet.status("urgent")["workers"][0]["queued"] == 2);
    fleet.open_gate();
    fleet.await_starts("urgent", 2);
    assert_eq!([fleet.starts("team"), fleet.starts("bulk")], [[0], [0]]);
}

#[test]
fn a_paused_job_keeps_its_running_task_and_starts_no_other() {
    let fleet = Fleet::on_folder();
    let _daemons = (fleet.start("planner"), fleet.worker("a", 2));
    fleet.job_with("job", GATE, "count = 2\nmemory = '128MiB'\nmax_parallel = 1");
    fleet.run("submit job.toml").exits(0);
    fleet.await_gate(1);
    fleet.run("pause job").exits(0);

    // The plan that brings the later job brings the pause too.
    fleet.job("later", 1, "true");
    fleet.run("run later.toml").exits(0);
    fleet.open_gate();
    eventually("the first result", || fleet.results("job").len() == 1);
    fleet.run("run later.toml --name last").exits(0);
    assert_eq!(
        (fleet.starts("job"), fleet.status("job")["jobs"][0]["state"].take()),
        (vec![0], "paused".into())
    );

    fleet.run("resume job").exits(0);
    fleet.finish("job").exits(0);
}
