//! The room that a worker's long-lived sandboxes and pools have, and what it tells of them.

use bucket_layout::resident::{
    self, Description, Grant, Hosting, Phase, Shape, Sighting, Spec, Stock,
};
use bucket_layout::{Resources, SandboxId, TenantName, Terms};

use super::{Held, State, Work};
use crate::{Config, Lodging};

/// One worker's VMs of one pool. They do not outlive the daemon.
pub(crate) struct Shelf {
    pub(crate) grant: Grant,
    pub(crate) ready: Vec<SandboxId>,
    pub(crate) is_filling: bool,
    pub(crate) trouble: Option<String>,
}

impl Shelf {
    pub(crate) fn vms(&self) -> u32 {
        self.ready.len() as u32 + u32::from(self.is_filling)
    }

    pub(crate) fn has_vm_for(&self, shape: &Shape, terms: &Terms) -> bool {
        !self.ready.is_empty() && self.grant.shape == *shape && self.grant.network == terms.network
    }
}

impl State {
    /// What its long-lived sandboxes have reserved.
    pub(crate) fn lodged(&self) -> Resources {
        self.residents.values().filter(|it| it.has_room()).map(|it| it.spec().resources()).sum()
    }

    pub(crate) fn pooled(&self) -> Resources {
        self.shelves.values().map(|it| it.grant.shape.size.resources().times(it.vms())).sum()
    }

    /// What all its VMs have reserved.
    pub(crate) fn reserved(&self) -> Resources {
        self.running.values().map(|it| it.task.resources).sum::<Resources>()
            + self.lodged()
            + self.serving()
            + self.pooled()
    }

    /// Why a tenant's quota lets no more of this size start, as far as the last plan knew.
    pub(crate) fn quota_lack(&self, tenant: &TenantName, size: Resources) -> Option<String> {
        let allowed = self.orders()?.quotas.get(tenant)?;
        let residents = self.residents.values().filter(|it| it.has_room()).map(Held::spec);
        let instances = self.instances.values().map(|it| (&it.spec.terms, &it.spec.shape));
        let all = residents.map(|it| (&it.terms, &it.shape)).chain(instances);
        let own =
            all.filter(|(terms, _)| terms.tenant == *tenant).map(|(_, it)| it.size.resources());
        let Resources { cpus, memory, .. } = own.sum::<Resources>() + size;
        (cpus > allowed.cpus || memory > allowed.memory)
            .then(|| format!("tenant {tenant} has no room in its quota"))
    }

    /// Why this worker could never run it.
    pub(crate) fn misfit(config: &Config, spec: &Spec) -> Option<String> {
        Some(format!(
            "worker {} {}",
            config.name,
            config.offer.misfit(&spec.needs(), spec.resources())?
        ))
    }

    pub(crate) fn describe(&self, held: &Held) -> Description {
        use resident::State::*;
        let state = match held.phase() {
            Phase::Lost(cause) => return held.spec().describe(Lost, Some(cause.clone())),
            Phase::Ended(cause) => return held.spec().describe(Ended, Some(cause.clone())),
            Phase::GivenBack => Moving,
            Phase::Awake if held.work == Some(Work::Hibernate) => Hibernating,
            Phase::Awake if held.is_running => Running,
            Phase::Asleep if self.is_leaving(held) => Moving,
            Phase::Asleep if !held.is_wanted() => Hibernated,
            Phase::Asleep | Phase::Awake => Starting,
        };
        let is_at_risk = held.record.seed.is_some() && held.disappointments > 0;
        let risk = is_at_risk
            .then(|| "this copy cannot be uploaded, so it is only on its worker".to_owned());
        held.spec().describe(state, risk.or(held.trouble.clone()))
    }

    pub(super) fn hosting(&self, Lodging { vms, door, .. }: &Lodging) -> Hosting {
        let residents = self.residents.iter().map(|(&id, held)| {
            let (tenure, resources) = (held.record.account.tenure, held.spec().resources());
            (
                id,
                Sighting {
                    description: self.describe(held),
                    tenure,
                    resources,
                    is_stuck: held.is_stuck,
                },
            )
        });
        let pools = self.shelves.iter().map(|(&id, Shelf { grant, ready, trouble, .. })| {
            let is_unheard = |it: &Held| it.spec().shape == grant.shape && !self.is_heard(it);
            let is_closed = grant.count == 0 && !self.residents.values().any(is_unheard);
            let (template, size, ready) =
                (grant.shape.name.clone(), grant.shape.size, ready.len() as u32);
            (id, Stock { template, size, ready, trouble: trouble.clone(), is_closed })
        });
        Hosting {
            door: door.clone(),
            platform: vms.platform(),
            residents: residents.collect(),
            pools: pools.collect(),
            services: self.lobby.lock().by_id.iter().map(|(&id, it)| (id, it.presence())).collect(),
        }
    }
}
