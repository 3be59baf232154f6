//! A simulated cell: starts its processes, and gives a test its handles.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bucket_layout::head::Timing;
use bucket_layout::offer::Offer;
use bucket_layout::{CellName, Digest, Mebibytes, Resources};
use client::Client;
use futures::FutureExt;
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep};
use worker_daemon::{Desk, Lodging, Worker, WorkerError};

use crate::fakes::disk::{Disk, Platter};
use crate::fakes::residents::ResidentVms;
use crate::fakes::store::Provider;
use crate::fakes::vms::{Host, Vms};
use crate::node::{Affliction, Life, Node, Spell, remove_one};
use crate::referee::Referee;
use crate::trace;
use crate::world::{Shared, World};

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) const fn minutes(count: u64) -> Duration {
    seconds(60 * count)
}

pub(crate) fn cell_name() -> CellName {
    "default".parse().unwrap()
}

pub(crate) fn size(cpus: u32) -> Resources {
    Resources::new(cpus, 1024 * cpus)
}

/// What a cell is made of.
#[derive(Debug, Clone)]
pub(crate) struct Setup {
    pub(crate) seed: u64,
    pub(crate) provider: Provider,
    pub(crate) planners: usize,
    /// The CPUs of each.
    pub(crate) workers: Vec<u32>,
    pub(crate) lease: Duration,
    pub(crate) lost_after: Duration,
    pub(crate) consolidate_every: Option<Duration>,
    pub(crate) max_spool_bytes: u64,
    pub(crate) max_cache_bytes: u64,
}

impl Setup {
    /// One planner and so many workers of one CPU, all with their defaults.
    pub(crate) fn workers(count: usize) -> Self {
        Self {
            seed: 0,
            provider: Provider::S3,
            planners: 1,
            workers: vec![1; count],
            lease: Timing::DEFAULT_LEASE,
            lost_after: Timing::DEFAULT_LOST_AFTER,
            consolidate_every: None,
            max_spool_bytes: worker_daemon::Config::DEFAULT_MAX_SPOOL_BYTES,
            max_cache_bytes: u64::MAX,
        }
    }

    /// Runs a story, and returns the hash of all that happened. Panics if a promise is broken.
    pub(crate) fn run(self, story: impl AsyncFnOnce(Rc<Cell>)) -> Digest {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let _clock = runtime.enter();
        LocalSet::new().block_on(&runtime, async {
            let _trace = trace::start();
            let cell = Rc::new(Cell::start(self).await);
            tokio::select! {
                biased;
                () = async { loop { cell.check(); sleep(seconds(1)).await } } => {}
                () = story(cell.clone()) => cell.check(),
            }
            cell.world.lock().history
        })
    }
}

/// A worker's machine.
#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) node: Node,
    pub(crate) platter: Arc<Mutex<Platter>>,
    pub(crate) host: Arc<Mutex<Host>>,
    /// Of its latest daemon.
    pub(crate) desk: Arc<Mutex<Option<(Life, Desk)>>>,
}

impl Machine {
    /// It stays off for as long as the spell lasts.
    pub(crate) fn cut_power(&self) -> Spell {
        let off = self.node.kill();
        self.host.lock().unwrap().lose(&self.node.world, || true);
        self.platter.lock().unwrap().cut_power(&mut self.node.world.lock().dice);
        off
    }
}

impl std::ops::Deref for Machine {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

pub(crate) struct Cell {
    pub(crate) setup: Setup,
    pub(crate) world: Shared,
    pub(crate) planners: Vec<Node>,
    pub(crate) workers: Vec<Machine>,
    /// The test's own. Only the store's afflictions reach it.
    pub(crate) client: Client,
    processes: RefCell<Vec<JoinHandle<()>>>,
}

impl Cell {
    pub(crate) async fn start(setup: Setup) -> Self {
        let timing = Timing { poll: seconds(1), lease: setup.lease, lost_after: setup.lost_after };
        let world = Shared::new(setup.seed, setup.provider, Referee::new(cell_name(), timing));
        let life = Life::charmed(Node::new("test".into(), &world));
        let (bucket, surroundings) = (life.bucket(), life.surroundings());
        let client = Client {
            fleet: bucket.found_fleet(&surroundings).await.unwrap(),
            bucket,
            surroundings,
        };

        let planners =
            (0..setup.planners).map(|at| Node::new(format!("planner-{at}"), &world)).collect();
        let machine = |at| Machine {
            node: Node::new(format!("worker-{at}"), &world),
            platter: Arc::default(),
            host: Arc::default(),
            desk: Arc::default(),
        };
        let workers = (0..setup.workers.len()).map(machine).collect();
        let cell = Self { setup, world, planners, workers, client, processes: RefCell::default() };
        cell.build_template(&cell.client, "first").await.unwrap();
        cell.planners.iter().for_each(|node| cell.start_planner(node.clone()));
        cell.workers
            .iter()
            .zip(&cell.setup.workers)
            .for_each(|(it, &cpus)| cell.start_worker(it.clone(), size(cpus)));
        cell
    }

