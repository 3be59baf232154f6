//! A random cell, random work and random faults; then everything heals, and all work must finish.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, panic, thread};

use bucket_layout::job::Job;
use bucket_layout::tenant::Tenant;
use bucket_layout::{Cpus, Digest, Terms, keys};
use client::{Client, Error, Fleet};
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reporter::Row;
use tokio::time::{Instant, sleep};

use crate::books::Accountant;
use crate::cell::{Cell, Setup, cell_name, minutes, seconds, size};
use crate::fakes::store::Provider;
use crate::faults::{restore_backup, strike};
use crate::node::{Life, Node};
use crate::people::{PART_BYTES, Work};

/// Unless `SEEDS` names others.
const DEFAULT_SEEDS: Range<u64> = 0..300;

/// Jobs arrive, and faults begin, within this.
pub(crate) const STORM: Duration = seconds(90);

/// Longer than any write is delayed.
pub(crate) const CALM: Duration = seconds(125);

/// Beyond the brake's hold, a benched worker's longest rest, and all the work on one worker.
pub(crate) const CONVERGENCE: Duration = minutes(30);

/// A tenant with a quota.
const LIMITED: &str = "limited";

pub(crate) fn setup(seed: u64, dice: &mut StdRng) -> Setup {
    let mut workers: Vec<_> =
        (0..dice.random_range(3..=5)).map(|_| dice.random_range(1..=3)).collect();
    workers[0] = workers[0].max(2);
    Setup {
        seed,
        provider: *[Provider::S3, Provider::R2, Provider::Minio].choose(dice).unwrap(),
        planners: dice.random_range(1..=3),
        workers,
        lease: seconds(dice.random_range(6..=15)),
        lost_after: seconds(dice.random_range(15..=40)),
        consolidate_every: None,
        max_spool_bytes: *[16 << 10, 1 << 30].choose(dice).unwrap(),
        max_cache_bytes: *[3 * PART_BYTES, 1 << 30].choose(dice).unwrap(),
    }
}

/// One to three jobs of 50 to 90 tasks in all. Some fail, some time out, and some need two CPUs.
/// Some jobs have limits, retries or images of their own.
fn work(dice: &mut StdRng) -> Vec<Work> {
    let jobs = dice.random_range(1..=3);
    let job = |at| {
        let mut work = Work::new(
            &format!("job-{at}"),
            dice.random_range(50..=90usize).div_ceil(jobs),
            Duration::ZERO,
        );
        let (longest_ms, first_large) =
            (dice.random_range(2_000..25_000), dice.random_range(10..100));
        for (index, (resources, duration, exit_code)) in work.tasks.iter_mut().enumerate() {
            *resources = size(if index < first_large { 1 } else { 2 });
            *duration = Duration::from_millis(dice.random_range(0..longest_ms));
            *exit_code = dice.random_range(-8..3).max(0);
        }
        let terms = Terms {
            tenant: ["default", LIMITED].choose(dice).unwrap().parse().unwrap(),
            priority: dice.random_range(0..2),
            max_parallel: dice.random_bool(0.2).then(|| dice.random_range(3..6)),
            retries: dice.random_range(0..2),
            ..Terms::default()
        };
        Work { timeout: seconds(20), terms, images: *[0, 4].choose(dice).unwrap(), ..work }
    };
    (0..jobs).map(job).collect()
}

/// Repeats a command until it works, as a person would, through any faults of their machine.
pub(crate) async fn persist<T>(
    cell: &Cell,
    node: &Node,
    command: impl AsyncFn(Client) -> Result<T, Error>,
) -> T {
    let answer = RefCell::new(None);
    node.keep_alive(async |life: Life| {
        let tried = command(cell.client_of(&life)).await;
        assert!(!matches!(tried, Err(Error::Input(_))), "{:?}", tried.err());
        answer.replace(tried.ok());
        answer.borrow().is_some()
    })
    .await;
    answer.into_inner().unwrap()
}

