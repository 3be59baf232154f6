//! Instances that come and go, in fixed scenarios.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bucket_layout::tenant::Tenant;
use bucket_layout::{Cpus, keys};
use client::services::Services;
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use worker_api::serving::{Decline, Target};

use super::{Answer, target};
use crate::books::Accountant;
use crate::cell::{Cell, Machine, Setup, cell_name, minutes, seconds};
use crate::fakes::services::FIRST_START;
use crate::node::Affliction;
use crate::people::Work;

const BRIEF: Duration = Duration::from_millis(100);

fn one_worker(cpus: u32) -> Setup {
    Setup { workers: vec![cpus], ..Setup::workers(1) }
}

impl Machine {
    /// So many clients, each of which asks again as soon as it has its answer. None may fail.
    async fn load(&self, target: Target, clients: usize, length: Duration) -> Vec<Answer> {
        let end = Instant::now() + length;
        let client = async |_| {
            let mut answers = Vec::new();
            while Instant::now() < end {
                answers.push(self.request(target, BRIEF).await.unwrap());
            }
            answers
        };
        join_all((0..clients).map(client)).await.into_iter().flatten().collect()
    }

    /// As a reboot of its host would, but with the daemon left alive.
    fn crash_vms(&self) {
        self.host.lock().unwrap().lose(&self.world, || true);
    }
}

fn counts_by_vm(answers: &[Answer]) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    answers.iter().for_each(|it| *counts.entry(it.vm).or_default() += 1);
    counts.into_values().collect()
}

fn cold(answers: &[Answer]) -> usize {
    answers.iter().filter(|it| it.is_cold).count()
}

impl Cell {
    async fn until_no_vm(&self) -> Duration {
        self.until("the last instance to end", minutes(5), async || self.lodgers() == 0).await
    }
}

#[test]
fn first_requests_share_a_start_and_an_idle_service_has_no_vm_and_no_bill() {
    one_worker(4).run(async |cell| {
        let shop =
            target(&cell.deploy("shop", "listens 1", "idle = '30s'\nmax_instances = 4").await);
        cell.until_no_vm().await;
        let began = Instant::now();
        let answers = cell.workers[0].load(shop, 10, BRIEF).await;
        assert!(began.elapsed() < FIRST_START, "the trial left a snapshot");
        assert_eq!((counts_by_vm(&answers), cold(&answers)), (vec![10], 10));

        assert!((seconds(29)..seconds(33)).contains(&cell.until_no_vm().await));
        sleep(minutes(30)).await;
        let mut books = Accountant::new(&cell.client);
        books.audit(&cell).await;
        assert!((seconds(32)..seconds(34)).contains(&books.billed().await.unwrap()));
    });
}

#[test]
fn it_grows_to_its_limit_with_no_request_waiting_for_that_and_shrinks_again() {
    one_worker(8).run(async |cell| {
        let settings = "max_instances = 3\nmax_connections = 4\nidle = '20s'";
        let (shop, worker) =
            (target(&cell.deploy("shop", "listens 1", settings).await), &cell.workers[0]);
        worker.load(shop, 1, seconds(1)).await;

        let answers = worker.load(shop, 12, seconds(20)).await;
        assert_eq!((counts_by_vm(&answers).len(), cold(&answers), cell.lodgers()), (3, 0, 3));
        worker.load(shop, 1, minutes(1)).await;
        assert_eq!(cell.lodgers(), 1);
    });
}

#[test]
fn a_successor_is_there_before_an_instance_is_spent_or_old() {
    for (limit, most) in [("max_requests = 200", 200), ("max_age = '10s'", 210)] {
        one_worker(4).run(async |cell| {
            let shop = target(&cell.deploy("shop", "listens 1", limit).await);
            let answers = cell.workers[0].load(shop, 2, minutes(2)).await;
            let counts = counts_by_vm(&answers);
            assert!(counts.len() >= 10 && counts.iter().all(|&it| it <= most), "{counts:?}");
            assert_eq!(cold(&answers), 2, "only each client's first request waits");
        });
    }
}

