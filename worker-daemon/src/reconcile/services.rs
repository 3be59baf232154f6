//! Starts and ends the instances of services, as their requests and the plan call for.
//!
//! | Module | Job |
//! |---|---|
//! | `ending` | Instances that are over, their bills, and the back-off after a failure |
//! | `starting` | What stands between a need and an instance |
//! | `room` | Which instance makes way for another |

mod ending;
mod room;
mod starting;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::Outcome;
use bucket_layout::part::Part;
use bucket_layout::service::{DeploymentRef, Grant, Order, Spec, Verdict};
use bucket_layout::{SandboxId, ServiceId};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use sandbox::RunError;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::ending::Streak;
use super::namespaces::Namespaces;
use super::supply::Supply;
use crate::daemon::Daemon;
use crate::lobby::{Hosted, Instance, Need, Phase, Trial};
use crate::printed::Printer;
use crate::state::{Expected, InstanceRecord, State};
use crate::{Lodging, Origin, RunTime, Sign};

/// A service that nobody has asked for in so long is left out of the status, with its counts.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

/// For the requests of an instance whose service is removed, or whose room is needed.
const SHORT_GRACE: Duration = Duration::from_secs(10);

/// An instance has ended by itself; or else something is over that needs no more.
pub(super) type Done = Option<(SandboxId, RunError)>;

pub(super) struct Services<'a> {
    daemon: &'a Daemon,
    lodging: &'a Lodging,
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    call_offs: BTreeMap<SandboxId, CancellationToken>,
    /// Instances that are over, and stay until the disk takes their bills.
    unbilled: BTreeMap<SandboxId, (Option<RunTime>, Outcome)>,
    /// With no slice, as between two logs, it stays as it was.
    grant: Option<Grant>,
    /// Those of the deployments that are about to start.
    specs: BTreeMap<Part, Arc<Spec>>,
    streaks: BTreeMap<(ServiceId, Part), Streak>,
    alarm: Option<Instant>,
}

