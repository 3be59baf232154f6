//! Decides what each worker is granted for services, who tries each deployment, and what comes of that.

use std::collections::BTreeMap;

use bucket_layout::plan::{Plan, Standing};
use bucket_layout::report::Status;
use bucket_layout::service::{
    Deployment, Directory, Grant, Member, Order, Roster, Service, Verdict,
};
use bucket_layout::{LogId, Resources, ServiceName, WorkerName};

use super::seat::heeding;
use crate::inputs::Inputs;

/// A deployment is tried on its first two workers. So the second has its images and its snapshot, and
/// can step in even while the bucket is away.
const TRIALS: usize = 2;

/// On one worker at a time, so that a great many deployments at once keep its slice small.
const MAX_TRIALS_PER_WORKER: usize = 16;

type Members = BTreeMap<WorkerName, Member>;

/// The workers that gateways are to use. One whose status cannot be read stays as it was `before`.
pub(crate) fn members(plan: &Plan, inputs: &Inputs, before: Option<&Roster>) -> Members {
    let logs = plan
        .logs
        .iter()
        .filter(|(id, log)| log.standing != Standing::Sealing && !inputs.is_set_aside(**id, log));
    let members = logs.filter_map(|(id, log)| {
        let member = match inputs.statuses.get(id) {
            Some(it) => Member { door: it.hosting.as_ref()?.door.clone(), offer: it.offer.clone() },
            None => before?.workers.get(&log.worker)?.clone(),
        };
        Some((inputs.is_responsive(*id), log.worker.clone(), member))
    });
    // Of two logs under one name, the live one counts.
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|(is_responsive, ..)| *is_responsive);
    members.into_iter().map(|(_, name, member)| (name, member)).collect()
}

/// For each worker that acts on plans and has this much `room` beside its long-lived sandboxes.
pub(super) fn grants(
    directory: &Directory,
    plan: &Plan,
    inputs: &Inputs,
    room: &BTreeMap<LogId, Resources>,
) -> BTreeMap<LogId, Grant> {
    let services = BTreeMap::from_iter(directory.services.values().map(|it| (it.id, it)));
    let deployments = || services.values().flat_map(|it| it.current.iter().chain(&it.trial));
    let mut sizes = Vec::from_iter(deployments().map(|it| it.resources));
    sizes.sort();
    sizes.dedup();

    let grant = |(&log, &room): (&LogId, &Resources)| {
        let orders = inputs.hosting(log)?.services.iter().filter_map(|(&id, presence)| {
            let Some(service) = services.get(&id) else {
                return Some((id, Order::Remove(directory.serial)));
            };
            let current = service.current.as_ref()?.reference;
            (presence.instances > 0 && presence.serial < current.serial)
                .then_some((id, Order::Follow(current)))
        });
        // At least half of a worker stays for tasks.
        let modest = sizes.iter().filter(|size| size.times(2).fits_in(room));
        let headroom = modest.fold(Resources::default(), |most, &size| most.most(size));
        let grant = Grant { room, headroom, orders: orders.collect() };
        (!services.is_empty() || !grant.orders.is_empty()).then_some((log, grant))
    };
    let mut grants = BTreeMap::from_iter(room.iter().filter_map(grant));

    let mut counts = BTreeMap::<LogId, usize>::new();
    for (_, service, trial, jury) in juries(directory, plan, inputs) {
        for (log, verdict) in jury {
            let count = counts.entry(log).or_default();
            *count += usize::from(verdict.is_none());
            if let Some(grant) = grants
                .get_mut(&log)
                .filter(|_| verdict.is_some() || *count <= MAX_TRIALS_PER_WORKER)
            {
                grant.orders.insert(service.id, Order::Try(trial.reference));
            }
        }
    }
    grants
}

/// The directory without the trials that are over, if any is. One that has listened anywhere passes.
pub(crate) fn end_trials(directory: &Directory, plan: &Plan, inputs: &Inputs) -> Option<Directory> {
    let mut next = None;
    for (name, _, trial, jury) in juries(directory, plan, inputs) {
        let verdicts: Option<Vec<_>> = jury.into_iter().map(|(_, verdict)| verdict).collect();
        let Some(verdicts) = verdicts else { continue };
        let has_passed = verdicts.contains(&&Verdict::Ready);
        let failure = verdicts.into_iter().find_map(|it| match it {
            Verdict::Failed(cause) => Some(cause),
            _ => None,
        });
        if has_passed || failure.is_some() {
            let service = next.get_or_insert_with(|| directory.clone()).services.get_mut(name)?;
            match failure.filter(|_| !has_passed) {
                Some(cause) => service.fail_trial(cause),
                None => {
                    service.trial = None;
                    service.make_current(trial.clone());
                }
            }
        }
    }
    next
}

/// The workers that try one deployment, with what each has said.
type Jury<'a> = Vec<(LogId, Option<&'a Verdict>)>;

/// The open trials, from the oldest. A worker that is stuck brings in the next.
fn juries<'a>(
    directory: &'a Directory,
    plan: &Plan,
    inputs: &'a Inputs,
) -> Vec<(&'a ServiceName, &'a Service, &'a Deployment, Jury<'a>)> {
    let trials =
        directory.services.iter().filter_map(|(name, it)| Some((name, it, it.open_trial()?)));
    let mut trials = Vec::from_iter(trials);
    if trials.is_empty() {
        return Vec::new();
    }
    trials.sort_by_key(|(.., trial)| trial.reference.serial);
    let heeding = plan.logs.iter().filter_map(|(&id, log)| heeding(id, log, inputs));
    let heeding: BTreeMap<_, &Status> = heeding.map(|it| (&it.worker, it)).collect();
    let members = members(plan, inputs, None);

    let jury = |name, service: &Service, trial: &Deployment| {
        let (mut jury, mut able) = (Jury::new(), 0);
        for status in
            Roster::rank(&members, name, trial).into_iter().filter_map(|it| heeding.get(it))
        {
            let presence = status.hosting.as_ref().and_then(|it| it.services.get(&service.id));
            let verdict = presence.and_then(|it| it.verdict.as_ref());
            let verdict = verdict.filter(|it| it.0 == trial.reference.serial).map(|it| &it.1);
            jury.push((status.log, verdict));
            able += usize::from(!matches!(verdict, Some(Verdict::Stuck(_))));
            if able == TRIALS {
                break;
            }
        }
        jury
    };
    trials.into_iter().map(|(name, it, trial)| (name, it, trial, jury(name, it, trial))).collect()
}
