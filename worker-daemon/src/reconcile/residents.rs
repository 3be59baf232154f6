//! Takes each long-lived sandbox one step toward what is wanted of it.
//!
//! | Module | Job |
//! |---|---|
//! | `step` | The table: from a record to its next step |
//! | `orders` | What the plan, the clock and idleness want |
//! | `work` | The steps that take time, and what comes of them |
//! | `pools` | The VMs that are nobody's yet |

mod orders;
mod pools;
mod step;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use bucket_layout::report::Trouble;
use bucket_layout::resident::{Account, Phase, Spec};
use bucket_layout::{Digest, ResidentId, Resources, SandboxId};
use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use sandbox::RunError;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::step::{Facts, Step, step};
use super::namespaces::Namespaces;
use super::setback::Setback;
use super::supply::Supply;
use crate::ResidentVms;
use crate::daemon::Daemon;
use crate::state::{Held, State, Work};

/// A sandbox that has waited so long to start is worth moving to where it would not.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// Each keeps a core busy, and has its sandbox paused.
const MAX_CHECKPOINTS_AT_ONCE: usize = 4;

/// Something that was under way, and is over.
pub(super) enum Done {
    /// None if it was called off.
    Work(ResidentId, Option<work::Outcome>),
    Pooled(Digest, SandboxId, Result<(), RunError>),
    Gone(SandboxId, String),
    Nothing,
}

pub(super) struct Residents<'a> {
    daemon: &'a Daemon,
    vms: &'a dyn ResidentVms,
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    efforts: BTreeMap<ResidentId, Effort>,
    /// Every VM that is not released, with what ends the wait for its end.
    watched: BTreeMap<SandboxId, CancellationToken>,
    /// Those that are over, until their sandboxes' records say so.
    gone: BTreeMap<SandboxId, String>,
    refill: pools::Refill,
    alarm: Option<Instant>,
}

#[derive(Default)]
struct Effort {
    call_off: CancellationToken,
    /// The VM that is being made.
    coming: Option<SandboxId>,
    /// Of starting or running.
    setback: Option<Setback>,
    /// Of writing a checkpoint.
    save_setback: Option<Setback>,
    waiting_since: Option<Instant>,
}

/// Why a sandbox does not start now.
enum Obstacle {
    /// Nothing is wrong.
    Coming,
    /// It is next, and tasks leave it the room.
    Room,
    /// It would wait anywhere.
    Anywhere(String),
    /// Another worker might do better.
    Here(String),
}