    fn start_planner(&self, node: Node) {
        let (fleet, Setup { lease, lost_after, consolidate_every, .. }) =
            (self.client.fleet, self.setup.clone());
        let planner = async move |life: Life| {
            let cell = planner::Cell {
                bucket: life.bucket(),
                fleet,
                name: cell_name(),
                surroundings: life.surroundings(),
            };
            planner::run(
                cell,
                planner::Config { lease, lost_after, consolidate_every, embedded: false },
                life.stop,
            )
            .await;
            false
        };
        self.spawn(async move { node.keep_alive(planner).await });
    }

    fn start_worker(&self, Machine { node, platter, host, desk }: Machine, capacity: Resources) {
        let Setup { max_spool_bytes, max_cache_bytes, .. } = self.setup;
        let capacity = Resources { disk: Mebibytes(100 << 10), ..capacity };
        let config = worker_daemon::Config {
            cell: cell_name(),
            region: None,
            name: node.name.parse().unwrap(),
            offer: Offer { cache_bytes: max_cache_bytes, ..Offer::plain(capacity) },
            max_spool_bytes,
            embedded_for: None,
        };
        let worker = async move |life: Life| {
            let vms = Arc::new(ResidentVms { life: life.clone(), host: host.clone(), capacity });
            let lodging = Lodging {
                services: vms.clone(),
                vms,
                door: Default::default(),
                desk: Desk::default(),
            };
            *desk.lock().unwrap() = Some((life.clone(), lodging.desk.clone()));
            let worker = Worker {
                lodging: Some(lodging),
                config: config.clone(),
                bucket: life.bucket(),
                disk: Arc::new(Disk { life: life.clone(), platter: platter.clone() }),
                sandboxes: Arc::new(Vms {
                    life: life.clone(),
                    host: host.clone(),
                    capacity,
                    max_cache_bytes,
                }),
                surroundings: life.surroundings(),
                notice: worker_daemon::Notice {
                    given: life.notice.clone(),
                    period: seconds(20),
                    ends_the_cell: false,
                },
            };
            match worker_daemon::run(worker, life.stop).await {
                // A worker that has never run needs its bucket and its disk to begin.
                Ok(_) | Err(WorkerError::Bucket(_) | WorkerError::Disk(_)) => false,
                Err(refusal) => panic!("{} gave up: {refusal}", config.name),
            }
        };
        self.spawn(async move { node.keep_alive(worker).await });
    }

    /// A client in a process's life.
    pub(crate) fn client_of(&self, life: &Life) -> Client {
        Client {
            bucket: life.bucket(),
            fleet: self.client.fleet,
            surroundings: life.surroundings(),
        }
    }

    pub(crate) fn spawn(&self, process: impl Future<Output = ()> + 'static) {
        self.processes.borrow_mut().push(tokio::task::spawn_local(process));
    }

    /// Afflicts everyone's way to the bucket.
    pub(crate) fn afflict_store(&self, affliction: Affliction) -> Spell {
        let world = self.world.clone();
        world.lock().note(format_args!("the store is {affliction:?}"));
        world.lock().afflictions.push(affliction);
        Spell::new(move || {
            world.lock().note(format_args!("the store is no longer {affliction:?}"));
            remove_one(&mut world.lock().afflictions, affliction);
        })
    }

    pub(crate) fn referee<T>(&self, ask: impl FnOnce(&Referee) -> T) -> T {
        ask(&self.world.lock().referee)
    }

    pub(crate) fn sandboxes(&self) -> usize {
        self.workers.iter().map(|machine| machine.host.lock().unwrap().sandboxes()).sum()
    }

    pub(crate) fn keys_below(&self, prefix: &bucket_layout::keys::Key) -> usize {
        let World { objects, .. } = &*self.world.lock();
        objects.keys().filter(|key| key.as_str().starts_with(prefix.as_str())).count()
    }

    /// Waits for a condition, and returns how long that took.
    pub(crate) async fn until(
        &self,
        what: &str,
        limit: Duration,
        mut holds: impl AsyncFnMut() -> bool,
    ) -> Duration {
        let began = Instant::now();
        while !holds().await {
            assert!(began.elapsed() < limit, "waited {limit:?} for {what}");
            sleep(seconds(1).max(began.elapsed() / 20)).await;
        }
        began.elapsed()
    }

    pub(crate) fn check(&self) {
        let broken = self.world.lock().referee.broken.clone();
        broken.inspect(|promise| panic!("{promise}"));
        self.processes.borrow_mut().retain_mut(|process| {
            let ending = process.is_finished().then(|| process.now_or_never()).flatten();
            ending.map(|ending| ending.expect("promise 11: no process crashes")).is_none()
        });
    }
}
