//! Planners, daemons and the bucket go away while a job runs.

use std::fs;
use std::time::{Duration, Instant};

use holdfast_end_to_end::{Fleet, GATE, Process, Signal, eventually, files_below, testify};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::duckdb::DuckDb;
use crate::{assert_each_ran_once, column};

const OUTAGE: Duration = Duration::from_secs(30);

/// A planner and two workers on MinIO, kept up as a service manager would.
struct Supervised {
    daemons: Vec<Process>,
    fleet: Fleet,
    outage_began: Option<Instant>,
}

impl Supervised {
    const DAEMONS: [&str; 3] = [
        "planner --lease 2s",
        "worker --name a --state-dir a --cpus 2 --memory 1GiB",
        "worker --name b --state-dir b --cpus 2 --memory 1GiB",
    ];

    fn start(fleet: Fleet) -> Self {
        let daemons = Self::DAEMONS.map(|arguments| fleet.start(arguments)).into();
        fleet.await_workers(2);
        Self { daemons, fleet, outage_began: None }
    }

    fn kill_and_restart(&mut self, daemon: usize) {
        drop(self.daemons.remove(daemon));
        self.daemons.insert(daemon, self.fleet.start(Self::DAEMONS[daemon]));
    }

    fn begin_outage(&mut self) {
        self.fleet.minio().stop();
        self.outage_began = Some(Instant::now());
    }

    fn run_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        eventually(what, || {
            if self.outage_began.take_if(|began| began.elapsed() >= OUTAGE).is_some() {
                self.fleet.minio().restart();
            }
            // A planner does not start without its bucket. A worker has no such excuse.
            if self.daemons[0].has_ended() {
                self.daemons.remove(0).finish().exits(4).says("AWS_ENDPOINT_URL");
                self.daemons.insert(0, self.fleet.start(Self::DAEMONS[0]));
            }
            self.daemons[1..].iter_mut().for_each(Process::assert_running);
            condition(self)
        });
    }
}

#[test]
fn two_hundred_tasks_run_once_each_through_random_kills_and_an_outage() {
    let Some((duckdb, fleet)) = DuckDb::find().zip(Fleet::on_minio()) else { return };
    fleet.build_template("busybox", &["--warm", "true"]).exits(0);
    let mut cell = Supervised::start(fleet);
    cell.fleet.job("storm", 200, "sleep 1; echo {{index}}");
    cell.fleet.run("submit storm.toml").exits(0);

    // Paced by the job and not by the clock, so that a slow machine gets the same kills.
    let mut random = StdRng::seed_from_u64(1);
    for starts in 1..=200 {
        cell.run_until("tasks to start", |cell| cell.fleet.starts("storm").len() >= starts);
        if random.random_ratio(1, 5) {
            cell.kill_and_restart(random.random_range(0..Supervised::DAEMONS.len()));
        }
        if starts == 40 {
            cell.begin_outage();
        }
    }
    cell.run_until("the job to finish", |cell| {
        cell.outage_began.is_none() && cell.fleet.run("wait storm --timeout 0s").code == Some(0)
    });

    let results = assert_each_ran_once(&cell.fleet, "storm", 200);
    assert_eq!(column(&results, "stdout"), Vec::from_iter((0..200).map(|it| format!("{it}\n"))));
    let globbed = duckdb.read(&cell.fleet, "results", "task");
    assert_eq!(column(&globbed, "task"), column(&results, "task"));
    eventually("every VM to end", || cell.fleet.vms() == 0);
}

#[test]
fn with_planner_and_bucket_gone_a_restarted_worker_keeps_its_vm_and_works_through_its_queue() {
    let Some(mut fleet) = Fleet::on_minio() else { return };
    let (planner, worker) = (fleet.start("planner"), fleet.worker("a", 1));
    let boot_id = "$(cat /proc/sys/kernel/random/boot_id)";
    let first = format!("{}; {GATE}", testify(&format!("boot:{boot_id}")));
    fleet.job(
        "alone",
        5,
        &format!("[ {{{{index}}}} != 0 ] || {{ {first}; }}; echo boot:{boot_id}"),
    );
    fleet.run("submit alone.toml").exits(0);
    fleet.await_gate(1);
    let before = fleet.testimony().into_iter().find(|word| word.starts_with("boot:")).unwrap();

    drop(planner);
    fleet.minio().stop();
    drop(worker);
    let worker = fleet.worker("a", 1);
    worker.says("running on the last known good plan");
    fleet.open_gate();
    fleet.await_starts("alone", 5);
    eventually("the queue to empty", || fleet.vms() == 0);

    fleet.minio().restart();
    fleet.run("wait alone").exits(0);
    let boot_ids = column(&assert_each_ran_once(&fleet, "alone", 5), "stdout");
    assert_eq!(boot_ids[0].trim(), before);
    assert_ne!(boot_ids[1].trim(), before, "a boot id does not tell VMs apart");
}

#[test]
fn a_standby_takes_over_and_the_paused_leader_wakes_to_publish_nothing() {
    let Some(fleet) = Fleet::on_minio() else { return };
    let (old, _worker) = (fleet.start("planner --lease 5s"), fleet.worker("a", 1));
    fleet.await_workers(1);
    // With so long a lease, the old leader cannot take the cell back by right.
    let new = fleet.start("planner --lease 1h");
    new.says("standing by");
    old.signal(Signal::STOP);
    new.says("leading cell default, epoch 2");

    // Now only the old leader is there to see the request.
    new.signal(Signal::STOP);
    fleet.job("bait", 2, "true");
    fleet.run("submit bait.toml").exits(0);
    let revision = || ["epoch", "generation"].map(|it| fleet.status("")["planner"][it].take());
    let before = revision();
    old.signal(Signal::CONT);
    old.says("no longer leading");
    old.says("standing by");
    assert_eq!(revision(), before);
    assert!(!old.log().contains("admitted"));

    new.signal(Signal::CONT);
    new.says("admitted bait");
    fleet.run("wait bait").exits(0);
    assert_each_ran_once(&fleet, "bait", 2);
}

#[test]
fn a_worker_makes_no_new_bucket_where_its_folder_was() {
    let fleet = Fleet::on_folder();
    let (planner, worker) = (fleet.start("planner"), fleet.worker("a", 1));
    fleet.job("moved", 1, GATE);
    fleet.run("submit moved.toml").exits(0);
    fleet.await_gate(1);
    planner.stop();

    let (bucket, elsewhere) = (fleet.path("bucket"), fleet.path("elsewhere"));
    fs::rename(&bucket, &elsewhere).unwrap();
    fleet.open_gate();
    worker.says("keeping reports on disk");
    worker.stop();
    assert!(!bucket.exists());

    // As a mount point looks with nothing mounted.
    fs::create_dir(&bucket).unwrap();
    let worker = fleet.worker("a", 1);
    worker.says("is not a Holdfast bucket");
    assert_eq!(files_below(&bucket).len(), 0);

    fs::rename(&elsewhere, &bucket).unwrap();
    fleet.run("wait moved").exits(0);
    assert_each_ran_once(&fleet, "moved", 1);
}
