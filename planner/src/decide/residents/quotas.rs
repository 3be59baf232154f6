//! What tenants' long-lived sandboxes and instances have of their quotas.
//!
//! An offer waits until the quota has room. A worker also starts sandboxes by itself, for claims,
//! forks, wakes and requests, within what the last plan had left. So each worker can overshoot by that much.

use std::collections::BTreeMap;

use bucket_layout::limit::{Amounts, Limit};
use bucket_layout::plan::Plan;
use bucket_layout::resident::{Orders, Phase, Spec};
use bucket_layout::{LogId, Resources, TenantName};

use crate::inputs::Inputs;

pub(super) struct Quotas {
    /// What is left of each, after the shares of tasks and the sandboxes that are awake or offered.
    left: BTreeMap<TenantName, Resources>,
    /// What those sandboxes have, for each tenant with a quota that has any on a worker.
    held: BTreeMap<LogId, BTreeMap<TenantName, Resources>>,
    /// Whether `left` has every quota, and not only those of the plan's tenants.
    is_complete: bool,
    /// What sandboxes have or wait for. The shares of tasks shrink by that.
    pub(super) wanted: Amounts,
}

impl Quotas {
    pub(super) fn of(plan: &Plan, inputs: &Inputs) -> Self {
        let tenants = inputs.tenants.as_ref().unwrap_or(&plan.tenants);
        let left = tenants.iter().filter_map(|(name, tenant)| {
            let (quota, limit) = (tenant.quota()?, Limit::Tenant(name.clone()));
            let logs = plan.logs.values().filter(|_| plan.tenants.contains_key(name));
            Some((name.clone(), quota.minus(logs.map(|log| log.reserved.of(&limit)).sum())))
        });
        let (held, wanted) = Default::default();
        let mut this =
            Self { left: left.collect(), held, is_complete: inputs.tenants.is_some(), wanted };
        for (id, planned) in &plan.residents {
            let (Some(log), spec) = (planned.holder, &planned.account.spec) else { continue };
            let has_room = planned.account.phase == Phase::Awake
                || (planned.account.serial == 0 && planned.wants_room());
            let sighting = inputs.hosting(log).and_then(|it| it.residents.get(id));
            if has_room || sighting.is_some_and(|it| it.description.state.takes_room()) {
                this.want(&spec.terms.tenant, spec.resources());
            }
            this.hold(log, &spec.terms.tenant, has_room.then(|| spec.resources()));
        }
        let hosts = plan.logs.keys().filter_map(|&log| Some((log, inputs.hosting(log)?)));
        for (log, hosting) in hosts {
            for (tenant, size) in hosting.services.values().filter_map(|it| it.reserved.as_ref()) {
                this.want(tenant, *size);
                this.hold(log, tenant, Some(*size));
            }
        }
        this
    }

    /// Counts a sandbox that is to start on a worker, and says whether it may.
    pub(super) fn admit(&mut self, log: LogId, spec: &Spec) -> bool {
        let (tenant, size) = (&spec.terms.tenant, spec.resources());
        self.want(tenant, size);
        let fits = self.left.get(tenant).is_none_or(|&left| cost(size).fits_in(left));
        if fits {
            self.hold(log, tenant, Some(size));
        }
        fits
    }

    /// What a worker is told. One with a pool or with services may be asked by any tenant.
    pub(super) fn on(
        &self,
        log: LogId,
        is_open_to_all: bool,
        before: &Orders,
    ) -> BTreeMap<TenantName, Resources> {
        let mut told = match is_open_to_all {
            true if self.is_complete => self.left.clone(),
            true => before.quotas.clone().into_iter().chain(self.left.clone()).collect(),
            false => BTreeMap::new(),
        };
        let held = self.held.get(&log).into_iter().flatten();
        told.extend(held.map(|(name, &held)| (name.clone(), self.left[name] + held)));
        told
    }

    fn want(&mut self, tenant: &TenantName, size: Resources) {
        if self.left.contains_key(tenant) {
            self.wanted.charge(&Limit::Tenant(tenant.clone()), size);
        }
    }

    fn hold(&mut self, log: LogId, tenant: &TenantName, size: Option<Resources>) {
        let Some(left) = self.left.get_mut(tenant) else { return };
        let held = self.held.entry(log).or_default().entry(tenant.clone()).or_default();
        let cost = size.map(cost).unwrap_or_default();
        (*left, *held) = (left.minus(cost), *held + cost);
    }
}

fn cost(size: Resources) -> Resources {
    Resources { disk: Default::default(), ..size }
}
