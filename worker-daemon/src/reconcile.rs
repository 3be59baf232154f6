//! Makes the sandboxes match the slice. It acts on the state, never on the event that woke it.

mod bench;
mod cache;
mod conclude;
mod fair;
mod lists;
mod namespaces;
mod report;
mod residents;
mod services;
mod setback;
mod start;
mod supply;
mod turns;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bucket_layout::{Blob, JobId, SandboxId};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sandbox::RunError;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::daemon::Daemon;
use crate::state::State;
use crate::{Exit, Stopped, WorkerError};
use bench::Bench;
pub use conclude::read_ending;
use conclude::{Conclusion, conclude};
use lists::{Fetched, Lists};
use namespaces::Namespaces;
use residents::Residents;
use services::Services;
use supply::Supply;
use turns::Turns;

/// Between tries of a disk that has refused a write.
const DISK_RETRY: Duration = Duration::from_secs(1);

/// Something that was under way, and is over.
enum Done {
    Sandbox { id: SandboxId, was_adopted: bool, end: Box<Result<Exit, RunError>> },
    List(JobId, Fetched),
    Part(Blob, Result<(), String>),
    Resident(residents::Done),
    Service(services::Done),
    Release,
}

pub(crate) struct Reconciler<'a> {
    daemon: &'a Daemon,
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    stops: BTreeMap<SandboxId, CancellationToken>,
    /// Sandboxes that are over, and stay until the disk takes their spool entry.
    concluded: BTreeMap<SandboxId, Conclusion>,
    lists: Lists,
    supply: Supply,
    namespaces: Namespaces<'a>,
    residents: Option<Residents<'a>>,
    services: Option<Services<'a>>,
    /// Jobs that it could not fetch and has given back: why, and until when it says so.
    given_up: BTreeMap<JobId, (String, Instant)>,
    bench: Bench,
    turns: Turns,
    disk_retry: Instant,
    despair: Option<String>,
}

impl<'a> Reconciler<'a> {
    /// Takes over the sandboxes that the state folder knows of, and removes any other.
    pub(crate) fn adopting(daemon: &'a Daemon) -> io::Result<Self> {
        let sandboxes = &*daemon.worker.sandboxes;
        let (under_way, stops, concluded, given_up, bench) = Default::default();
        let residents = Residents::adopting(daemon)?;
        let mut this = Self {
            daemon,
            under_way,
            stops,
            concluded,
            lists: Lists::open(&daemon.worker)?,
            supply: Supply::open(&daemon.worker),
            namespaces: Namespaces::open(&daemon.worker, &daemon.state())?,
            residents,
            services: None,
            given_up,
            bench,
            turns: Turns::new(),
            disk_retry: Instant::now(),
            despair: None,
        };
        let state = daemon.state();
        this.services = Services::adopting(daemon, &state, &this.namespaces);
        for orphan in sandboxes.list()?.into_iter().filter(|id| !state.running().contains_key(id)) {
            this.release(orphan);
        }
        for (&id, running) in state.running() {
            let config = this.namespaces.files_of(&running.job.terms);
            let adopt = sandboxes.adopt(id, config, this.stops.entry(id).or_default().clone());
            this.under_way.push(
                adopt
                    .map(move |end| Done::Sandbox { id, was_adopted: true, end: end.into() })
                    .boxed(),
            );
        }
        Ok(this)
    }

