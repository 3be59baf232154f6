//! Which stores are refused, and how hard a cell leans on its own.

use std::time::{Duration, Instant};

use holdfast_end_to_end::{Fleet, Process, Proxy, eventually};
use rig::Garage;

/// For a planner and a worker together, which between them poll four keys about once a second.
/// A loop that did not back off would make hundreds.
const MAX_REQUESTS_PER_SECOND: f64 = 15.0;

/// Several rounds of every loop. A slow machine only lowers the rate.
const WINDOW: Duration = Duration::from_secs(6);

#[test]
fn garage_is_refused_because_it_ignores_conditional_writes() {
    let Some(garage) = Garage::start() else { return };
    let fleet = Fleet::without_template(&garage.url(), garage.env());
    for ran in [fleet.run("planner"), fleet.build_template("busybox", &[]), fleet.run("doctor")] {
        ran.exits(4).says("ignores conditional writes").says("use a store that honours");
    }
    fleet.run("jobs").exits(4).says("is not a Holdfast bucket");
}

#[track_caller]
fn assert_rate_is_bounded(proxy: &Proxy) {
    let began = Instant::now();
    proxy.take();
    let mut requests = Vec::new();
    eventually("a window with requests in it", || {
        requests.extend(proxy.take());
        began.elapsed() >= WINDOW && !requests.is_empty()
    });
    let rate = requests.len() as f64 / began.elapsed().as_secs_f64();
    assert!(rate <= MAX_REQUESTS_PER_SECOND, "{rate} a second: {requests:#?}");
}

#[test]
fn an_idle_cell_makes_few_requests_even_of_a_store_that_refuses_them_all() {
    let Some(mut fleet) = Fleet::on_minio() else { return };
    let proxy = fleet.proxy();
    let mut daemons = [fleet.start("planner --lost-after 30s"), fleet.worker("a", 1)];
    fleet.await_workers(1);

    // The S3 client repeats a request after a 503, but not after a 403.
    for refusal in [None, Some(503), Some(403)] {
        proxy.refuse(refusal);
        assert_rate_is_bounded(&proxy);
    }
    daemons.iter_mut().for_each(Process::assert_running);
    proxy.refuse(None);
    fleet.job("job", 1, "true");
    fleet.run("submit job.toml").exits(0);
    fleet.run("wait job").exits(0);
}
