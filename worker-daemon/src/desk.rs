//! What users ask of a worker directly. Each call changes what is wanted, and waits for the state.

use std::sync::{Arc, Weak};

use bucket_layout::resident::{
    Account, DESTROYED, Description, MAX_PER_WORKER, Phase, Spec, State as Is,
};
use bucket_layout::{ResidentId, SandboxId};
use tokio::sync::watch;
use tokio::time::Instant;
use worker_api::{Claim, Refusal, Why};

use crate::daemon::Daemon;
use crate::state::{Held, Resident, ResidentVm, State};

/// Each takes a few writes to the state folder, during which the worker does nothing else.
const MAX_COPIES: u32 = 100;

/// Leaves a fork's name room for what tells it from its source's.
const MAX_STEM_CHARS: usize = 100;

/// A way in to a worker. Calls wait until that is running.
#[derive(Clone, Default)]
pub struct Desk(watch::Sender<Weak<Daemon>>);

/// Keeps a sandbox from being idle.
pub struct Visit {
    daemon: Arc<Daemon>,
    id: ResidentId,
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut state = self.daemon.state();
        let Some(held) = state.residents.get_mut(&self.id) else { return };
        (held.users, held.last_used) = (held.users.saturating_sub(1), Instant::now());
        if held.users == 0 {
            self.daemon.wake.reconcile.notify_one();
        }
    }
}

impl Desk {
    pub(crate) fn open(&self, daemon: &Arc<Daemon>) {
        self.0.send_replace(Arc::downgrade(daemon));
    }

    pub(crate) async fn daemon(&self) -> Arc<Daemon> {
        let mut known = self.0.subscribe();
        loop {
            if let Some(daemon) = known.borrow_and_update().upgrade() {
                return daemon;
            }
            let _ = known.changed().await;
        }
    }

    /// Every sandbox that the worker knows of.
    pub async fn list(&self) -> Vec<Description> {
        let daemon = self.daemon().await;
        let state = daemon.state();
        state.residents.values().map(|held| state.describe(held)).collect()
    }

    /// One of those.
    pub async fn show(&self, id: ResidentId) -> Result<Description, Refusal> {
        self.daemon().await.with(id, |state| Ok(state.describe(&state.residents[&id])))
    }

    /// Makes a pool's VM a sandbox, unless this worker has one of that id or that name already.
    /// It is usable once it has been [woken](Self::wake).
    pub async fn claim(&self, claim: Claim) -> Result<ResidentId, Refusal> {
        let daemon = self.daemon().await;
        let id = take_from_pool(&daemon, &mut daemon.state(), claim)?;
        daemon.note_wish();
        Ok(id)
    }

    /// Waits until it runs. The VM is that of this moment.
    pub async fn visit(
        &self,
        id: ResidentId,
        may_wake: bool,
    ) -> Result<(SandboxId, Visit), Refusal> {
        let daemon = self.daemon().await;
        let (is_ready, disappointments) = daemon.with_held(id, |held| {
            let is_ready = held.is_wanted() && held.is_running;
            held.want(held.is_wanted() || may_wake);
            held.users += 1;
            (is_ready, held.disappointments)
        })?;
        let visit = Visit { daemon: daemon.clone(), id };
        if !is_ready {
            daemon.note_wish();
        }
        let running = daemon.until(id, |state, held| match held.record.vm {
            _ if held.phase().is_final() => Some(Err(gone(state, held))),
            _ if !held.is_wanted() && held.disappointments != disappointments => {
                Some(Err(failure(held)))
            }
            _ if !held.is_wanted() => {
                Some(Err(Refusal::new(Why::Hibernated, "it has been hibernated")))
            }
            Some(vm) if held.is_running => Some(Ok(vm.id)),
            _ => None,
        });
        Ok((running.await?, visit))
    }

    /// Returns once it runs.
    pub async fn wake(&self, id: ResidentId) -> Result<Description, Refusal> {
        let _visit = self.visit(id, true).await?;
        self.show(id).await
    }