    /// Returns once the worker is drained, or in an embedded one that can start no VM, since no
    /// other would step in.
    pub(crate) async fn keep_reconciling(&mut self) -> Result<Stopped, WorkerError> {
        loop {
            if let Some(cause) = self.despair.take() {
                return Err(WorkerError::NoSandboxes(cause));
            }
            let alarm = self.reconcile();
            if is_drained(&self.daemon.state()) {
                return Ok(Stopped::Drained);
            }
            tokio::select! {
                biased;
                () = self.namespaces.until_news() => {}
                Some(done) = async { self.residents.as_mut()?.next().await } => self.take_in(Done::Resident(done)),
                Some(done) = async { Some(self.services.as_mut()?.next().await) } => self.take_in(Done::Service(done)),
                Some(done) = self.under_way.next() => self.take_in(done),
                () = self.daemon.wake.reconcile.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }

    /// Throws away whatever is running, as if it had never started, and leaves its namespaces.
    pub(crate) async fn end_every_sandbox(&mut self) {
        self.under_way.clear();
        let sandboxes = &self.daemon.worker.sandboxes;
        let running: Vec<_> = self.daemon.state().running().keys().copied().collect();
        running.into_iter().for_each(|id| drop(self.daemon.state().abandon(id)));
        let all = sandboxes.list().unwrap_or_default();
        futures::future::join_all(all.into_iter().map(|id| sandboxes.release(id))).await;
        self.namespaces.leave_all().await;
    }

    /// No later daemon would adopt their VMs.
    pub(crate) async fn empty_pools(&mut self) {
        if let Some(residents) = self.residents.take() {
            residents.release_spare_vms().await;
        }
    }

    fn take_in(&mut self, done: Done) {
        let daemon = self.daemon;
        let mut state = daemon.state();
        match done {
            Done::Sandbox { id, was_adopted, end } => {
                self.stops.remove(&id);
                let Some(running) = state.running().get(&id) else { return };
                let job = running.job.id;
                let is_proven = state
                    .slice()
                    .and_then(|slice| slice.jobs.get(&job))
                    .is_some_and(|it| it.proven);
                let blame = self.bench.judge(
                    &end,
                    was_adopted,
                    job,
                    is_proven,
                    &daemon.worker.surroundings,
                );
                if let Err(RunError::Host(cause)) = &*end {
                    self.supply.take_stock(&daemon.worker);
                    let is_alone = daemon.worker.config.embedded_for.is_some();
                    self.despair = self.bench.cause().filter(|_| is_alone).map(|_| cause.clone());
                }
                let is_draining = state.drains_by().is_some() && !is_cancelled(&state, job);
                let conclusion = conclude(&daemon.worker, &state, id, *end, blame, is_draining);
                self.concluded.insert(id, conclusion);
            }
            Done::List(job, fetched) => {
                self.lists.take_in(&daemon.worker, &mut state, job, fetched)
            }
            Done::Part(blob, fetched) => self.supply.take_in(&daemon.worker, blob, fetched),
            Done::Resident(done) => {
                if let Some(residents) = &mut self.residents {
                    residents.take_in(&mut state, done, &mut self.supply);
                }
            }
            Done::Service(ended) => {
                if let Some((services, (vm, error))) = self.services.as_mut().zip(ended) {
                    services.take_in(&state, vm, error, &mut self.supply);
                }
            }
            Done::Release => {}
        }
    }

    /// Does all that can be done now, and returns when to look again even if nothing happens.
    fn reconcile(&mut self) -> Option<Instant> {
        let (daemon, now) = (self.daemon, Instant::now());
        let mut state = daemon.state();
        let before =
            (state.troubles(&daemon.worker.config), state.running().len(), self.concluded.len());

        if state.troubles.disk.is_some() && self.disk_retry <= now {
            self.disk_retry = now + DISK_RETRY;
            state.try_disk();
        }
        // A failure is in the state's troubles, and is tried again from there.
        let _ = self.report_concluded(&mut state).and_then(|()| self.give_back(&mut state));
        self.stop_unwanted(&state);
        state.troubles.bench = self.bench.cause();
        let made_way = self.turns.makes_way_until();
        let services = self.services.as_mut();
        let of_services =
            services.and_then(|it| it.reconcile(&mut state, &mut self.supply, &self.namespaces));
        self.namespaces.survey(&state);
        let residents = self.residents.as_mut();
        let of_residents =
            residents.and_then(|it| it.reconcile(&mut state, &mut self.supply, &self.namespaces));
        self.start_and_fetch(&mut state);

        let troubles = state.troubles(&daemon.worker.config);
        for trouble in troubles.iter().filter(|trouble| !before.0.contains(trouble)) {
            tracing::warn!("this worker {trouble}");
        }
        if troubles != before.0 || self.turns.makes_way_until() > made_way {
            daemon.wake.heartbeat_now.notify_one();
        } else if state.running().len() != before.1 || before.2 > 0 {
            daemon.wake.heartbeat_soon.notify_one();
        }
        let disk = state.troubles.disk.as_ref().map(|_| self.disk_retry);
        let lists = self.lists.setbacks().map(|(_, setback)| setback.waits_until());
        let (bench, way) = (self.bench.rests_until(), self.turns.makes_way_until());
        let given_up = self.given_up.values().map(|(_, until)| *until).min();
        let drain = state.drains_by().filter(|&deadline| deadline > now);
        [
            disk,
            bench,
            way,
            given_up,
            drain,
            of_residents,
            of_services,
            self.supply.next_retry(),
            self.namespaces.next_leave(),
        ]
        .into_iter()
        .chain(lists)
        .flatten()
        .min()
    }

    /// The only thing that ends a VM early is a plan or a notice that says so.
    fn stop_unwanted(&self, state: &State) {
        let is_late = state.drains_by().is_some_and(|deadline| deadline <= Instant::now());
        for (id, _) in
            state.running().iter().filter(|(_, it)| is_late || is_cancelled(state, it.job.id))
        {
            self.stops.get(id).inspect(|stop| stop.cancel());
        }
    }

    /// If this fails, the next start of the daemon finds the sandbox an orphan.
    fn release(&mut self, id: SandboxId) {
        let release = self.daemon.worker.sandboxes.release(id);
        self.under_way.push(Box::pin(async move {
            if let Err(error) = release.await {
                tracing::warn!("cannot remove sandbox {id}: {error}");
            }
            Done::Release
        }));
    }
}

fn is_cancelled(state: &State, job: JobId) -> bool {
    state.slice().and_then(|slice| slice.jobs.get(&job)).is_some_and(|job| job.cancelled)
}

/// Whether a worker that is leaving has nothing left to run, give back or upload.
fn is_drained(state: &State) -> bool {
    state.drains_by().is_some()
        && state.running().is_empty()
        && state.instances().is_empty()
        && state.spool().due().is_none()
        && state
            .residents
            .values()
            .all(|it| it.phase().is_final() && !it.has_room() && state.is_committed(it))
        && state.assignments().all(|(id, assignment)| state.waiting(id, assignment).is_empty())
}
