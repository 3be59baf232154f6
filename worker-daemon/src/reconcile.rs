//! Makes the sandboxes match the slice. It acts on the state, never on the event that woke it.

mod bench;
mod conclude;
mod fetch;
mod turns;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bucket_layout::report::{RunningTask, Trouble};
use bucket_layout::{JobId, SandboxId};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sandbox::RunError;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::daemon::Daemon;
use crate::state::{Entry, Event, Running, State};
use crate::{Exit, WorkerError};
use bench::Bench;
use conclude::{Conclusion, conclude};
use fetch::{Fetched, Stock};
use turns::Turns;

/// Between tries of a disk that has refused a write.
const DISK_RETRY: Duration = Duration::from_secs(1);

/// Something that was under way, and is over.
enum Done {
    Sandbox { id: SandboxId, was_adopted: bool, end: Box<Result<Exit, RunError>> },
    Fetch(JobId, Result<Fetched, String>),
    Release,
}

pub(crate) struct Reconciler<'a> {
    daemon: &'a Daemon,
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    stops: BTreeMap<SandboxId, CancellationToken>,
    /// Sandboxes that are over, and stay until the disk takes their spool entry.
    concluded: BTreeMap<SandboxId, Conclusion>,
    stock: Stock,
    bench: Bench,
    turns: Turns,
    disk_retry: Instant,
    despair: Option<String>,
}

impl<'a> Reconciler<'a> {
    /// Takes over the sandboxes that the state folder knows of, and removes any other.
    pub(crate) fn adopting(daemon: &'a Daemon) -> io::Result<Self> {
        let sandboxes = &*daemon.worker.sandboxes;
        let (under_way, stops, concluded, bench, turns) = Default::default();
        let stock = Stock::open(&daemon.worker)?;
        let mut this = Self {
            daemon,
            under_way,
            stops,
            concluded,
            stock,
            bench,
            turns,
            disk_retry: Instant::now(),
            despair: None,
        };
        let state = daemon.state();
        for orphan in sandboxes.list()?.into_iter().filter(|id| !state.running().contains_key(id)) {
            this.release(orphan);
        }
        for &id in state.running().keys() {
            let adopt = sandboxes.adopt(id, this.stops.entry(id).or_default().clone());
            this.under_way.push(
                adopt
                    .map(move |end| Done::Sandbox { id, was_adopted: true, end: end.into() })
                    .boxed(),
            );
        }
        Ok(this)
    }

