//! A worker that cannot report, or cannot start VMs, holds back and spoils nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use holdfast_end_to_end::{Fleet, eventually};

use crate::{assert_each_ran_once, column};

#[test]
fn a_full_spool_stops_starts_and_drops_nothing() {
    let fleet = Fleet::on_folder();
    // With a file in the way, the bucket takes a worker's status but none of its output.
    fleet.write("bucket/outputs", "");
    let _planner = fleet.start("planner");
    let _worker = fleet.start("worker --name a --state-dir a --cpus 1 --spool-size 1MiB");
    fleet.job("loud", 4, "yes {{index}} | head -c 600000");
    fleet.run("submit loud.toml").exits(0);

    fleet.await_problem("full_spool");
    fleet.run("health").exits(1).says("worker a has a full spool");
    let worker = fleet.status("")["workers"][0].take();
    assert_eq!([&worker["running"], &worker["queued"]], [0, 2]);
    assert_eq!(fleet.starts("loud"), [0, 1]);

    fs::remove_file(fleet.path("bucket/outputs")).unwrap();
    fleet.run("wait loud").exits(0);
    assert_each_ran_once(&fleet, "loud", 4);
    for task in 0..4 {
        let printed = format!("{task}\n").repeat(300_000);
        assert!(fleet.run(&format!("logs loud {task}")).stdout == printed.as_bytes());
    }
}

#[test]
fn a_worker_whose_qemu_always_fails_is_benched_and_burns_no_task() {
    let mut fleet = Fleet::on_folder();
    fs::create_dir(fleet.path("faulty")).unwrap();
    let qemu = fleet.path("faulty/qemu-system-x86_64");
    fleet.write(&qemu, "#!/bin/sh\necho 'QEMU emulator version 9.0'; echo 'out of luck' >&2\n");
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let path = fleet.set("PATH", fleet.path("faulty").to_str().unwrap()).unwrap();
    let (_planner, _broken) = (fleet.start("planner"), fleet.worker("broken", 4));
    fleet.job("job", 8, "true");
    fleet.run("submit job.toml").exits(0);

    eventually("the worker to be benched", || {
        let health = fleet.run("health");
        health.code == Some(1) && health.text().contains("worker broken is benched")
    });
    assert_eq!(fleet.results("job").len(), 0);

    fleet.set("PATH", &path);
    let _sound = fleet.worker("sound", 2);
    fleet.run("wait job").exits(0);
    assert_eq!(column(&assert_each_ran_once(&fleet, "job", 8), "worker"), ["sound"; 8]);
}
