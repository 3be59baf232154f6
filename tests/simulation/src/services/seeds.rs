//! Random deployments, requests and faults; then everything heals, and each service must serve its last
//! good deployment, go back to zero, and be billed once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bucket_layout::Digest;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::{Answer, target};
use crate::books::Accountant;
use crate::cell::{Cell, Setup, seconds};
use crate::faults::strike;
use crate::node::Node;
use crate::people::Work;
use crate::seeds::{CALM, CONVERGENCE, STORM, operator, persist, setup, try_each};

/// Unless `SEEDS` names others.
const DEFAULT_SEEDS: Range<u64> = 0..30;

const LIMITS: [&str; 4] =
    ["max_instances = 3\nmax_connections = 1", "max_requests = 3", "max_age = '10s'", ""];

/// Deploys versions of one service, of which the last listens.
async fn deployer(cell: &Cell, node: &Node, mut dice: StdRng) {
    for version in ["1", "2", "3", "last"] {
        let starts = if version == "last" {
            "listens"
        } else {
            ["listens", "listens", "exits", "hangs"].choose(&mut dice).unwrap()
        };
        let (command, limits) = (format!("{starts} {version}"), LIMITS.choose(&mut dice).unwrap());
        let settings = format!("idle = '15s'\nstart_timeout = '10s'\n{limits}");
        persist(cell, node, async |client| {
            cell.post_deploy(&client, &node.name, &command, &settings).await
        })
        .await;
        sleep(STORM.mul_f64(dice.random())).await;
    }
}

/// Asks any worker, for whichever deployment it last heard of.
async fn gateway(cell: &Cell, name: &str, mut dice: StdRng) -> Vec<Answer> {
    let (mut known, mut answers) = (None, Vec::new());
    while cell.world.lock().age() < 3 * STORM {
        sleep(seconds(3).mul_f64(dice.random())).await;
        if known.is_none() || dice.random_bool(0.1) {
            known = cell.service(name).await.filter(|it| it.current.is_some()).or(known);
        }
        if let Some((service, worker)) = known.as_ref().zip(cell.workers.choose(&mut dice)) {
            answers
                .extend(worker.request(target(service), seconds(2).mul_f64(dice.random())).await);
        }
    }
    answers
}

async fn story(cell: Rc<Cell>, mut dice: StdRng) {
    cell.set_pool(dice.random_range(0..2)).await;
    let job = Work::new("job", 20, seconds(5)).submit(&cell.client).await.unwrap();
    let people = Vec::from_iter((0..4).map(|at| Node::new(format!("person-{at}"), &cell.world)));
    let (on_call, of_cell) = (people[0].clone(), cell.clone());
    cell.spawn(
        async move { on_call.keep_alive(async |life| operator(&of_cell, life).await).await },
    );

    let mut fork = || StdRng::from_rng(&mut dice);
    let deployers = Vec::from_iter(people[1..].iter().map(|node| deployer(&cell, node, fork())));
    let twice = people[1..].iter().chain(&people[1..]);
    let gateways = Vec::from_iter(twice.map(|node| gateway(&cell, &node.name, fork())));
    let faults = Vec::from_iter((0..fork().random_range(8..=20)).map(|_| {
        let (start, fault) = ((2 * STORM).mul_f64(fork().random()), strike(&cell, &people, fork()));
        async move { (sleep(start).await, fault.await) }
    }));
    let (_, answers, _) = futures::join!(join_all(deployers), join_all(gateways), join_all(faults));
    judge_answers(answers.iter().flatten());
    sleep(CALM).await;
    cell.set_pool(0).await;
    cell.finish(&job, CONVERGENCE).await;

    for (Node { name, .. }, worker) in people[1..].iter().zip(cell.workers.iter().cycle()) {
        let serves = async || match cell.service(name).await.filter(|it| it.trial.is_none()) {
            Some(it) => worker
                .request(target(&it), Duration::ZERO)
                .await
                .is_ok_and(|it| it.version() == "last"),
            None => false,
        };
        cell.until(&format!("{name} to serve"), CONVERGENCE, serves).await;
    }
    cell.until("no VM to be left", CONVERGENCE, async || cell.lodgers() == 0).await;
    sleep(CALM).await;
    Accountant::new(&cell.client).audit(&cell).await;
}

fn judge_answers<'a>(answers: impl Iterator<Item = &'a Answer>) {
    let mut vms = BTreeMap::new();
    for Answer { vm, spec, .. } in answers {
        let (identity, count) = vms.entry(vm).or_insert((spec.identity(), 0));
        *count += 1;
        assert_eq!(*identity, spec.identity(), "promise 10: two deployments share {vm}");
        assert_eq!(spec.program.argv[0], "listens");
        assert!(spec.limits.max_requests.is_none_or(|most| *count <= most), "{vm} is spent");
    }
}

fn simulate(seed: u64) -> Digest {
    let mut dice = StdRng::seed_from_u64(seed);
    // The smaller cache holds only a few specs.
    let max_cache_bytes = *[4 << 10, 1 << 30].choose(&mut dice).unwrap();
    Setup { max_cache_bytes, ..setup(seed, &mut dice) }.run(async |cell| story(cell, dice).await)
}

#[test]
fn every_seed_ends_with_each_service_at_its_last_deployment() {
    try_each(DEFAULT_SEEDS, simulate);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!([1, 2].map(simulate), [1, 2].map(simulate));
}