    /// Returns only in an embedded worker that can start no VM, since no other would step in.
    pub(crate) async fn keep_reconciling(&mut self) -> WorkerError {
        loop {
            if let Some(cause) = self.despair.take() {
                return WorkerError::NoSandboxes(cause);
            }
            let alarm = self.reconcile();
            tokio::select! {
                biased;
                Some(done) = self.under_way.next() => self.take_in(done),
                () = self.daemon.wake.reconcile.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }

    /// Throws away whatever is running, as if it had never started.
    pub(crate) async fn end_every_sandbox(&mut self) {
        self.under_way.clear();
        let sandboxes = &self.daemon.worker.sandboxes;
        let running: Vec<_> = self.daemon.state().running().keys().copied().collect();
        running.into_iter().for_each(|id| drop(self.daemon.state().abandon(id)));
        let all = sandboxes.list().unwrap_or_default();
        futures::future::join_all(all.into_iter().map(|id| sandboxes.release(id))).await;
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
                    self.stock.doubt_template(job);
                    let is_alone = daemon.worker.config.embedded_for.is_some();
                    self.despair = self.bench.cause().filter(|_| is_alone).map(|_| cause.clone());
                }
                self.concluded.insert(id, conclude(&daemon.worker, id, running, *end, blame));
            }
            Done::Fetch(job, fetched) => {
                self.stock.take_in(&daemon.worker, &mut state, job, fetched)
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
        self.stop_cancelled(&state);
        state.troubles.bench = self.bench.cause();
        self.stock.survey(&daemon.worker, &mut state);
        let _ = self.start_what_fits(&mut state);
        for (job, fetch) in self.stock.fetches(&daemon.worker, &state) {
            self.under_way.push(fetch.map(move |fetched| Done::Fetch(job, fetched)).boxed());
        }

        let troubles = state.troubles(&daemon.worker.config);
        for trouble in troubles.iter().filter(|trouble| !before.0.contains(trouble)) {
            tracing::warn!("this worker {trouble}");
        }
        if troubles != before.0 {
            daemon.wake.heartbeat_now.notify_one();
        } else if state.running().len() != before.1 || before.2 > 0 {
            daemon.wake.heartbeat_soon.notify_one();
        }
        let disk = state.troubles.disk.as_ref().map(|_| self.disk_retry);
        [disk, self.bench.rests_until(), self.stock.next_retry()].into_iter().flatten().min()
    }

    fn report_concluded(&mut self, state: &mut State) -> io::Result<()> {
        while let Some((&id, conclusion)) = self.concluded.first_key_value() {
            match conclusion {
                Conclusion::NeverStarted => state.writing(|state| state.abandon(id))?,
                Conclusion::Report { entry, outputs } => {
                    // Results wait for company while more are sure to come.
                    let has_backlog = state.queued(entry.job) > 0;
                    let wait = if has_backlog {
                        self.daemon.worker.bucket.pace().coalesce
                    } else {
                        Duration::ZERO
                    };
                    state.report(
                        entry,
                        outputs.each_ref().map(Option::as_ref),
                        Instant::now() + wait,
                    )?;
                    self.daemon.wake.upload.notify_one();
                }
            }
            self.concluded.remove(&id);
            self.release(id);
        }
        Ok(())
    }

    /// Gives up, durably, the recalled and the cancelled tasks that have not started.
    fn give_back(&mut self, state: &mut State) -> io::Result<()> {
        let entries = state.assignments().filter_map(|(id, assignment)| {
            let unwanted = if is_cancelled(state, assignment.job) {
                &assignment.open
            } else {
                &assignment.recalled
            };
            let positions =
                Some(&state.waiting(id, assignment) & unwanted).filter(|it| !it.is_empty())?;
            let histories = state.progress().histories(id, assignment).within(&positions);
            let event = Event::GiveBack { positions, histories };
            Some(Entry { log: state.journal().log, assignment: id, job: assignment.job, event })
        });
        for entry in entries.collect::<Vec<_>>() {
            state.report(&entry, [None; 2], Instant::now())?;
            self.bench.note_give_back(entry.job);
            self.daemon.wake.upload.notify_one();
        }
        Ok(())
    }

    /// The only thing that ends a VM early is a plan that says so.
    fn stop_cancelled(&self, state: &State) {
        for (id, _) in state.running().iter().filter(|(_, it)| is_cancelled(state, it.job.id)) {
            self.stops.get(id).inspect(|stop| stop.cancel());
        }
    }

    fn start_what_fits(&mut self, state: &mut State) -> io::Result<()> {
        let worker = &self.daemon.worker;
        if self.bench.rests_until().is_some()
            || state.troubles(&worker.config).iter().any(Trouble::stops_starts)
        {
            return Ok(());
        }
        while let Some(next) = self.turns.next(&worker.config, state, &self.stock) {
            let Some(task) = self.stock.task(worker, next.job.id, next.position) else { continue };
            let (id, job, resources) = (worker.surroundings.id(), next.job, next.resources);
            let running = Running {
                log: state.journal().log,
                job: job.clone(),
                task: RunningTask {
                    assignment: next.assignment,
                    job: job.id,
                    position: next.position,
                    history: next.history,
                    resources,
                },
                task_id: task.id.clone(),
                task_index: task.index,
            };
            state.begin(id, running)?;
            let stop = self.stops.entry(id).or_default().clone();
            self.under_way.push(Box::pin(async move {
                let end = worker.sandboxes.run(id, &job.template, resources, task, stop).await;
                Done::Sandbox { id, was_adopted: false, end: end.into() }
            }));
        }
        Ok(())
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
