//! The workers that take long-lived sandboxes, and the choice among them.

use std::collections::BTreeMap;

use bucket_layout::offer::Needs;
use bucket_layout::plan::Plan;
use bucket_layout::report::Status;
use bucket_layout::resident::{Account, Hosting, MAX_PER_WORKER, Spec};
use bucket_layout::{LogId, Resources, TenantName, WorkerName};

use crate::decide::seat::heeding;
use crate::inputs::Inputs;
use crate::placement::{Ask, Placer};

pub(super) struct Host<'a> {
    pub(super) status: &'a Status,
    pub(super) hosting: &'a Hosting,
    /// Whether it is to have more.
    pub(super) is_open: bool,
    /// What its sandboxes have or wait for, with those on their way to it.
    pub(super) taken: Resources,
    /// The least that tasks leave: pools may be in the headroom of services, since they make way at once.
    pub(super) without_pools: Resources,
    /// Awake or not.
    count: usize,
}

impl Host<'_> {
    /// What it could give once its tasks have ended, and its pools have made way.
    pub(super) fn room(&self) -> Resources {
        self.status.offer.capacity.minus(self.taken)
    }

    pub(super) fn could_run(&self, needs: &Needs, size: Resources) -> bool {
        self.is_open
            && self.count < MAX_PER_WORKER
            && self.status.offer.misfit(needs, size).is_none()
    }

    pub(super) fn suits(&self, account: &Account, needs: &Needs) -> bool {
        self.could_run(needs, account.spec.resources())
            && account
                .checkpoint
                .as_ref()
                .is_none_or(|it| self.hosting.platform.misfit(it).is_none())
    }
}

pub(super) struct Hosts<'a> {
    pub(super) all: Vec<Host<'a>>,
    by_log: BTreeMap<LogId, usize>,
    /// It knows what is free at this moment. Most ticks need none.
    placer: Option<Placer>,
}

impl<'a> Hosts<'a> {
    pub(super) fn of(plan: &Plan, inputs: &'a Inputs) -> Self {
        let hosts = plan.logs.iter().filter_map(|(&id, log)| {
            let (status, hosting) = (heeding(id, log, inputs)?, inputs.hosting(id)?);
            let (taken, count) = (hosting.lodged(), hosting.residents.len());
            Some(Host {
                status,
                hosting,
                is_open: inputs.is_open(id, log),
                taken,
                without_pools: taken,
                count,
            })
        });
        let all = Vec::from_iter(hosts);
        let by_log = all.iter().enumerate().map(|(at, host)| (host.status.log, at)).collect();
        let mut this = Self { all, by_log, placer: None };
        for (id, planned) in &plan.residents {
            let holder = planned.holder.and_then(|log| this.at(log));
            let unseen = holder.filter(|&at| !this.all[at].hosting.residents.contains_key(id));
            let destination = planned.destination.as_ref().filter(|_| planned.holder.is_some());
            for at in unseen.into_iter().chain(destination.and_then(|name| this.named(name))) {
                this.give(at, &planned.account.spec, planned.wants_room());
            }
        }
        this
    }

    pub(super) fn at(&self, log: LogId) -> Option<usize> {
        self.by_log.get(&log).copied()
    }

    pub(super) fn named(&self, name: &WorkerName) -> Option<usize> {
        self.all.iter().position(|host| host.status.worker == *name)
    }

    pub(super) fn give(&mut self, at: usize, spec: &Spec, takes_room: bool) {
        let host = &mut self.all[at];
        host.count += 1;
        if takes_room {
            host.taken = host.taken + spec.resources();
            self.placer.iter_mut().for_each(|placer| placer.occupy(at, ask(spec), 1));
        }
    }

    /// The best of those where it could start at once.
    pub(super) fn with_free_room(
        &mut self,
        account: &Account,
        but: Option<usize>,
    ) -> Option<usize> {
        let (needs, (placer, all)) = (account.spec.needs(), self.placer());
        let allows = |at: usize| Some(at) != but && all[at].suits(account, &needs);
        placer.choose(ask(&account.spec), allows).map(|choice| choice.worker)
    }

    /// One where it gets the next room that a task or a pool leaves.
    pub(super) fn with_room_to_come(&self, account: &Account) -> Option<usize> {
        let (needs, size) = (account.spec.needs(), account.spec.resources());
        let hosts = self.all.iter().enumerate().filter(|(_, it)| it.suits(account, &needs));
        hosts
            .filter(|(_, it)| size.fits_in(it.room()))
            .max_by_key(|(_, it)| it.room())
            .map(|it| it.0)
    }

    /// For one that sleeps. A worker that is in use is the least likely to be let go.
    pub(super) fn keeper(&self, account: &Account) -> Option<usize> {
        let needs = account.spec.needs();
        let hosts = self.all.iter().enumerate().filter(|(_, it)| it.suits(account, &needs));
        hosts.min_by_key(|(_, it)| (it.status.is_idle(), it.count)).map(|it| it.0)
    }

    pub(super) fn placer(&mut self) -> (&mut Placer, &[Host<'a>]) {
        (self.placer.get_or_insert_with(|| placer(&self.all)), &self.all)
    }

    pub(super) fn taken(&self) -> BTreeMap<LogId, Resources> {
        self.all.iter().map(|host| (host.status.log, host.taken.most(host.without_pools))).collect()
    }
}

pub(super) fn ask(spec: &Spec) -> Ask<'_> {
    let template = Some(spec.shape.template.digest());
    Ask { size: spec.resources(), template, tenant: &spec.terms.tenant, tier: None }
}

fn placer(hosts: &[Host]) -> Placer {
    let (mut placer, nobody) =
        (Placer::new(hosts.iter().map(|it| it.status.offer.capacity)), TenantName::default());
    for (at, Host { status, hosting, taken, .. }) in hosts.iter().enumerate() {
        status.warm.iter().for_each(|warmth| placer.note_warm(at, warmth.digest));
        for sighting in hosting.residents.values().filter(|it| it.description.state.takes_room()) {
            let (size, tenant) = (sighting.resources, &sighting.description.tenant);
            placer.occupy(at, Ask { size, template: None, tenant, tier: None }, 1);
        }
        // Tasks, pools and arrivals count as one sandbox that cannot move.
        let size = (status.used() + *taken).minus(hosting.lodged().times(2));
        let count = (size != Resources::default()).into();
        placer.occupy(at, Ask { size, template: None, tenant: &nobody, tier: None }, count);
    }
    placer
}