    /// Returns once that is committed.
    pub async fn hibernate(&self, id: ResidentId) -> Result<Description, Refusal> {
        let daemon = self.daemon().await;
        let disappointments = daemon.with_held(id, |held| {
            held.want(false);
            held.disappointments
        })?;
        daemon.note_wish();
        let asleep = daemon.until(id, |state, held| match held.phase() {
            phase if phase.is_final() => Some(Err(gone(state, held))),
            _ if held.disappointments != disappointments => Some(Err(failure(held))),
            _ if held.is_wanted() => {
                Some(Err(Refusal::new(Why::Failed, "somebody is using it again")))
            }
            Phase::Asleep if !held.has_room() && state.is_committed(held) => {
                Some(Ok(state.describe(held)))
            }
            _ => None,
        });
        asleep.await
    }

    /// Returns once that is on the worker's disk, so that nothing can undo it.
    pub async fn destroy(&self, id: ResidentId) -> Result<Description, Refusal> {
        let daemon = self.daemon().await;
        let destroyed = daemon.with(id, |state| {
            let held = &state.residents[&id];
            if held.phase().is_final() {
                return Err(gone(state, held));
            }
            daemon
                .end_phase(state, id, Phase::Ended(DESTROYED.to_owned()))
                .map_err(disk_failure)?;
            Ok(state.describe(&state.residents[&id]))
        });
        daemon.note_wish();
        destroyed
    }

    /// Returns once each copy runs here, or is in the bucket to run wherever there is room.
    pub async fn fork(&self, id: ResidentId, count: u32) -> Result<Vec<Description>, Refusal> {
        let (daemon, _visit) = (self.daemon().await, self.visit(id, true).await?);
        if !(1..=MAX_COPIES).contains(&count) {
            return Err(Refusal::new(
                Why::BadRequest,
                format!("a fork makes 1 to {MAX_COPIES} copies"),
            ));
        }
        demand_place(&daemon.state(), count)?;
        let (copies, disappointments) = daemon.with_held(id, |held| {
            let copies =
                Vec::from_iter((0..count).map(|_| Arc::new(copy_of(held.spec(), &daemon))));
            held.forks.push_back(copies.clone());
            (copies, held.disappointments)
        })?;
        daemon.note_wish();
        let made = daemon.until(id, |state, held| match held.phase() {
            _ if held.disappointments != disappointments => Some(Err(failure(held))),
            _ if !held.forks.contains(&copies) => Some(Ok(())),
            phase => phase.is_final().then(|| Err(gone(state, held))),
        });
        made.await?;
        let mut described = Vec::new();
        for copy in copies {
            let settled = daemon.until(copy.id, |state, held| {
                let is_starting = *held.phase() == Phase::Awake && !held.is_running;
                let is_settled =
                    (held.record.seed.is_none() && !is_starting) || held.disappointments > 0;
                is_settled.then(|| Ok(state.describe(held)))
            });
            described.push(settled.await.unwrap_or_else(|_| copy.describe(Is::Moving, None)));
        }
        Ok(described)
    }
}

impl Daemon {
    fn with<T>(
        &self,
        id: ResidentId,
        act: impl FnOnce(&mut State) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut state = self.state();
        if state.residents.contains_key(&id) { act(&mut state) } else { Err(Refusal::not_here()) }
    }

    fn with_held<T>(&self, id: ResidentId, act: impl FnOnce(&mut Held) -> T) -> Result<T, Refusal> {
        self.state().residents.get_mut(&id).map(act).ok_or_else(Refusal::not_here)
    }

    fn note_wish(&self) {
        self.state().has_resident_news = true;
        self.wake.reconcile.notify_one();
    }

    async fn until<T>(
        &self,
        id: ResidentId,
        judge: impl Fn(&State, &Held) -> Option<Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        loop {
            let news = self.wake.users.notified();
            if let Some(verdict) = self.with(id, |state| Ok(judge(state, &state.residents[&id])))? {
                return verdict;
            }
            news.await;
        }
    }
}