/// Submits a job, reads it midway, and now and then pauses or cancels it.
async fn user(cell: &Cell, node: &Node, work: &Work, mut dice: StdRng) -> Job {
    sleep(STORM.mul_f64(dice.random::<f64>() / 2.0)).await;
    let job = persist(cell, node, async |client| work.submit(&client).await).await;
    sleep(STORM.mul_f64(dice.random::<f64>() / 2.0)).await;
    let _ = cell.results(&cell.client, &job).await;
    if dice.random_bool(0.2) {
        for is_paused in [true, false] {
            persist(cell, node, async |client| {
                Fleet::from(client.clone()).set_paused(&work.name, is_paused).await
            })
            .await;
            sleep(seconds(10)).await;
        }
    }
    if dice.random_bool(0.2) {
        persist(cell, node, async |client| cell.cancel(&client, &work.name).await).await;
    }
    job
}

/// Does what `holdfast health` says, once it has said it twice.
pub(crate) async fn operator(cell: &Cell, life: Life) -> bool {
    let (client, mut before) = (cell.client_of(&life), Vec::new());
    loop {
        sleep(cell.setup.lost_after / 2).await;
        let mut now = cell.health(&client).await.unwrap_or_default();
        // A rejected plan should mend itself, and only an impatient operator recovers for one.
        now.retain(|finding| finding.kind != "rejected_plan" || cell.setup.seed.is_multiple_of(3));
        let advises = |command: &str| {
            let mut lasting = now.iter().filter(|finding| before.contains(*finding));
            lasting.any(|finding| {
                finding.remedy.contains(command) || finding.problem.contains(command)
            })
        };
        if advises("holdfast cell recover") {
            tracing::info!("recovering, because of {now:?}");
            let recovered = cell.recover(&client).await;
            tracing::info!("{recovered:?}");
            before.clear();
            continue;
        } else if advises("holdfast brake release") && cell.setup.seed.is_multiple_of(2) {
            let _ = cell.release_brake(&client).await;
        }
        before = now;
    }
}

async fn story(cell: Rc<Cell>, mut dice: StdRng) {
    let quota = Tenant { cpus: Some(Cpus(dice.random_range(4..8))), ..Tenant::default() };
    cell.set_tenant(LIMITED, quota).await;
    let work = work(&mut dice);
    let people: Vec<_> =
        (0..work.len() + 2).map(|at| Node::new(format!("person-{at}"), &cell.world)).collect();
    let (on_call, of_cell) = (people[work.len()].clone(), cell.clone());
    cell.spawn(
        async move { on_call.keep_alive(async |life| operator(&of_cell, life).await).await },
    );

    let (compactor, of_cell, rest) =
        (people[work.len() + 1].clone(), cell.clone(), dice.random_range(5..40));
    let keep_compacting = async move |life: Life| {
        let client = of_cell.client_of(&life);
        while of_cell.world.lock().age() < STORM + CALM {
            sleep(seconds(rest)).await;
            let _ = of_cell.compact(&client).await;
        }
        true
    };
    cell.spawn(async move { compactor.keep_alive(keep_compacting).await });
    let mut books = Accountant::new(&cell.client);
    let keep_books = async {
        for _ in 0..3 {
            sleep(STORM / 3).await;
            let (billed, _) = (books.billed().await.unwrap_or_default(), books.listen(&cell).await);
            assert!(
                billed <= cell.referee(|it| it.most_billable()),
                "promise 8: {billed:?} is too much"
            );
        }
    };

    let users: Vec<_> = work
        .iter()
        .zip(&people)
        .map(|(work, node)| user(&cell, node, work, StdRng::from_rng(&mut dice)))
        .collect();
    let faults = (0..dice.random_range(8..=20)).map(|_| {
        let (start, dice, cell, people) =
            (STORM.mul_f64(dice.random()), StdRng::from_rng(&mut dice), &cell, &people);
        async move {
            sleep(start).await;
            strike(cell, people, dice).await;
        }
    });
    let faults = join_all(faults.collect::<Vec<_>>());
    let jobs = async {
        let jobs = join_all(users).await;
        if dice.random_bool(0.1) {
            restore_backup(&cell, STORM.mul_f64(dice.random())).await;
            // As the manual demands, no compaction spans a restore. It would commit files that are gone.
            drop(people[work.len() + 1].kill());
        }
        jobs
    };
    let (jobs, ..) = futures::join!(jobs, faults, keep_books);

    sleep(CALM).await;
    let healed = Instant::now();
    while let Some(leftover) = leftover(&cell, &jobs) {
        assert!(
            healed.elapsed() < CONVERGENCE,
            "{leftover} is left; {:?}",
            cell.health(&cell.client).await
        );
        sleep(seconds(5)).await;
    }
    for job in &jobs {
        cell.finish(job, CONVERGENCE).await;
    }
    // A write that lands late may bring back a segment, which the next compaction deletes.
    cell.until("a compaction", CONVERGENCE, async || cell.compact(&cell.client).await.is_ok())
        .await;
    if !cell.referee(|it| it.is_restored()) {
        books.audit(&cell).await;
    }
    assert_eq!(
        cell.globbed::<Row>().len(),
        work.iter().map(|work| work.tasks.len()).sum::<usize>(),
        "promise 6: a glob sees other rows"
    );
}

