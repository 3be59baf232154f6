//! Instances that are over, their bills, and the back-off after a failure.

use std::time::Duration;

use bucket_layout::SandboxId;
use bucket_layout::job::Outcome;
use bucket_layout::service::Verdict;
use sandbox::RunError;
use tokio::time::Instant;
use worker_api::serving::Decline;

use super::Services;
use crate::lobby::Phase;
use crate::reconcile::supply::Supply;
use crate::state::State;

/// After the second failure in a row. The first gets a fresh instance at once.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// A deployment that has not failed for so long since its last rest begins anew.
const FORGIVEN_AFTER: Duration = Duration::from_secs(120);

/// For a server to print its line about its last request.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// One deployment's failures in a row.
pub(super) struct Streak {
    failures: u32,
    pub(super) rests_until: Instant,
    /// What its requests are told meanwhile.
    pub(super) decline: Decline,
}

impl Streak {
    pub(super) fn is_over(&self) -> bool {
        self.rests_until + FORGIVEN_AFTER <= Instant::now()
    }
}

impl Services<'_> {
    /// An instance has ended by itself.
    pub(in crate::reconcile) fn take_in(
        &mut self,
        state: &State,
        vm: SandboxId,
        error: RunError,
        supply: &mut Supply,
    ) {
        let (daemon, Some(record)) = (self.daemon, state.instances().get(&vm)) else { return };
        let (is_hosts_fault, cause) = (matches!(error, RunError::Host(_)), error.to_string());
        if is_hosts_fault {
            tracing::warn!("service {} cannot start: {cause}", record.spec.name);
            supply.take_stock(&daemon.worker);
        }
        let mut phase = None;
        daemon.lobby.with(record.service, |hosted| {
            let at = hosted.instances.iter().position(|it| it.vm == vm);
            phase = at.map(|at| hosted.instances.remove(at).phase);
            match hosted
                .trial
                .as_mut()
                .filter(|_| record.is_trial && phase == Some(Phase::Starting))
            {
                Some(trial) if is_hosts_fault => {
                    trial.verdict = Some(Verdict::Stuck(cause.clone()))
                }
                Some(trial) => trial.verdict = Some(Verdict::Failed(cause.clone())),
                None => hosted.trouble = Some(cause.clone()),
            }
        });
        let Some(phase) = phase else { return };
        daemon.printed.note(daemon, record.service, vm, &cause);

        let key = (record.service, record.deployment.spec);
        // One that never listened would only keep its requests waiting again.
        let least = if phase == Phase::Starting { 2 } else { 1 };
        let failures =
            self.streaks.get(&key).map_or(0, |it| it.failures).saturating_add(1).max(least);
        let longest = FIRST_REST.saturating_mul(1 << failures.min(16) >> 2).min(LONGEST_REST);
        let rests_until = Instant::now() + daemon.worker.surroundings.jitter(longest);
        let decline = if is_hosts_fault { Decline::Unable } else { Decline::Broken };
        self.streaks.insert(key, Streak { failures, rests_until, decline });
        let outcome = if let RunError::Template(_) | RunError::Warm(_) = error {
            Outcome::Failed
        } else {
            Outcome::WorkerLost
        };
        self.unbilled.insert(vm, (self.lodging.vms.run_time(vm), outcome));
    }

    pub(super) fn end_stuck(&mut self, state: &State, supply: &mut Supply) {
        let stuck =
            Vec::from_iter(self.daemon.lobby.lock().by_id.values().filter_map(|it| it.stuck()));
        for vm in stuck {
            self.take_in(
                state,
                vm,
                RunError::Template("its server has stopped answering".to_owned()),
                supply,
            );
        }
    }

    /// Bills and releases them, with those that have retired.
    pub(super) fn end_what_is_over(&mut self, state: &mut State) {
        let (daemon, vms, now) = (self.daemon, &*self.lodging.vms, Instant::now());
        let mut retired = Vec::new();
        for hosted in daemon.lobby.lock().by_id.values_mut() {
            hosted.instances.retain(|instance| {
                let Phase::Retiring(latest) = instance.phase else { return true };
                let end = if instance.busy == 0 {
                    latest.min(instance.last_used + LAST_WORDS)
                } else {
                    latest
                };
                if end <= now {
                    retired.push(instance.vm)
                } else {
                    self.set_alarm(end)
                }
                end > now
            });
        }
        self.unbilled
            .extend(retired.into_iter().map(|vm| (vm, (vms.run_time(vm), Outcome::Succeeded))));

        while let Some((&vm, &ending)) = self.unbilled.first_key_value() {
            self.call_offs.remove(&vm).inspect(|it| it.cancel());
            let is_trial = state.instances().get(&vm).is_some_and(|it| it.is_trial);
            // A disk that fails is among the troubles, and this is tried again from there.
            if state.end_instance(vm, ending, now + daemon.worker.bucket.pace().coalesce).is_err() {
                return;
            }
            self.unbilled.remove(&vm);
            daemon.wake.upload.notify_one();
            if is_trial { &daemon.wake.heartbeat_now } else { &daemon.wake.heartbeat_soon }
                .notify_one();
            self.under_way.push(Box::pin(async move {
                // If this fails, the next start of the daemon finds the VM an orphan.
                if let Err(error) = vms.release(vm).await {
                    tracing::warn!("cannot remove VM {vm}: {error}");
                }
                None
            }));
        }
    }
}
