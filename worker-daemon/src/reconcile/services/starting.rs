//! What stands between a need and an instance.

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::part::Part;
use bucket_layout::report::Trouble;
use bucket_layout::service::{DeploymentRef, Spec, Verdict};
use bucket_layout::{Digest, Record, ServiceId};
use tokio::time::Instant;
use worker_api::serving::Decline;

use super::Services;
use crate::Origin;
use crate::lobby::{Need, Obstacle};
use crate::reconcile::namespaces::Namespaces;
use crate::reconcile::supply::Supply;
use crate::state::{InstanceRecord, State};

/// Each is a server's whole start and a snapshot, and keeps a core busy.
const MAX_TRIALS_AT_ONCE: usize = 2;

/// Why an instance does not start now.
pub(super) enum Hindrance {
    /// Nothing is wrong.
    Coming,
    /// Its deployment has failed lately.
    Resting(Decline),
    /// Another worker might do better. Requests wait so long for this one.
    Here(String, Duration),
}

impl Services<'_> {
    pub(super) fn meet(
        &mut self,
        state: &mut State,
        (supply, namespaces): (&mut Supply, &Namespaces),
        need: Need,
        service: ServiceId,
        deployment: DeploymentRef,
    ) {
        let started = self.try_to_start(state, (supply, namespaces), need, service, deployment);
        let (daemon, now) = (self.daemon, Instant::now());
        daemon.lobby.with(service, |hosted| {
            let (obstacle, cause) = match started {
                Ok(()) | Err(Hindrance::Coming) => (None, None),
                Err(Hindrance::Resting(decline)) => (Some(Obstacle { decline, from: now }), None),
                Err(Hindrance::Here(cause, patience)) => {
                    let from = hosted.obstacle.map_or(now + patience, |it| it.from);
                    (Some(Obstacle { decline: Decline::Unable, from }), Some(cause))
                }
            };
            let before = hosted.presence();
            if need != Need::Trial {
                (hosted.obstacle, hosted.trouble) = (obstacle, cause.or(hosted.trouble.take()));
            } else if let Some((trial, cause)) = hosted.trial.as_mut().zip(cause) {
                trial.verdict = Some(Verdict::Stuck(cause));
            }
            if hosted.presence() != before {
                daemon.wake.heartbeat_soon.notify_one();
            }
        });
    }

    fn try_to_start(
        &mut self,
        state: &mut State,
        (supply, namespaces): (&mut Supply, &Namespaces),
        need: Need,
        service: ServiceId,
        deployment: DeploymentRef,
    ) -> Result<(), Hindrance> {
        let (daemon, is_trial) = (self.daemon, need == Need::Trial);
        let config = &daemon.worker.config;
        let here = |cause: String| {
            Hindrance::Here(format!("worker {} {cause}", config.name), Duration::ZERO)
        };
        let streak = self.streaks.get(&(service, deployment.spec));
        if let Some((until, decline)) =
            streak.map(|it| (it.rests_until, it.decline)).filter(|it| it.0 > Instant::now())
        {
            self.set_alarm(until);
            return Err(Hindrance::Resting(decline));
        } else if self.grant.is_none() {
            return Err(here("has no plan that grants it services".to_owned()));
        } else if let Some(trouble) = state.troubles(config).into_iter().find(Trouble::stops_starts)
        {
            return Err(here(trouble.to_string()));
        }

        let spec = self.spec(deployment.spec, supply).transpose().map_err(here)?;
        let parts = Vec::from_iter(
            spec.iter().flat_map(|it| it.parts()).chain([&deployment.spec]).copied(),
        );
        state.expected.parts.push(parts.clone());
        if let Some(spec) = spec.as_ref().filter(|it| !it.terms.config.is_empty()) {
            state.expected.specs.push(spec.clone());
        }
        let unconfigured = spec.as_ref().and_then(|it| namespaces.lack(&it.terms));
        if let Some(lack) = supply.lack(parts.iter()).map(str::to_owned).or(unconfigured) {
            return Err(here(format!("cannot fetch {lack}")));
        }
        let spec = spec.ok_or(Hindrance::Coming)?;
        if let Some(misfit) = config.offer.misfit(&spec.needs(), spec.shape.size.resources()) {
            return Err(here(misfit.to_string()));
        }
        let trials = state.instances().values().filter(|it| it.is_trial).count();
        if !parts.iter().all(|part| supply.has(part.blob))
            || !namespaces.are_ready_for(&spec.terms)
            || (is_trial && trials >= MAX_TRIALS_AT_ONCE)
        {
            return Err(Hindrance::Coming);
        }

        let shelf = self.shelf_for(state, &spec);
        self.make_room(state, need, service, &spec, shelf.is_some())?;
        let pooled = shelf.and_then(|shelf| state.shelves[&shelf].ready.last().copied());
        let vm = pooled.unwrap_or_else(|| daemon.worker.surroundings.id());
        let record = InstanceRecord { service, deployment, spec, is_trial };
        state
            .begin_instance(vm, record.clone())
            .map_err(|it| here(Trouble::Disk(it.to_string()).to_string()))?;
        shelf.map(|shelf| state.shelves.entry(shelf).and_modify(|it| _ = it.ready.pop()));
        supply.touch(parts.iter());
        let origin = pooled.map_or(Origin::New, |_| Origin::Pooled);
        daemon.lobby.with(service, |hosted| {
            self.run(hosted, vm, &record, (origin, Duration::ZERO), namespaces)
        });
        daemon.wake.heartbeat_soon.notify_one();
        Ok(())
    }

    /// None until it has been fetched.
    fn spec(&mut self, part: Part, supply: &mut Supply) -> Option<Result<Arc<Spec>, String>> {
        if let Some(spec) = self.specs.get(&part) {
            return Some(Ok(spec.clone()));
        } else if !supply.has(part.blob) {
            return None;
        }
        let Ok(bytes) = self.lodging.services.read(part.blob) else {
            supply.take_stock(&self.daemon.worker);
            return None;
        };
        let spec = Spec::decode(&bytes).map_err(|flaw| format!("has a spec that {flaw}"));
        Some(spec.map(|spec| self.specs.entry(part).or_insert(spec.into()).clone()))
    }

    /// A snapshot is quicker than a pool's VM, in which the server has yet to start.
    fn shelf_for(&self, state: &State, spec: &Spec) -> Option<Digest> {
        let (&shelf, _) =
            state.shelves.iter().find(|(_, it)| it.has_vm_for(&spec.shape, &spec.terms))?;
        (!self.lodging.services.has_snapshot(spec)).then_some(shelf)
    }
}