/// The first thing that is not yet as it should be at the end.
fn leftover(cell: &Cell, jobs: &[Job]) -> Option<String> {
    let name = cell_name();
    let unfinished =
        jobs.iter().find(|job| cell.keys_below(&keys::finished_job(&name, job.id)) == 0);
    let files = cell.workers.iter().flat_map(|machine| machine.platter.lock().unwrap().files());
    let mut files = files
        .map(|(file, _)| file)
        .filter(|file| file.starts_with("spool") || file.starts_with("running"));
    (unfinished.map(|job| job.name.to_string()).or_else(|| files.next()))
        .or((cell.sandboxes() > 0).then(|| "a VM".into()))
        .or((cell.keys_below(&keys::inbox(&name)) > 0).then(|| "a request".into()))
}

fn simulate(seed: u64) -> Digest {
    let mut dice = StdRng::seed_from_u64(seed);
    setup(seed, &mut dice).run(async |cell| story(cell, dice).await)
}

/// Runs seeds on every core, and names each that fails: those in `SEEDS`, or else all of `usual`
/// in CI and the first fifth anywhere else.
pub(crate) fn try_each(usual: Range<u64>, simulate: fn(u64) -> Digest) {
    let is_ci = env::var("CI").is_ok_and(|it| it == "true");
    let unless_named = if is_ci { usual } else { 0..usual.end / 5 };
    let seeds = env::var("SEEDS").map_or(unless_named, |text| {
        let (first, end) = text.split_once("..").expect("SEEDS is like 0..10000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (queue, failures) = (Mutex::new(seeds.clone()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work_off = || {
        while let Some(seed) = next() {
            if let Err(panic) = panic::catch_unwind(|| simulate(seed)) {
                let cause = panic.downcast_ref::<String>().map_or("a panic", String::as_str);
                failures.lock().unwrap().push(format!("seed {seed}: {cause:.300}"));
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(scope.spawn(work_off)))
    });
    let failures = failures.into_inner().unwrap();
    assert!(
        failures.is_empty(),
        "{} of the seeds {seeds:?} failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
    println!("the seeds {seeds:?} passed");
}

#[test]
fn every_seed_keeps_the_promises() {
    try_each(DEFAULT_SEEDS, simulate);
}

#[test]
fn a_seed_replays_exactly() {
    let histories = || [1, 2, 3, 4].map(simulate);
    let first = histories();
    assert_eq!(first, thread::spawn(histories).join().unwrap());
    assert_ne!(first[0], first[1]);
}
