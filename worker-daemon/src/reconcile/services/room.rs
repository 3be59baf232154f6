//! Which instance makes way for another.
//!
//! One with no request loses nothing but its warmth, so the longest unused goes first. A busy one goes
//! only for a service that has none, and only if its own service or tenant has more than enough.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::service::Spec;
use bucket_layout::{Resources, ServiceId, TenantName};
use tokio::time::Instant;

use super::starting::Hindrance;
use super::{SHORT_GRACE, Services};
use crate::lobby::{Hosted, Instance, Need, Phase};
use crate::state::State;

/// For a request to a service at zero, when nothing is about to leave room.
const ROOM_PATIENCE: Duration = Duration::from_secs(2);

/// An instance with a shorter pause than this is between two requests.
const PAUSE: Duration = Duration::from_millis(50);

/// Only one with a longer pause than this makes way for a service that is being served already.
const LONG_PAUSE: Duration = Duration::from_secs(5);

/// No request says when it has been the last.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// Who asks for room.
struct Claimant<'a> {
    need: Need,
    service: Option<ServiceId>,
    /// Whose it is; and whether it is that tenant's quota that is full, and not the worker.
    tenant: Option<(&'a TenantName, bool)>,
}

impl Services<'_> {
    /// Succeeds if the instance may start now. A pool's VM has its room already.
    pub(super) fn make_room(
        &mut self,
        state: &mut State,
        need: Need,
        service: ServiceId,
        spec: &Spec,
        is_pooled: bool,
    ) -> Result<(), Hindrance> {
        let (daemon, tenant, size) = (self.daemon, &spec.terms.tenant, spec.shape.size.resources());
        let config = &daemon.worker.config;
        let cause = loop {
            let quota_lack = state.quota_lack(tenant, size);
            // The headroom is for first instances, and whoever has waited longer comes first.
            let spare =
                if need == Need::More { state.expected.headroom } else { Resources::default() };
            let spare = if state.running().is_empty() { Resources::default() } else { spare };
            let wanted = size + state.expected.room + spare;
            if quota_lack.is_none() && (is_pooled || wanted.fits_in(self.free(state))) {
                return Ok(());
            }
            let leaving = self.leaving();
            if quota_lack.is_none() && wanted.fits_in(self.free(state) + state.pooled() + leaving) {
                state.expected.room = state.expected.room + size;
                return Err(Hindrance::Coming);
            }
            if need == Need::First && self.give_up_unless_awaited(service) {
                return Err(Hindrance::Coming);
            }
            let claimant = Claimant {
                need,
                service: Some(service),
                tenant: Some((tenant, quota_lack.is_some())),
            };
            if (quota_lack.is_some() && leaving != Resources::default()) || !self.evict(&claimant) {
                break quota_lack.unwrap_or_else(|| format!("worker {} has no room", config.name));
            }
            self.end_what_is_over(state);
        };
        self.set_alarm(
            Instant::now() + if need == Need::First { LOOK_AGAIN } else { 10 * LOOK_AGAIN },
        );
        match need {
            Need::First => state.expected.room = state.expected.room + size,
            Need::Successor => daemon.lobby.with(service, Hosted::make_way_for_successor),
            Need::Trial | Need::More => {}
        }
        let services = &daemon.lobby.lock().by_id;
        let is_stirring = services.values().flat_map(|it| &it.instances).any(|it| !it.is_serving());
        Err(if is_stirring && need != Need::More {
            Hindrance::Coming
        } else {
            Hindrance::Here(cause, ROOM_PATIENCE)
        })
    }

    /// Long-lived sandboxes come first.
    pub(super) fn yield_to_sandboxes(&mut self, state: &mut State) {
        let capacity = self.daemon.worker.config.offer.capacity;
        let lacks = |this: &Self, state: &State| {
            !state
                .awaited
                .fits_in(capacity.minus(state.reserved()) + state.pooled() + this.leaving())
        };
        while !state.instances().is_empty() && lacks(self, state) {
            if !self.evict(&Claimant { need: Need::First, service: None, tenant: None }) {
                return self.set_alarm(Instant::now() + 10 * LOOK_AGAIN);
            }
            self.end_what_is_over(state);
        }
    }

    /// A service that no request waits for takes nobody's room.
    fn give_up_unless_awaited(&self, service: ServiceId) -> bool {
        let mut services = self.daemon.lobby.lock();
        let unawaited = services.by_id.get_mut(&service).filter(|it| it.waits_since().is_none());
        unawaited.map(|hosted| hosted.desired = 0).is_some()
    }

    /// What the worker has free, as far as the grant goes.
    fn free(&self, state: &State) -> Resources {
        let free = self.daemon.worker.config.offer.capacity.minus(state.reserved() + state.awaited);
        let granted = self.grant.as_ref().map(|it| it.room).unwrap_or_default();
        free.least(granted.minus(state.serving()))
    }

    /// What the instances have that are about to end.
    fn leaving(&self) -> Resources {
        let (services, soon) = (self.daemon.lobby.lock(), Instant::now() + SHORT_GRACE);
        let is_leaving = |it: &&Instance| matches!(it.phase, Phase::Retiring(end) if end <= soon || it.busy == 0);
        let leaving = services.by_id.values().flat_map(|it| &it.instances).filter(is_leaving);
        leaving.map(|it| it.spec.shape.size.resources()).sum()
    }

    /// Retires one instance, if any is to make way.
    fn evict(&self, claimant: &Claimant) -> bool {
        let services = &mut self.daemon.lobby.lock().by_id;
        let Some((id, at)) = choose(services, claimant) else { return false };
        let Some(hosted) = services.get_mut(&id) else { return false };
        let was_serving = hosted.instances[at].is_serving();
        hosted.instances[at].retire(SHORT_GRACE);
        hosted.desired = hosted.desired.saturating_sub(was_serving.into());
        true
    }
}