fn take_from_pool(daemon: &Daemon, state: &mut State, claim: Claim) -> Result<ResidentId, Refusal> {
    let (config, surroundings) = (&daemon.worker.config, &daemon.worker.surroundings);
    let id = claim.id.unwrap_or_else(|| surroundings.id());
    let is_namesake =
        |it: &&Held| Some(&it.spec().name) == claim.name.as_ref() && !it.phase().is_final();
    if let Some(held) =
        state.residents.get(&id).or_else(|| state.residents.values().find(is_namesake))
    {
        let spec = held.spec();
        return match spec.terms.tenant == claim.tenant && spec.shape.name == claim.template {
            true => Ok(spec.id),
            false => Err(Refusal::new(
                Why::Taken,
                "a sandbox of another tenant or template has that name or id",
            )),
        };
    }
    let refuse = |cause: String| Refusal::new(Why::NoRoom, cause);
    let (size, network) = (claim.size(), claim.rules()?);
    let mut shelves = state.shelves.iter().filter(|(_, it)| it.grant.count > 0);
    let found = shelves.find_map(|(&pool, it)| {
        let (shape, vm) = (&it.grant.shape, *it.ready.last()?);
        (shape.name == claim.template && shape.size == size && it.grant.network == network)
            .then(|| (pool, vm, shape.clone()))
    });
    let (pool, vm, shape) =
        found.ok_or_else(|| refuse(format!("worker {} has no such VM in a pool", config.name)))?;
    let spec = Arc::new(claim.into_spec(id, shape, surroundings.now())?);
    State::misfit(config, &spec)
        .or_else(|| state.quota_lack(&spec.terms.tenant, spec.resources()))
        .map_or(Ok(()), |it| Err(refuse(it)))?;
    demand_place(state, 1)?;

    let account = Account {
        spec,
        tenure: surroundings.id(),
        serial: 1,
        phase: Phase::Awake,
        checkpoint: None,
        is_wanted: true,
    };
    let vm = Some(ResidentVm { id: vm, is_cleared: true, last_reading: None });
    state.hold(Resident { account, vm, is_anchored: true, seed: None }).map_err(disk_failure)?;
    state.shelves.entry(pool).and_modify(|shelf| _ = shelf.ready.pop());
    Ok(id)
}

fn demand_place(state: &State, count: u32) -> Result<(), Refusal> {
    if state.drains_by().is_some() {
        Err(Refusal::new(Why::NoRoom, "its worker is draining"))
    } else if state.residents.len() + count as usize > MAX_PER_WORKER {
        Err(Refusal::new(Why::NoRoom, format!("a worker holds at most {MAX_PER_WORKER} sandboxes")))
    } else {
        Ok(())
    }
}

fn copy_of(source: &Spec, daemon: &Daemon) -> Spec {
    let surroundings = &daemon.worker.surroundings;
    let id: ResidentId = surroundings.id();
    let name = format!("{:.MAX_STEM_CHARS$}-{id:.8}", source.name)
        .parse()
        .expect("a name and some digits");
    Spec { id, name, created_at: surroundings.now(), ..source.clone() }
}

fn gone(state: &State, held: &Held) -> Refusal {
    let Description { state, reason, .. } = state.describe(held);
    match state {
        Is::Ended => Refusal::new(Why::Ended, reason.unwrap_or_default()),
        Is::Lost => Refusal::new(Why::Lost, reason.unwrap_or_default()),
        _ => Refusal::not_here(),
    }
}

fn failure(held: &Held) -> Refusal {
    Refusal::new(Why::Failed, held.trouble.clone().unwrap_or_default())
}

fn disk_failure(error: std::io::Error) -> Refusal {
    Refusal::new(Why::Failed, format!("its worker cannot write its state folder: {error}"))
}
