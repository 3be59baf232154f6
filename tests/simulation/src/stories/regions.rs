//! One job in two regions, each a cell with a bucket and a referee of its own.

use std::cell::Cell as Counter;
use std::collections::BTreeSet;

use bucket_layout::job::{Job, JobRecord};
use bucket_layout::{Bounds, Bucket, JobName, Sweep, keys};
use client::{Error, Fleet, Region, Unread};
use futures::TryStreamExt;
use planner::HandOverError;
use tokio::time::{sleep, timeout};

use crate::cell::{Cell, Setup, cell_name, minutes, seconds};
use crate::fakes::store::Provider;
use crate::node::Affliction::{Delayed, Flaky, Mute};
use crate::node::{Life, Node, Spell};
use crate::people::Work;

const NAMES: [&str; 2] = ["east", "west"];
const TASKS: usize = 12;

struct Regions<'a>([&'a Cell; 2]);

/// Two healthy cells of one worker each. Only the east has the template.
fn in_two_regions(seed: u64, story: impl AsyncFnOnce(Regions<'_>)) {
    let setup = |seed, provider| Setup { seed, provider, ..Setup::workers(1) };
    setup(2 * seed, Provider::S3).run(async |east| {
        let west = Cell::start(setup(2 * seed + 1, Provider::R2)).await;
        sleep(seconds(2)).await;
        Fleet::from(west.client.clone())
            .remove_template(&"template".parse().unwrap())
            .await
            .unwrap();
        east.build_template(&east.client, "second").await.unwrap();
        sleep(seconds(40)).await;
        story(Regions([&east, &west])).await;
        west.check();
    });
}

fn name() -> JobName {
    "job".parse().unwrap()
}

fn work(images: u64) -> Work {
    Work { images, ..Work::new("job", TASKS, seconds(20)) }
}

async fn connect(buckets: [Bucket; 2], life: &Life) -> Fleet {
    let buckets = NAMES.iter().zip(buckets).map(|(name, it)| (name.parse().ok(), Ok(it)));
    Fleet::connect(buckets.collect(), life.surroundings()).await.unwrap()
}

async fn submit(fleet: &Fleet, work: &Work, bounds: Bounds) -> Result<JobRecord, Error> {
    let mut draft = work.draft(&fleet.first()?.client).await?;
    draft.bounds = bounds;
    fleet.origin(&mut draft).await?;
    Ok(fleet.submit(&draft).await?.record)
}

/// What `holdfast move` does. False if it was refused.
async fn move_from(fleet: &Fleet, region: usize) -> Result<bool, Error> {
    let from = format!("{}/default", NAMES[region]).parse().unwrap();
    let hand_over = async |Region { client, .. }: &Region, job: Job| {
        let (bucket, surroundings) = (client.bucket.clone(), client.surroundings.clone());
        let cell = planner::Cell { bucket, fleet: client.fleet, name: cell_name(), surroundings };
        match planner::hand_over(&cell, job).await {
            Err(HandOverError::PlannerAlive) => Ok(None),
            moved => moved.map(Some).map_err(|error| Error::Unable(error.to_string())),
        }
    };
    Ok(fleet.plan_move(&name(), &from, None).await?.make(hand_over).await?.is_some())
}

impl Regions<'_> {
    fn user(&self, region: usize) -> Node {
        Node::new("user".into(), &self.0[region].world)
    }

    async fn fleet(&self) -> Fleet {
        connect(self.0.map(|it| it.client.bucket.clone()), &Life::charmed(self.user(0))).await
    }

    /// Repeats a command until it succeeds. The first time, it is killed at that write to that
    /// region, and `meanwhile` follows. Returns whether it got so far.
    async fn crashing(
        &self,
        (region, write): (usize, u32),
        command: impl AsyncFn(&Fleet) -> bool,
        meanwhile: impl AsyncFn(),
    ) -> bool {
        let (node, lives) = (self.user(region), Counter::new(0));
        let process = async |life: Life| {
            let earlier = lives.replace(lives.get() + 1);
            life.node.kill_at_write((earlier == 0).then_some(write));
            if earlier == 1 {
                meanwhile().await;
            }
            let mut buckets = self.0.map(|it| it.client.bucket.clone());
            buckets[region] = life.bucket();
            command(&connect(buckets, &life).await).await
        };
        timeout(minutes(30), node.keep_alive(process)).await.expect("the command never succeeded");
        lives.get() > 1
    }

    /// Repeats a command until it succeeds, over bad ways to both buckets.
    async fn struggling(&self, command: impl AsyncFn(&Fleet) -> bool) {
        let nodes = [0, 1].map(|region| self.user(region));
        let mut spells: Vec<_> =
            nodes.iter().flat_map(|it| [it.afflict(Flaky), it.afflict(Delayed)]).collect();
        let lives = nodes.map(Life::charmed);
        for tries in 0.. {
            if command(&connect(lives.each_ref().map(Life::bucket), &lives[0]).await).await {
                return;
            } else if tries > 8 {
                assert!(spells.pop().is_some() || tries < 30, "the command never succeeded");
                sleep(seconds(5)).await;
            }
        }
    }

    /// The planner dies, and the worker runs on unheard.
    fn cut_off(&self, region: usize) -> [Spell; 2] {
        [self.0[region].planners[0].kill(), self.0[region].workers[0].afflict(Mute)]
    }

    async fn sweep(&self) {
        for Cell { client, .. } in self.0 {
            let mut sweep = Sweep::new(client.bucket.clone(), client.surroundings.clone());
            sweep.once().await.unwrap();
            sweep.once().await.unwrap();
        }
    }

    async fn lose_head_and_recover(&self, region: usize) {
        let cell = self.0[region];
        cell.world.lock().objects.remove(&keys::head(&cell_name()));
        cell.recover(&cell.client).await.unwrap();
    }

    /// Each task has one result in the two buckets together, and a reader finds just those.
    async fn finish(&self) -> JobRecord {
        let fleet = self.fleet().await;
        let look = async || fleet.look(&fleet.job(&name()).await.unwrap()).await.unwrap();
        self.0[0].until("the job", minutes(20), async || look().await.is_complete()).await;
        // Long enough for a second result of some task to show.
        sleep(minutes(1)).await;
        let seen = look().await;
        let rows = seen.rows(&mut Unread::default()).map_ok(|(_, rows)| rows);
        let rows: Vec<_> = rows.try_concat().await.unwrap();
        let tasks: BTreeSet<_> = rows.iter().map(|row| row.task_index).collect();
        let accepted = self.0.iter().map(|it| it.accepted()).sum();
        assert_eq!([rows.len(), tasks.len(), accepted], [TASKS; 3], "promise 6");
        assert!(rows.iter().all(|row| row.job_id == seen.record.job.id));
        seen.record
    }

    fn starts(&self) -> [usize; 2] {
        self.0.map(Cell::starts)
    }
}