impl<'a> Residents<'a> {
    /// Takes over the VMs that the records know of, and removes any other.
    pub(super) fn adopting(daemon: &'a Daemon) -> io::Result<Option<Self>> {
        let Some(lodging) = &daemon.worker.lodging else { return Ok(None) };
        let (under_way, efforts, watched, gone, refill, alarm) = Default::default();
        let mut this =
            Self { daemon, vms: &*lodging.vms, under_way, efforts, watched, gone, refill, alarm };
        let known = owned_vms(&daemon.state());
        let instances = BTreeSet::from_iter(daemon.state().instances().keys().copied());
        this.vms
            .list()?
            .into_iter()
            .filter(|vm| !known.contains(vm) && !instances.contains(vm))
            .for_each(|vm| this.release(vm));
        known.into_iter().for_each(|vm| this.watch(vm));
        Ok(Some(this))
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Done> {
        self.under_way.next().await
    }

    pub(super) fn take_in(&mut self, state: &mut State, done: Done, supply: &mut Supply) {
        let has_host_failed = matches!(
            done,
            Done::Pooled(.., Err(RunError::Host(_)))
                | Done::Work(_, Some(work::Outcome::Started(Err(RunError::Host(_)))))
        );
        if has_host_failed {
            supply.take_stock(&self.daemon.worker);
        }
        match done {
            Done::Work(id, outcome) => self.conclude(state, id, outcome),
            Done::Pooled(pool, vm, made) => self.shelve(state, pool, vm, made),
            Done::Gone(vm, cause) => drop(self.gone.insert(vm, cause)),
            Done::Nothing => return,
        }
        state.has_resident_news = true;
    }

    /// Does all that can be done now, and returns when to look again even if nothing happens.
    pub(super) fn reconcile(
        &mut self,
        state: &mut State,
        supply: &mut Supply,
        namespaces: &Namespaces,
    ) -> Option<Instant> {
        self.alarm = None;
        // A disk that fails is among the troubles, and all this is tried again from there.
        let _ = orders::obey(self.daemon, state);
        let mut ids = Vec::from_iter(state.residents.iter().map(|(&id, it)| (it.last_used, id)));
        ids.sort();
        let mut awaited = Resources::default();
        for (_, id) in ids {
            let _ = self.advance(state, id, (supply, namespaces), &mut awaited);
            if state.tell(id).unwrap_or(false) {
                self.daemon.wake.upload.notify_one();
            }
        }
        self.efforts
            .retain(|id, effort| state.residents.contains_key(id) || effort.coming.is_some());
        if std::mem::replace(&mut state.awaited, awaited) != awaited {
            self.daemon.wake.reconcile.notify_one();
        }
        self.stock_pools(state, supply);

        if std::mem::take(&mut state.has_resident_news) {
            self.daemon.wake.users.notify_waiters();
            self.daemon.wake.heartbeat_now.notify_one();
        }
        self.alarm
    }

    pub(super) async fn release_spare_vms(mut self) {
        self.under_way.clear();
        let owned = {
            let mut state = self.daemon.state();
            state.shelves.values_mut().for_each(|shelf| shelf.ready.clear());
            &owned_vms(&state) | &state.instances().keys().copied().collect()
        };
        let spare =
            self.vms.list().unwrap_or_default().into_iter().filter(|vm| !owned.contains(vm));
        join_all(spare.map(|vm| self.vms.release(vm))).await;
    }

    /// `awaited` is the room that earlier sandboxes wait for.
    fn advance(
        &mut self,
        state: &mut State,
        id: ResidentId,
        (supply, namespaces): (&mut Supply, &Namespaces),
        awaited: &mut Resources,
    ) -> io::Result<()> {
        self.heed_the_clock(state, id)?;
        while let Some(held) = state.residents.get(&id) {
            let (spec, facts) = (held.spec().clone(), self.facts(state, held));
            match step(held, &facts) {
                Step::Wait => break,
                Step::CallOff => {
                    self.effort(id).call_off.cancel();
                    if !state.residents[&id].phase().is_final() {
                        break;
                    }
                    return self.close_run(state, id);
                }
                Step::Enter(phase) => self.daemon.end_phase(state, id, phase)?,
                Step::CloseRun => self.close_run(state, id)?,
                Step::Forget => state.forget(id)?,
                Step::Clear => {
                    state.amend(id, |it| it.vm.iter_mut().for_each(|vm| vm.is_cleared = true))?
                }
                Step::Start => match self.obstacle(state, held, (supply, namespaces), *awaited) {
                    None => {
                        supply.touch(spec.shape.template.parts());
                        self.start(state, id)?;
                    }
                    Some(obstacle) => {
                        self.wait(state, &spec, obstacle, awaited);
                        break;
                    }
                },
                Step::Run if !namespaces.are_ready_for(&spec.terms) => {
                    note_trouble(state, id, namespaces.lack(&spec.terms));
                    break;
                }
                Step::Run => self.run(state, id, namespaces.files_of(&spec.terms)),
                Step::Hibernate => self.hibernate(state, id),
                Step::Fork => self.fork(state, id),
                Step::UploadSeed => self.upload_seed(state, id),
            }
        }
        Ok(())
    }

    fn facts(&mut self, state: &State, held: &Held) -> Facts {
        let effort = self.effort(held.spec().id);
        let [retry, save_retry] =
            [&effort.setback, &effort.save_setback].map(|it| it.as_ref()?.waits_until());
        [retry, save_retry].into_iter().flatten().for_each(|at| self.set_alarm(at));
        let saving = || {
            state.residents.values().filter(|it| {
                matches!(it.work, Some(Work::Hibernate | Work::Fork | Work::UploadSeed))
            })
        };
        let is_leaving = state.is_leaving(held);
        let would_save = held.is_lively()
            && (is_leaving
                || !held.is_wanted()
                || !held.forks.is_empty()
                || held.record.seed.is_some());
        Facts {
            gone: held.record.vm.and_then(|vm| self.gone.get(&vm.id).cloned()),
            is_committed: state.is_committed(held),
            is_heard: state.is_heard(held),
            is_leaving,
            is_resting: retry.is_some(),
            may_save: would_save && saving().count() < MAX_CHECKPOINTS_AT_ONCE,
            has_failed_to_save: save_retry.is_some(),
        }
    }

    fn obstacle(
        &self,
        state: &State,
        held: &Held,
        (supply, namespaces): (&Supply, &Namespaces),
        awaited: Resources,
    ) -> Option<Obstacle> {
        let (config, spec) = (&self.daemon.worker.config, held.spec());
        let checkpoint = held.record.seed.as_ref().or(held.record.account.checkpoint.as_ref());
        let unfit = checkpoint.and_then(|it| self.vms.platform().misfit(it));
        let unfit = unfit.or_else(|| {
            state.troubles(config).iter().find(|it| it.stops_starts()).map(Trouble::to_string)
        });
        let unfit = unfit
            .map(|it| format!("worker {} {it}", config.name))
            .or_else(|| State::misfit(config, spec));
        let lack = supply
            .lack(spec.shape.template.parts())
            .map(str::to_owned)
            .or_else(|| namespaces.lack(&spec.terms));
        if let Some(cause) =
            unfit.or(lack.map(|it| format!("worker {} cannot fetch {it}", config.name)))
        {
            return Some(Obstacle::Here(cause));
        }
        if !held.has_room() {
            let room = config.offer.capacity.minus(awaited);
            if let Some(cause) = state.quota_lack(&spec.terms.tenant, spec.resources()) {
                return Some(Obstacle::Anywhere(cause));
            } else if !spec.resources().fits_in(room.minus(state.lodged())) {
                return Some(Obstacle::Here(format!("worker {} has no room", config.name)));
            } else if !spec.resources().fits_in(room.minus(state.reserved()))
                && pools::shelf_for(state, held).is_none()
            {
                return Some(Obstacle::Room);
            }
        }
        (!supply.has_all(&spec.shape.template) || !namespaces.are_ready_for(&spec.terms))
            .then_some(Obstacle::Coming)
    }

    fn wait(
        &mut self,
        state: &mut State,
        spec: &Spec,
        obstacle: Obstacle,
        awaited: &mut Resources,
    ) {
        let (trouble, could_move, keeps_room) = match obstacle {
            Obstacle::Coming => (None, false, true),
            Obstacle::Room => {
                (Some("it waits for a task or an instance to end".to_owned()), true, true)
            }
            Obstacle::Anywhere(cause) => (Some(cause), false, false),
            Obstacle::Here(cause) => (Some(cause), true, false),
        };
        if keeps_room && !state.residents[&spec.id].has_room() {
            *awaited = *awaited + spec.resources();
        }
        let since = &mut self.effort(spec.id).waiting_since;
        *since = could_move.then(|| since.unwrap_or_else(Instant::now));
        let stuck_at = since.map(|since| since + STUCK_AFTER);
        stuck_at.into_iter().for_each(|at| self.set_alarm(at));
        let is_stuck = stuck_at.is_some_and(|at| at <= Instant::now());
        if let Some(held) = state.residents.get_mut(&spec.id).filter(|it| it.is_stuck != is_stuck) {
            (held.is_stuck, state.has_resident_news) = (is_stuck, true);
            // That is another row of the table.
            self.daemon.wake.reconcile.notify_one();
        }
        note_trouble(state, spec.id, trouble);
    }

    fn close_run(&mut self, state: &mut State, id: ResidentId) -> io::Result<()> {
        let vm = state.residents[&id].record.vm;
        state.close_run(id)?;
        vm.into_iter().for_each(|vm| self.release(vm.id));
        self.daemon.wake.upload.notify_one();
        Ok(())
    }

    fn watch(&mut self, vm: SandboxId) {
        let (vms, stop) = (self.vms, self.watched.entry(vm).or_default().clone());
        self.under_way.push(Box::pin(async move {
            stop.run_until_cancelled(vms.ended(vm))
                .await
                .map_or(Done::Nothing, |cause| Done::Gone(vm, cause))
        }));
    }

    /// If this fails, the next start of the daemon finds the VM an orphan.
    fn release(&mut self, vm: SandboxId) {
        self.watched.remove(&vm).inspect(|stop| stop.cancel());
        self.gone.remove(&vm);
        let release = self.vms.release(vm);
        self.under_way.push(Box::pin(async move {
            if let Err(error) = release.await {
                tracing::warn!("cannot remove VM {vm}: {error}");
            }
            Done::Nothing
        }));
    }

    fn effort(&mut self, id: ResidentId) -> &mut Effort {
        self.efforts.entry(id).or_default()
    }

    fn set_alarm(&mut self, at: Instant) {
        if at > Instant::now() {
            self.alarm = Some(self.alarm.map_or(at, |earlier| earlier.min(at)));
        }
    }
}

impl Daemon {
    /// Puts a sandbox in a phase other than `Awake`. Its bill stops here.
    pub(crate) fn end_phase(
        &self,
        state: &mut State,
        id: ResidentId,
        phase: Phase,
    ) -> io::Result<()> {
        self.end_phase_with(state, id, |account| account.phase = phase)
    }

    fn end_phase_with(
        &self,
        state: &mut State,
        id: ResidentId,
        change: impl FnOnce(&mut Account),
    ) -> io::Result<()> {
        state.amend(id, |record| {
            change(&mut record.account);
            record.seed.take_if(|_| record.account.phase.is_final());
            if let Some((vm, lodging)) = record.vm.as_mut().zip(self.worker.lodging.as_ref()) {
                vm.last_reading = vm.last_reading.or_else(|| lodging.vms.run_time(vm.id));
            }
        })
    }
}

fn owned_vms(state: &State) -> BTreeSet<SandboxId> {
    state.residents.values().filter_map(|held| Some(held.record.vm?.id)).collect()
}

fn note_trouble(state: &mut State, id: ResidentId, trouble: Option<String>) {
    if let Some(held) = state.residents.get_mut(&id).filter(|held| held.trouble != trouble) {
        (held.trouble, state.has_resident_news) = (trouble, true);
    }
}