fn choose(
    services: &BTreeMap<ServiceId, Hosted>,
    claimant: &Claimant,
) -> Option<(ServiceId, usize)> {
    let now = Instant::now();
    let instances = services
        .iter()
        .filter(|(id, _)| Some(**id) != claimant.service || claimant.need == Need::Trial);
    let instances = instances.flat_map(|(&id, hosted)| {
        hosted.instances.iter().enumerate().map(move |(at, it)| (id, hosted, at, it))
    });
    let is_eligible = |it: &Instance| {
        claimant.tenant.is_none_or(|(own, is_quota)| !is_quota || it.spec.terms.tenant == *own)
    };
    let candidates =
        Vec::from_iter(instances.filter(|(.., it)| it.is_serving() && is_eligible(it)));

    let pause = if matches!(claimant.need, Need::First | Need::Trial) { PAUSE } else { LONG_PAUSE };
    let unused = candidates.iter().filter(|(_, hosted, _, it)| {
        it.busy == 0 && it.last_used + pause <= now && hosted.waits_since().is_none()
    });
    if let Some(&(id, _, at, _)) = unused.min_by_key(|(.., it)| it.last_used) {
        return Some((id, at));
    } else if claimant.need > Need::Trial {
        return None;
    }
    let of_tenant = |tenant: &TenantName| {
        candidates.iter().filter(|(.., it)| it.spec.terms.tenant == *tenant).count()
    };
    let own = claimant.tenant.map_or(usize::MAX, |(tenant, _)| of_tenant(tenant) + 1);
    let plenty = candidates.iter().filter_map(|&(id, hosted, at, it)| {
        let (of_service, of_tenant) = (hosted.desired, of_tenant(&it.spec.terms.tenant));
        (of_service > 1 || (claimant.need == Need::First && of_tenant > own)).then_some((
            (of_service, of_tenant),
            id,
            at,
        ))
    });
    plenty.max().map(|(_, id, at)| (id, at))
}