/// Runs a story with a crash at each write to each region in turn, until none is reached.
fn at_every_write(story: impl AsyncFn(Regions<'_>, (usize, u32)) -> bool) {
    for (region, name) in NAMES.iter().enumerate() {
        let has_crashed = Counter::new(true);
        for write in (0..).take_while(|_| has_crashed.get()) {
            println!("a crash at write {write} to the {name}");
            let story = async |it: Regions<'_>| has_crashed.set(story(it, (region, write)).await);
            in_two_regions(0, story);
        }
    }
}

#[test]
fn a_split_submit_that_is_killed_at_any_write_and_repeated_runs_each_task_once() {
    for images in [0, 1] {
        at_every_write(async |regions, crash| {
            let submit =
                async |fleet: &Fleet| submit(fleet, &work(images), Bounds::default()).await.is_ok();
            let has_crashed = regions.crashing(crash, submit, async || regions.sweep().await).await;
            regions.sweep().await;
            regions.finish().await;
            assert_eq!(regions.starts(), [TASKS / 2; 2]);
            has_crashed
        });
    }
}

#[test]
fn rival_submitters_with_different_homes_make_one_job() {
    for seed in 0..20 {
        in_two_regions(seed, async |regions| {
            let submit_in = async |region: &str| {
                sleep(seconds(seed) / 12 * u32::from(region == "east")).await;
                let bounds = Bounds { regions: vec![region.parse().unwrap()], cells: Vec::new() };
                submit(&regions.fleet().await, &work(0), bounds).await.map(|it| it.job.id).ok()
            };
            let ids = futures::join!(submit_in("east"), submit_in("west"));
            let id = Some(regions.finish().await.job.id);
            assert!([ids.0, ids.1].iter().all(|it| it.is_none() || *it == id));
            assert_eq!(regions.starts().iter().sum::<usize>(), TASKS);
        });
    }
}

#[test]
fn an_outage_of_a_jobs_home_neither_frees_its_name_nor_makes_it_look_whole() {
    in_two_regions(0, async |regions| {
        let record = submit(&regions.fleet().await, &work(1), Bounds::default()).await.unwrap();
        let home = regions.0.into_iter().find(|it| it.client.fleet == record.home().fleet).unwrap();
        sleep(seconds(30)).await;
        let outage = home.afflict_store(Mute);
        sleep(minutes(10)).await;

        let fleet = regions.fleet().await;
        let seen = fleet.look(&fleet.job(&name()).await.unwrap()).await.unwrap();
        assert_eq!((seen.tally().total(), seen.is_complete()), (TASKS as u64 / 2, false));
        let again = submit(&fleet, &work(1), Bounds::default()).await;
        assert!(again.unwrap_err().to_string().contains("may exist"));

        drop(outage);
        regions.finish().await;
        assert_eq!(regions.starts(), [TASKS / 2; 2]);
    });
}

/// The east has some results in its log that no planner has read, and more in its worker's spool.
async fn strand_in_the_east(regions: &Regions<'_>, bounds: Bounds) -> [Spell; 2] {
    submit(&regions.fleet().await, &work(0), bounds).await.unwrap();
    sleep(seconds(15)).await;
    let dead = regions.0[0].planners[0].kill();
    sleep(seconds(40)).await;
    let spells = regions.cut_off(0);
    drop(dead);
    sleep(minutes(2)).await;
    spells
}

fn only_the_east() -> Bounds {
    Bounds { regions: Vec::new(), cells: vec!["east/default".parse().unwrap()] }
}

#[test]
fn a_move_that_is_killed_at_any_write_gives_each_task_one_result_whatever_the_cell_does_next() {
    for (comes_back, is_recovered) in [(false, false), (true, false), (true, true)] {
        at_every_write(async |regions, crash| {
            let bounds = if comes_back { only_the_east() } else { Bounds::default() };
            let spells = Counter::new(Some(strand_in_the_east(&regions, bounds).await));
            let meanwhile = async || {
                if is_recovered {
                    regions.lose_head_and_recover(0).await;
                }
                if comes_back {
                    drop(spells.take());
                    sleep(minutes(1)).await;
                    regions.0[0].build_template(&regions.0[0].client, "third").await.unwrap();
                }
                regions.sweep().await;
            };
            let make = async |fleet: &Fleet| move_from(fleet, 0).await.is_ok();
            let has_crashed = regions.crashing(crash, make, meanwhile).await;
            drop(spells);
            regions.finish().await;
            has_crashed
        });
    }
}

#[test]
fn a_cell_that_is_recovered_after_a_move_leaves_the_moved_tasks_alone_and_may_get_them_back() {
    in_two_regions(0, async |regions| {
        let spells = strand_in_the_east(&regions, only_the_east()).await;
        assert!(move_from(&regions.fleet().await, 0).await.unwrap());
        let id = regions.fleet().await.job(&name()).await.unwrap().job.id;
        sleep(seconds(30)).await;
        let west = regions.cut_off(1);
        regions.0[0].world.lock().objects.remove(&keys::finished_job(&cell_name(), id));
        regions.lose_head_and_recover(0).await;
        drop(spells);
        sleep(minutes(10)).await;

        assert!(!move_from(&regions.fleet().await, 0).await.is_ok_and(|is_made| !is_made));
        assert!(move_from(&regions.fleet().await, 1).await.unwrap());
        drop(west);
        assert_eq!(regions.finish().await.portions.len(), 3);

        regions.0.iter().for_each(|it| it.world.lock().referee.sees_removal(&name()));
        assert!(regions.fleet().await.remove(&name()).await.unwrap());
        assert_eq!(regions.0.map(|it| it.keys_below(&keys::job_blobs())), [0, 0]);
    });
}

#[test]
fn a_move_is_refused_while_a_planner_lives() {
    in_two_regions(0, async |regions| {
        submit(&regions.fleet().await, &work(0), only_the_east()).await.unwrap();
        assert!(!move_from(&regions.fleet().await, 0).await.unwrap());
        regions.finish().await;
        assert_eq!(regions.starts(), [TASKS, 0]);
    });
}

#[test]
fn lost_replies_and_late_writes_double_neither_a_submit_nor_two_moves_at_once() {
    for seed in 0..8 {
        in_two_regions(seed, async |regions| {
            let work = Work::new("job", TASKS, minutes(1));
            regions
                .struggling(async |fleet| submit(fleet, &work, only_the_east()).await.is_ok())
                .await;
            let spells = regions.cut_off(0);
            sleep(minutes(2)).await;
            let make = async |fleet: &Fleet| move_from(fleet, 0).await.is_ok_and(|is_made| is_made);
            futures::join!(regions.struggling(make), regions.struggling(make));
            drop(spells);
            regions.finish().await;
        });
    }
}
