//! One job in two regions, each a cell with a bucket and a referee of its own.

mod moves;
mod splits;

use std::cell::Cell as Counter;
use std::collections::BTreeSet;

use bucket_layout::job::JobRecord;
use bucket_layout::{Bounds, Bucket, JobName, Sweep, keys};
use client::{Error, Fleet, Unread};
use futures::TryStreamExt;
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
