//! Keeps the VMs that the plan grants to each pool, in the room that sandboxes and services leave.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::report::Trouble;
use bucket_layout::{Digest, Resources, SandboxId};
use sandbox::RunError;
use tokio::time::Instant;

use super::{Done, Residents};
use crate::reconcile::setback::Setback;
use crate::reconcile::supply::Supply;
use crate::state::{Held, Shelf, State};

/// A worker makes one VM at a time for its pools, and waits so long before each. So the claim that
/// made the gap has the host to itself.
const REFILL_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Refill {
    due: Option<Instant>,
    setbacks: BTreeMap<Digest, Setback>,
}

/// A pool that has a VM for a sandbox which has never run.
pub(super) fn shelf_for(state: &State, held: &Held) -> Option<Digest> {
    let is_fresh = held.record.account.checkpoint.is_none() && held.record.seed.is_none();
    let mut shelves = state.shelves.iter().filter(|_| is_fresh);
    shelves.find(|(_, it)| it.has_vm_for(&held.spec().shape, &held.spec().terms)).map(|(&id, _)| id)
}

impl Residents<'_> {
    /// Also sets aside what tasks must leave: that, and what sandboxes and services have or wait for.
    pub(super) fn stock_pools(&mut self, state: &mut State, supply: &Supply) {
        let awaited = state.awaited + state.expected.room;
        let taken = state.lodged() + state.serving() + awaited;
        for claimed in state.instances().keys() {
            self.watched.remove(claimed).inspect(|stop| stop.cancel());
            self.gone.remove(claimed);
        }
        if note_grants(state) {
            // Whoever has set the pool may have a new key, and claim with the bucket away.
            self.daemon.signers.poll_now();
        }
        let config = &self.daemon.worker.config;
        let mut room = config.offer.capacity.minus(taken);
        let is_draining = state.drains_by().is_some();
        let (mut granted, mut lacking) = (Resources::default(), Vec::new());
        for (&id, shelf) in &mut state.shelves {
            let size = shelf.grant.shape.size.resources();
            let count = if is_draining { 0 } else { shelf.grant.count.min(size.slots_in(room)) };
            let (sound, mut spare): (Vec<_>, Vec<_>) =
                shelf.ready.iter().partition(|vm| !self.gone.contains_key(vm));
            shelf.ready = sound;
            spare.extend(shelf.ready.drain(shelf.ready.len().min(count as usize)..));
            state.has_resident_news |= !spare.is_empty();
            for vm in spare {
                self.release(vm);
                self.daemon.wake.reconcile.notify_one();
            }
            lacking.extend((shelf.vms() < count).then_some(id));
            let size = size.times(count.max(shelf.vms()));
            (room, granted) = (room.minus(size), granted + size);
        }
        state.set_aside = taken + granted.most(state.expected.headroom);

        let free = config.offer.capacity.minus(state.reserved() + awaited);
        let may_fill = !state.shelves.values().any(|it| it.is_filling)
            && !state.troubles(config).iter().any(Trouble::stops_starts);
        lacking.sort_by_key(|id| state.shelves[id].ready.len());
        let next = lacking.into_iter().filter(|_| may_fill).find(|id| {
            let shape = &state.shelves[id].grant.shape;
            let retry = self.refill.setbacks.get(id).and_then(Setback::waits_until);
            retry.into_iter().for_each(|at| self.set_alarm(at));
            retry.is_none()
                && supply.has_all(&shape.template)
                && shape.size.resources().fits_in(free)
        });
        self.refill.due =
            next.map(|_| self.refill.due.unwrap_or_else(|| Instant::now() + REFILL_PAUSE));
        match next.zip(self.refill.due) {
            Some((id, due)) if due <= Instant::now() => self.fill(state, id),
            Some((_, due)) => self.set_alarm(due),
            None => {}
        }
    }

    fn fill(&mut self, state: &mut State, id: Digest) {
        let Some(shelf) = state.shelves.get_mut(&id) else { return };
        (shelf.is_filling, self.refill.due) = (true, None);
        let (vms, vm, grant) =
            (self.vms, self.daemon.worker.surroundings.id(), shelf.grant.clone());
        self.under_way.push(Box::pin(async move {
            Done::Pooled(id, vm, vms.boot(vm, &grant.shape, &grant.network, true).await)
        }));
    }

    pub(super) fn shelve(
        &mut self,
        state: &mut State,
        id: Digest,
        vm: SandboxId,
        made: Result<(), RunError>,
    ) {
        let Some(shelf) = state.shelves.get_mut(&id) else { return self.release(vm) };
        let earlier = self.refill.setbacks.remove(&id);
        (shelf.is_filling, shelf.trouble) = (false, made.err().map(|error| error.to_string()));
        if let Some(cause) = shelf.trouble.clone() {
            if earlier.is_none() {
                tracing::warn!("cannot fill the pool of {}: {cause}", shelf.grant.shape.name);
            }
            self.refill
                .setbacks
                .insert(id, Setback::after(earlier, cause, &self.daemon.worker.surroundings));
            return self.release(vm);
        }
        shelf.ready.push(vm);
        self.watch(vm);
    }
}

/// With no slice, as between two logs, the grants stay as they were. Returns whether one is new.
fn note_grants(state: &mut State) -> bool {
    let Some(orders) = state.orders().cloned() else { return false };
    let is_news = orders.pools.keys().any(|id| !state.shelves.contains_key(id));
    state.shelves.retain(|id, shelf| orders.pools.contains_key(id) || shelf.vms() > 0);
    for (id, shelf) in &mut state.shelves {
        shelf.grant.count = orders.pools.get(id).map_or(0, |grant| grant.count);
    }
    for (&id, grant) in &orders.pools {
        state.shelves.entry(id).or_insert_with(|| Shelf {
            grant: grant.clone(),
            ready: Vec::new(),
            is_filling: false,
            trouble: None,
        });
    }
    is_news
}
