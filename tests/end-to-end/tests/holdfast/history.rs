//! Nobody lists the history, so what a command costs does not grow with it.

use std::fs;

use bucket_layout::store::Location;
use bucket_layout::{CellName, LogId, keys};
use holdfast_end_to_end::{Fleet, Proxy, eventually};

const LOGS: u8 = 100;
const SEGMENTS_A_LOG: u32 = 1_000;

/// The requests of `wait`, `results` and a planner's start, with the ids in them left out.
fn requests(fleet: &Fleet, proxy: &Proxy) -> Vec<String> {
    proxy.take();
    for job in ["finished", "unfinished"] {
        fleet.run(&format!("wait {job} --timeout 0s")).says("succeeded");
        assert!(!fleet.results(job).is_empty());
    }
    let mut requests = proxy.take();
    let planner = fleet.start("planner --lost-after 1h");
    let is_end_of_a_tick =
        |request: &String| request.starts_with("PUT") && request.ends_with("capacity.json");
    eventually("the first tick", || {
        requests.extend(proxy.take());
        requests.iter().any(is_end_of_a_tick)
    });
    planner.stop();
    requests.truncate(requests.iter().position(is_end_of_a_tick).unwrap());
    // Renewals follow the clock, and the probe repeats a request whenever MinIO hangs up on it.
    requests.retain(|request| !request.ends_with("/head") && !request.contains("/probes/"));
    let mut shapes: Vec<_> =
        requests.iter().map(|it| it.replace(|c: char| c.is_ascii_hexdigit(), "")).collect();
    shapes.sort();
    shapes
}

/// Copies one real segment many times, within MinIO's own folder: through S3 it would take minutes.
fn add_history(fleet: &mut Fleet) {
    let cell: CellName = "default".parse().unwrap();
    let bucket = fleet.minio().data_dir().join(fleet.minio().url().trim_start_matches("s3://"));
    let first = |folder| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let object = first(first(bucket.join(keys::results(&cell).as_str()))).join("xl.meta");
    for log in 0..LOGS {
        // A file takes only so many links.
        let copy = fleet.path(format!("segment-{log}"));
        fs::copy(&object, &copy).unwrap();
        for number in 0..SEGMENTS_A_LOG {
            let folder = bucket.join(keys::segment(&cell, LogId::from([log; 16]), number).as_str());
            fs::create_dir_all(&folder).unwrap();
            fs::hard_link(&copy, folder.join("xl.meta")).unwrap();
        }
    }
    let location: Location = fleet.minio().url().parse().unwrap();
    let store = location.open(&fleet.minio().env().into_iter().collect()).unwrap();
    let last = keys::segment(&cell, LogId::from([LOGS - 1; 16]), SEGMENTS_A_LOG - 1);
    let served = tokio::runtime::Runtime::new().unwrap().block_on(store.get(&last, u64::MAX));
    assert!(served.unwrap().is_some_and(|object| object.bytes.starts_with(b"PAR1")));
}

#[test]
fn requests_do_not_grow_with_a_hundred_thousand_segments_of_other_jobs() {
    let Some(mut fleet) = Fleet::on_minio() else { return };
    let (planner, worker) = (fleet.start("planner --lost-after 1h"), fleet.worker("a", 1));
    fleet.job("finished", 2, "true");
    fleet.run("run finished.toml").exits(0);
    fleet.job("unfinished", 2, "[ {{index}} = 0 ] || sleep 1000");
    fleet.run("submit unfinished.toml").exits(0);
    fleet.await_starts("unfinished", 2);
    worker.stop();
    eventually("the plan to take in the results", || {
        fleet.status("")["workers"][0]["assigned"] == 1
    });
    planner.stop();

    let proxy = fleet.proxy();
    let before = requests(&fleet, &proxy);
    add_history(&mut fleet);
    assert_eq!(requests(&fleet, &proxy), before);
}