impl<'a> Services<'a> {
    /// Takes over the instances that the records know of.
    pub(super) fn adopting(
        daemon: &'a Daemon,
        state: &State,
        namespaces: &Namespaces,
    ) -> Option<Self> {
        let lodging = daemon.worker.lodging.as_ref()?;
        let (under_way, call_offs, unbilled, grant, specs, streaks, alarm) = Default::default();
        let mut this =
            Self { daemon, lodging, under_way, call_offs, unbilled, grant, specs, streaks, alarm };
        for (&vm, record) in state.instances() {
            let reading = lodging.vms.run_time(vm);
            // Nobody knows how many requests it has had.
            if record.is_trial || record.spec.limits.max_requests.is_some() || reading.is_none() {
                let outcome = reading.map_or(Outcome::WorkerLost, |_| Outcome::Succeeded);
                this.unbilled.insert(vm, (reading, outcome));
                continue;
            }
            let mut services = daemon.lobby.lock();
            let hosted = services.by_id.entry(record.service).or_insert_with(Hosted::new);
            hosted.follow(record.deployment);
            hosted.desired = (hosted.desired + 1).min(record.spec.limits.max_instances);
            let age = reading.map(|it| it.elapsed).unwrap_or_default();
            this.run(hosted, vm, record, (Origin::Adopted, age), namespaces);
        }
        Some(this)
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Done {
        tokio::select! {
            biased;
            Some(done) = self.under_way.next() => done,
            () = self.daemon.lobby.news.notified() => None,
        }
    }

    /// Does all that can be done now, and returns when to look again even if nothing happens.
    pub(super) fn reconcile(
        &mut self,
        state: &mut State,
        supply: &mut Supply,
        namespaces: &Namespaces,
    ) -> Option<Instant> {
        self.alarm = None;
        if state.drains_by().is_some() {
            self.daemon.lobby.close();
        }
        self.end_stuck(state, supply);
        let needs = self.survey(state);
        self.end_what_is_over(state);
        let headroom = self.grant.as_ref().map(|it| it.headroom).unwrap_or_default();
        state.expected = Expected { headroom, ..Expected::default() };
        self.yield_to_sandboxes(state);
        for &(need, _, service, deployment) in &needs {
            self.meet(state, (supply, namespaces), need, service, deployment);
        }
        self.specs.retain(|part, _| needs.iter().any(|(.., deployment)| deployment.spec == *part));
        self.alarm
    }

    /// Takes in the plan, retires what is not needed, and lists what is, from the most urgent.
    fn survey(&mut self, state: &State) -> Vec<(Need, Instant, ServiceId, DeploymentRef)> {
        if let Some(orders) = state.orders() {
            self.grant = orders.services.clone();
        }
        let (daemon, now, mut needs) = (self.daemon, Instant::now(), Vec::new());
        let orders = self.grant.as_ref().map(|it| it.orders.clone()).unwrap_or_default();
        let services = &mut daemon.lobby.lock().by_id;
        for (&id, _) in orders.iter().filter(|(_, order)| matches!(order, Order::Try(_))) {
            services.entry(id).or_insert_with(Hosted::new);
        }
        for (&id, hosted) in services.iter_mut() {
            obey(hosted, orders.get(&id));
            let grace = state.drains_by().map(|end| end.saturating_duration_since(now));
            if let Some(grace) = grace.or(hosted.is_removed().then_some(SHORT_GRACE)) {
                (hosted.desired, hosted.trial) = (0, None);
                hosted.instances.iter_mut().for_each(|it| it.retire(grace));
            }
            hosted.shrink().into_iter().for_each(|at| self.set_alarm(at));
            match hosted.lacks().zip(hosted.wanted) {
                Some((need, wanted)) => {
                    needs.push((need, hosted.waits_since().unwrap_or(now), id, wanted))
                }
                None => hosted.obstacle = None,
            }
            let is_open = |it: &&Trial| matches!(it.verdict, None | Some(Verdict::Stuck(_)));
            if let Some(trial) = hosted.trial.as_ref().filter(is_open)
                && !hosted.instances.iter().any(|it| it.is_trial)
            {
                needs.push((Need::Trial, now, id, trial.deployment));
            }
            hosted.call_next();
        }
        let count = services.len();
        services.retain(|_, it| {
            let is_gone = it.is_removed() || it.last_used + FORGET_AFTER <= now;
            !(is_gone
                && it.instances.is_empty()
                && it.trial.is_none()
                && it.waits_since().is_none())
        });
        if services.len() < count {
            daemon.wake.heartbeat_soon.notify_one();
        }
        self.streaks.retain(|(id, _), streak| services.contains_key(id) && !streak.is_over());
        needs.sort_by_key(|&(need, since, _, deployment)| (need, since, deployment));
        needs
    }

    /// Gives an instance that is on record its VM.
    fn run(
        &mut self,
        hosted: &mut Hosted,
        vm: SandboxId,
        InstanceRecord { service, deployment, spec, is_trial }: &InstanceRecord,
        (origin, age): (Origin, Duration),
        namespaces: &Namespaces,
    ) {
        let (daemon, lodging, service, spec) = (self.daemon, self.lodging, *service, spec.clone());
        hosted.instances.push(Instance::new(vm, spec.clone(), deployment.spec, *is_trial));
        let (config, call_off) =
            (namespaces.files_of(&spec.terms), self.call_offs.entry(vm).or_default().clone());
        self.under_way.push(Box::pin(async move {
            let printer = Printer::new(daemon, service, vm);
            let hear = |sign| match sign {
                Sign::Printed(source, data) => printer.print(source, &data),
                Sign::Listening => {
                    daemon.lobby.with(service, |hosted| note_listening(hosted, vm, age));
                    daemon.lobby.news.notify_one();
                }
            };
            let serving = lodging.services.serve(vm, &spec, origin, config, &hear);
            Some((vm, call_off.run_until_cancelled(serving).await?))
        }));
    }

    fn set_alarm(&mut self, at: Instant) {
        self.alarm = Some(self.alarm.map_or(at, |earlier| earlier.min(at)));
    }
}

fn obey(hosted: &mut Hosted, order: Option<&Order>) {
    let asked = if let Some(&Order::Try(deployment)) = order { Some(deployment) } else { None };
    if hosted.trial.as_ref().map(|it| it.deployment) != asked {
        hosted.trial = asked.map(|deployment| Trial { deployment, verdict: None });
        hosted
            .instances
            .iter_mut()
            .filter(|it| it.is_trial)
            .for_each(|it| it.retire(Duration::ZERO));
    }
    hosted.removed_at = if let Some(&Order::Remove(serial)) = order { Some(serial) } else { None };
    if let Some(&Order::Follow(deployment)) = order {
        hosted.follow(deployment);
    }
}

fn note_listening(hosted: &mut Hosted, vm: SandboxId, age: Duration) {
    let starting =
        hosted.instances.iter_mut().find(|it| it.vm == vm && it.phase == Phase::Starting);
    let (Some(instance), now) = (starting, Instant::now()) else { return };
    if instance.is_trial {
        instance.retire(Duration::ZERO);
        hosted.trial.iter_mut().for_each(|trial| trial.verdict = Some(Verdict::Ready));
    } else {
        (instance.phase, instance.last_used) = (Phase::Serving, now);
        instance.born = now.checked_sub(age).unwrap_or(now);
        hosted.trouble = None;
    }
}
