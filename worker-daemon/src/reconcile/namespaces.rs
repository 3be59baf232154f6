//! Follows the configuration that this worker's tasks name: one agent a namespace, for them all.
//!
//! ```text
//!  a task names it             unneeded for LINGER             its report is deleted
//! -----------------> Following -------------------> Leaving -------------------------> gone
//!                        ^                             |
//!                        +-----------------------------+ the bucket failed
//! ```
//!
//! A mark in the state folder lasts from before the agent's first report until after its last is
//! deleted, so a daemon that is restarted clears up after the one before.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::Job;
use bucket_layout::{Bucket, JobId, NamespaceName, Terms};
use config::{Agent, DEFAULT_POLL, Namespace};
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use sandbox::LiveFiles;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::supply::trouble;
use crate::Worker;
use crate::config_file::{ConfigFile, file_name};
use crate::state::State;

/// Of the worker's requests, so that no number of namespaces holds up its plan or its results. Some
/// fifteen are polled at the usual pace, and more than that each less often.
const MAX_REQUESTS_PER_SECOND: u32 = 25;

/// The next job is likely to name the same namespace, and then starts with no fetch.
const LINGER: Duration = Duration::from_secs(60);

/// The longest that deleting a report may take. A task that needs the namespace again waits so long.
const FAREWELL: Duration = Duration::from_secs(3);

/// Between the starts of an agent that cannot read its state.
const RESTART: Duration = Duration::from_secs(30);

/// Begins the name of a namespace's mark.
const MARK: &str = "follows-";

pub(super) struct Namespaces<'a> {
    worker: &'a Worker,
    bucket: Bucket,
    followed: BTreeMap<NamespaceName, Subscription>,
    /// Each ends with its name, and whether its report is gone.
    agents: FuturesUnordered<BoxFuture<'a, (NamespaceName, bool)>>,
    news: Arc<Notify>,
}

struct Subscription {
    file: Arc<ConfigFile>,
    leave: CancellationToken,
    /// None while a task needs it.
    leaves_at: Option<Instant>,
}

impl<'a> Namespaces<'a> {
    pub(super) fn open(worker: &'a Worker, state: &State) -> io::Result<Self> {
        let (followed, agents, news) = Default::default();
        let bucket = worker.bucket.share_of(MAX_REQUESTS_PER_SECOND);
        let mut this = Self { worker, bucket, followed, agents, news };
        let files = worker.disk.list()?;
        let marked = files.iter().filter_map(|(file, _)| file.strip_prefix(MARK)?.parse().ok());
        marked.collect::<BTreeSet<_>>().into_iter().for_each(|name| this.follow(name));
        this.survey(state);
        Ok(this)
    }

    /// Follows what running and waiting sandboxes name, and in time leaves the rest.
    pub(super) fn survey(&mut self, state: &State) {
        let running = state.running().values().map(|running| &*running.job);
        let jobs = running.chain(self.waiting_jobs(state));
        let residents =
            state.residents.values().filter(|it| it.is_lively()).map(|it| &it.spec().terms);
        let services = state.instances().values().map(|it| &it.spec).chain(&state.expected.specs);
        let residents = residents.chain(services.map(|it| &it.terms));
        let needed: BTreeSet<_> =
            jobs.map(|job| &job.terms).chain(residents).flat_map(|it| &it.config).collect();
        for &name in &needed {
            if !self.followed.contains_key(name) {
                // A disk that refuses this stops all starts anyway.
                let _ = self.worker.disk.put(&format!("{MARK}{name}"), &[]);
                self.follow(name.clone());
            }
        }
        let now = Instant::now();
        for (name, followed) in &mut self.followed {
            followed.leaves_at =
                (!needed.contains(name)).then(|| followed.leaves_at.unwrap_or(now + LINGER));
            if followed.leaves_at.is_some_and(|at| at <= now) {
                followed.leave.cancel();
            }
        }
    }

    /// Whether a sandbox on these terms would find all its namespaces.
    pub(super) fn are_ready_for(&self, terms: &Terms) -> bool {
        let is_ready = |it: &Subscription| it.file.has_values() && !it.leave.is_cancelled();
        terms.config.iter().all(|name| self.followed.get(name).is_some_and(is_ready))
    }