#[test]
fn a_worker_with_room_for_one_instance_still_recycles_it() {
    one_worker(1).run(async |cell| {
        let shop = target(&cell.deploy("shop", "listens 1", "max_age = '10s'").await);
        assert!(counts_by_vm(&cell.workers[0].load(shop, 2, minutes(1)).await).len() >= 5);
    });
}

#[test]
fn a_deployment_takes_over_once_it_listens_whatever_a_stale_gateway_asks_for() {
    one_worker(4).run(async |cell| {
        let (stale, worker) =
            (target(&cell.deploy("shop", "listens 1", "").await), &cell.workers[0]);
        let changes = async {
            for command in ["exits 2", "hangs 3"] {
                let service = cell.deploy("shop", command, "").await;
                assert!(target(&service) == stale && service.past[0].failure.is_some());
            }
            cell.deploy("shop", "listens 4", "").await;
            sleep(seconds(30)).await;
            let services = Services { client: &cell.client, cell: &cell_name() };
            assert_eq!(
                services.roll_back(&"shop".parse().unwrap(), None).await.unwrap(),
                (1, true)
            );
        };
        let (answers, ()) = futures::join!(worker.load(stale, 1, minutes(4)), changes);

        let mut versions = Vec::from_iter(answers.iter().map(Answer::version));
        versions.dedup();
        assert_eq!(
            (versions, cold(&answers), counts_by_vm(&answers).len()),
            (vec!["1", "4", "1"], 1, 3)
        );
    });
}

#[test]
fn a_crash_gets_a_fresh_instance_at_once_and_a_run_of_them_ever_later() {
    one_worker(4).run(async |cell| {
        let (shop, worker) =
            (target(&cell.deploy("shop", "listens 1", "").await), &cell.workers[0]);
        let mut waits = Vec::new();
        for _ in 0..9 {
            let is_back = async || match worker.request(shop, Duration::ZERO).await {
                Err(decline) => (assert_eq!(decline, Decline::Broken), false).1,
                Ok(_) => true,
            };
            waits.push(cell.until("an instance", seconds(35), is_back).await.as_secs());
            worker.crash_vms();
            sleep(BRIEF).await;
        }
        assert!(waits[1] == 0 && waits[4] >= 3 && waits[8] >= 22, "{waits:?}");
    });
}

#[test]
fn a_full_queue_refuses_at_once_and_holds_no_other_service_up() {
    one_worker(4).run(async |cell| {
        let hot = target(&cell.deploy("hot", "listens 1", "max_connections = 1").await);
        let (calm, worker) =
            (target(&cell.deploy("calm", "listens 1", "").await), &cell.workers[0]);
        worker.request(hot, BRIEF).await.unwrap();

        let began = Instant::now();
        let refused_after = async |_| {
            let decline = worker.request(hot, seconds(5)).await.err()?;
            (decline == Decline::Overloaded).then(|| began.elapsed().as_secs())
        };
        let (waits, other) =
            futures::join!(join_all((0..300).map(refused_after)), worker.request(calm, BRIEF));
        let count = |wait| waits.iter().filter(|&&it| it == wait).count();
        assert_eq!(
            (count(None), count(Some(0)), count(Some(2)), other.is_ok()),
            (1, 43, 256, true)
        );
    });
}

#[test]
fn many_services_take_turns_on_a_small_worker_and_the_busy_one_stays() {
    one_worker(2).run(async |cell| {
        let mut targets = Vec::new();
        for number in 0..10 {
            targets.push(target(&cell.deploy(&format!("s{number}"), "listens 1", "").await));
        }
        let worker = &cell.workers[0];
        let tail = async {
            for &rare in targets[1..].iter().cycle().take(30) {
                assert!(worker.request(rare, BRIEF).await.unwrap().is_cold);
            }
        };
        let (answers, ()) = futures::join!(worker.load(targets[0], 1, minutes(1)), tail);
        assert_eq!(counts_by_vm(&answers).len(), 1);
        cell.until_no_vm().await;
    });
}

#[test]
fn a_tenant_scales_only_within_its_quota() {
    one_worker(8).run(async |cell| {
        cell.set_tenant("small", Tenant { cpus: Some(Cpus(2)), ..Tenant::default() }).await;
        let settings = "tenant = 'small'\nmax_instances = 8\nmax_connections = 2";
        let shop = target(&cell.deploy("shop", "listens 1", settings).await);
        assert_eq!(counts_by_vm(&cell.workers[0].load(shop, 12, minutes(1)).await).len(), 2);
    });
}

