//! What the plan, the clock and idleness want of long-lived sandboxes.

use std::io;
use std::time::Duration;

use bucket_layout::ResidentId;
use bucket_layout::resident::{Account, DESTROYED, EXPIRED, Order, Phase};
use tokio::time::Instant;

use super::Residents;
use crate::daemon::Daemon;
use crate::state::{Resident, State};

/// A time to live goes by the wall clock, which may jump meanwhile.
const LONGEST_ALARM: Duration = Duration::from_secs(60);

pub(super) fn obey(daemon: &Daemon, state: &mut State) -> io::Result<()> {
    let Some(orders) = state.orders().cloned() else { return Ok(()) };
    for (&id, order) in &orders.residents {
        let (offer, phase) = match order {
            Order::Take(offer) => (offer, Phase::Asleep),
            Order::Destroy(offer) => (offer, Phase::Ended(DESTROYED.to_owned())),
            Order::Evict(tenure) => {
                if state.residents.get(&id).is_some_and(|it| it.record.account.tenure == *tenure) {
                    evict(daemon, state, id)?;
                }
                continue;
            }
            Order::Leave(_) => continue,
        };
        match state.residents.get(&id) {
            _ if offer.spec.id != id => {}
            Some(held) if held.record.account.tenure == offer.tenure => {
                if phase.is_final() && !held.phase().is_final() {
                    daemon.end_phase(state, id, phase)?;
                }
            }
            Some(held) if held.is_lively() || held.work.is_some() => evict(daemon, state, id)?,
            held => {
                // A user's destroy counts, under whichever tenure it came.
                let ended = held.map(|it| it.phase()).filter(|it| matches!(it, Phase::Ended(_)));
                let account = Account {
                    serial: offer.serial + 1,
                    phase: ended.cloned().unwrap_or(phase),
                    ..offer.clone()
                };
                state.hold(Resident { account, vm: None, is_anchored: false, seed: None })?;
            }
        }
    }
    Ok(())
}

fn evict(daemon: &Daemon, state: &mut State, id: ResidentId) -> io::Result<()> {
    if state.residents[&id].phase().is_final() {
        return Ok(());
    }
    daemon.wake.reconcile.notify_one();
    daemon.end_phase(state, id, Phase::Lost("it has ended, or gone on elsewhere".to_owned()))
}

impl Residents<'_> {
    pub(super) fn heed_the_clock(&mut self, state: &mut State, id: ResidentId) -> io::Result<()> {
        let Some(held) = state.residents.get_mut(&id).filter(|it| !it.phase().is_final()) else {
            return Ok(());
        };
        let (spec, now) = (held.spec().clone(), self.daemon.worker.surroundings.now());
        if spec.has_expired(now) {
            return self.daemon.end_phase(state, id, Phase::Ended(EXPIRED.to_owned()));
        }
        if let Some(left) = spec.expires_at.map(|at| at.duration_since(now).unsigned_abs()) {
            self.set_alarm(Instant::now() + left.min(LONGEST_ALARM));
        }
        let idle =
            spec.idle.filter(|_| held.is_running && held.users == 0 && held.forks.is_empty());
        if let Some(due) = idle.and_then(|idle| held.last_used.checked_add(idle)) {
            let has_failed =
                self.effort(id).save_setback.as_ref().is_some_and(|it| it.waits_until().is_some());
            if due <= Instant::now() && !has_failed {
                held.want(false);
            }
            self.set_alarm(due);
        }
        Ok(())
    }
}