    /// What it gets.
    pub(super) fn files_of(&self, terms: &Terms) -> LiveFiles {
        let followed = terms.config.iter().filter_map(|name| self.followed.get_key_value(name));
        followed.map(|(name, it)| (file_name(name), it.file.subscribe())).collect()
    }

    /// Why it cannot have one of them.
    pub(super) fn lack(&self, terms: &Terms) -> Option<String> {
        let lack =
            |name| Some(format!("namespace {name}: {}", self.followed.get(name)?.file.lack()?));
        terms.config.iter().find_map(lack)
    }

    /// Why some jobs' tasks cannot have theirs.
    pub(super) fn troubles(&self, state: &State) -> BTreeMap<JobId, String> {
        let of_job = |job: &Job| Some((job.id, trouble(job, &self.lack(&job.terms)?)));
        self.waiting_jobs(state).filter_map(of_job).collect()
    }

    pub(super) fn next_leave(&self) -> Option<Instant> {
        let staying = self.followed.values().filter(|it| !it.leave.is_cancelled());
        staying.filter_map(|it| it.leaves_at).min()
    }

    /// Runs the agents until there is reason for another survey. Safe to cancel.
    pub(super) async fn until_news(&mut self) {
        tokio::select! {
            biased;
            Some((name, is_forgotten)) = self.agents.next() => {
                self.followed.remove(&name);
                if is_forgotten { self.remove_files(&name) } else { self.follow(name) }
            }
            () = self.news.notified() => {}
        }
    }

    /// Leaves them all now. What the bucket does not let it clear up, the next daemon will.
    pub(super) async fn leave_all(&mut self) {
        std::mem::take(&mut self.followed).into_values().for_each(|it| it.leave.cancel());
        let ended = join_all(std::mem::take(&mut self.agents)).await;
        ended
            .iter()
            .filter(|(_, is_forgotten)| *is_forgotten)
            .for_each(|it| self.remove_files(&it.0));
    }

    fn waiting_jobs<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Job> + use<'s> {
        let only = self.worker.config.embedded_for;
        let sliced = state.slice().into_iter().flat_map(|slice| slice.jobs.values());
        sliced.filter(|it| !it.cancelled).map(|it| &*it.job).filter(move |job| {
            !job.terms.config.is_empty()
                && only.is_none_or(|only| only == job.id)
                && state.queued(job.id) > 0
        })
    }

    fn follow(&mut self, name: NamespaceName) {
        let Worker { config, disk, surroundings, .. } = self.worker;
        let (file, leave) =
            (Arc::new(ConfigFile::new(self.news.clone())), CancellationToken::new());
        let (bucket, surroundings) = (self.bucket.clone(), surroundings.clone());
        let agent = Agent {
            namespace: Namespace { bucket, name: name.clone(), surroundings },
            node: config.node(),
            disk: disk.clone(),
            application: file.clone(),
            poll: DEFAULT_POLL,
        };
        self.agents.push(serve(agent, file.clone(), leave.clone()).boxed());
        self.followed.insert(name, Subscription { file, leave, leaves_at: None });
    }

    fn remove_files(&self, name: &NamespaceName) {
        let disk = &self.worker.disk;
        let files = [Agent::state_file(name), format!("{MARK}{name}")];
        if let Err(error) = files.iter().try_for_each(|file| disk.remove(file)) {
            tracing::warn!("cannot remove namespace {name} from the state folder: {error}");
        }
    }
}

async fn serve(
    agent: Agent,
    file: Arc<ConfigFile>,
    leave: CancellationToken,
) -> (NamespaceName, bool) {
    while let Err(error) = agent.run(leave.clone()).await {
        file.note_lack(&format!("cannot read the state folder: {error}"));
        if leave.run_until_cancelled(sleep(RESTART)).await.is_none() {
            break;
        }
    }
    let forgotten = timeout(FAREWELL, agent.namespace.forget(&agent.node, None)).await;
    (agent.namespace.name, matches!(forgotten, Ok(Ok(()))))
}