#[test]
fn a_backlog_of_tasks_leaves_room_for_a_first_instance() {
    one_worker(4).run(async |cell| {
        let shop = target(&cell.deploy("shop", "listens 1", "").await);
        let job = Work::new("job", 12, minutes(2)).submit(&cell.client).await.unwrap();
        sleep(seconds(30)).await;
        cell.workers[0].request(shop, BRIEF).await.unwrap();
        cell.finish(&job, minutes(15)).await;
    });
}

#[test]
fn it_serves_from_zero_and_through_a_restart_with_no_planner_and_no_bucket() {
    one_worker(4).run(async |cell| {
        let (shop, worker) =
            (target(&cell.deploy("shop", "listens 1", "").await), &cell.workers[0]);
        let away = (cell.planners[0].kill(), cell.afflict_store(Affliction::Mute));
        sleep(minutes(10)).await;
        let first = worker.request(shop, BRIEF).await.unwrap().vm;

        drop(worker.kill());
        cell.until("the restart", seconds(30), async || worker.request(shop, BRIEF).await.is_ok())
            .await;
        assert_eq!(worker.request(shop, BRIEF).await.unwrap().vm, first);
        cell.until_no_vm().await;
        assert_ne!(worker.request(shop, BRIEF).await.unwrap().vm, first);

        drop(away);
        sleep(minutes(10)).await;
        Accountant::new(&cell.client).audit(&cell).await;
    });
}

#[test]
fn no_vm_is_left_or_billed_twice_at_whichever_step_its_worker_dies() {
    for steps in 0..40 {
        one_worker(2).run(async |cell| {
            let (shop, worker) =
                (target(&cell.deploy("shop", "listens 1", "idle = '2s'").await), &cell.workers[0]);
            let down = worker.kill_after(steps);
            let _ = worker.request(shop, BRIEF).await;
            sleep(seconds(20)).await;
            drop(down);
            cell.until("an answer", minutes(2), async || worker.request(shop, BRIEF).await.is_ok())
                .await;
            sleep(minutes(2)).await;
            assert_eq!(cell.lodgers(), 0, "after {steps} steps");
            Accountant::new(&cell.client).audit(&cell).await;
        });
    }
}

#[test]
fn a_deployment_keeps_its_files_in_the_bucket_until_its_service_is_removed() {
    one_worker(2).run(async |cell| {
        let (shop, worker) =
            (target(&cell.deploy("shop", "listens 1", "idle = '24h'").await), &cell.workers[0]);
        let blobs = || cell.keys_below(&keys::part_blobs());
        cell.build_template(&cell.client, "second").await.unwrap();
        worker.request(shop, BRIEF).await.unwrap();
        sleep(minutes(5 * 60)).await;
        assert_eq!(blobs(), 4, "a kernel, two layers and a spec");

        let services = Services { client: &cell.client, cell: &cell_name() };
        services.remove(&["shop".parse().unwrap()]).await.unwrap();
        assert!(cell.until_no_vm().await < seconds(15));
        cell.until("the sweep", minutes(5 * 60), async || blobs() == 2).await;
    });
}

#[test]
fn a_drain_sends_requests_elsewhere_and_lets_those_under_way_finish() {
    Setup::workers(2).run(async |cell| {
        let (shop, [leaving, other]) =
            (target(&cell.deploy("shop", "listens 1", "").await), &cell.workers[..])
        else {
            panic!()
        };
        let drain = async {
            let _away = leaving.afflict(Affliction::Down);
            cell.drain(leaving, minutes(2)).await.unwrap();
            sleep(seconds(15)).await;
            assert_eq!(leaving.request(shop, BRIEF).await.unwrap_err(), Decline::Unable);
            let answer = other.request(shop, BRIEF).await;
            cell.until("the worker to leave", minutes(1), async || leaving.is_dead()).await;
            answer
        };
        let answers = futures::join!(leaving.request(shop, seconds(40)), drain);
        assert_eq!(BTreeSet::from([answers.0.unwrap().vm, answers.1.unwrap().vm]).len(), 2);
    });
}
