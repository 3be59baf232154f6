//! A planner and workers as separate processes, which share only a bucket.

use holdfast_end_to_end::{Fleet, eventually};

use crate::{assert_each_ran_once, column, distinct};

#[test]
fn a_job_that_is_dealt_finishes_on_two_workers_with_its_planner_killed() {
    let Some(fleet) = Fleet::on_minio() else { return };
    let (planner, _workers) =
        (fleet.start("planner"), [fleet.worker("a", 1), fleet.worker("b", 1)]);
    fleet.await_workers(2);
    fleet.job("dealt", 16, "sleep 1");
    fleet.run("submit dealt.toml").exits(0);
    planner.says("admitted dealt");
    drop(planner);

    let follow = fleet.start("results dealt --follow --json");
    fleet.run("wait dealt").exits(0).says("16 succeeded");
    assert_eq!(distinct(&assert_each_ran_once(&fleet, "dealt", 16), "worker"), 2);
    let followed = follow.finish().exits(0).json();
    assert_eq!((followed.len(), distinct(&followed, "task")), (16, 16));
    assert_eq!(fleet.run("jobs --json").json()[0]["state"], "finished");
}

#[test]
fn a_worker_that_joins_mid_job_gets_a_share() {
    let fleet = Fleet::on_folder();
    let (_planner, _first) = (fleet.start("planner"), fleet.worker("first", 1));
    fleet.await_workers(1);
    fleet.job("shared", 16, "sleep 1");
    let run = fleet.start("run shared.toml");
    fleet.await_starts("shared", 1);
    let _late = fleet.worker("late", 2);

    run.finish().exits(0);
    let workers = column(&assert_each_ran_once(&fleet, "shared", 16), "worker");
    assert!(
        workers.iter().all(|name| name == "first" || name == "late")
            && workers.contains(&"late".into())
    );
}

#[test]
fn a_task_that_fits_no_worker_waits_and_status_says_why() {
    let fleet = Fleet::on_folder();
    let (_planner, _small) = (fleet.start("planner"), fleet.worker("small", 1));
    fleet.await_workers(1);
    fleet.job_with("wide", "nproc", "count = 1\ncpus = 2\nmemory = '128MiB'");
    fleet.run("submit wide.toml").exits(0);
    eventually("the reason", || {
        fleet
            .run("status wide")
            .text()
            .contains("1 task needs 2 CPUs, 128 MiB and 1 GiB of disk; 1 worker is too small")
    });
    fleet.run("health").exits(1).says("start a larger worker");

    let _large = fleet.worker("large", 2);
    fleet.run("wait wide").exits(0);
    assert_eq!(fleet.run("logs wide 0").stdout, b"2\n");
}

#[test]
fn cancel_stops_what_runs_and_what_waits_and_keeps_what_finished() {
    let fleet = Fleet::on_folder();
    let (_planner, _worker) = (fleet.start("planner"), fleet.worker("a", 1));
    fleet.job("endless", 50, "echo begun; [ {{index}} = 0 ] || sleep 1000");
    fleet.run("submit endless.toml").exits(0);
    fleet.await_starts("endless", 2);

    fleet.run("cancel endless").exits(0);
    fleet.run("wait endless").exits(1).says("1 succeeded, 49 cancelled");
    assert_eq!(fleet.starts("endless"), [0, 1]);
    eventually("the VM to end", || fleet.vms() == 0);
}

#[test]
fn the_warm_line_runs_once_for_a_snapshot_and_each_time_for_cold_boots() {
    let fleet = Fleet::on_folder();
    fleet
        .build_template("busybox", &["--warm", "head -c 8 /dev/urandom | xxd -p >/warmed"])
        .exits(0);
    fleet.job("job", 3, "cat /warmed");
    fleet.run("run job.toml --name restored").exits(0);
    fleet.run("run job.toml --name booted --cold-boot").exits(0);
    assert_eq!(["restored", "booted"].map(|job| distinct(&fleet.results(job), "stdout")), [1, 3]);
}
