//! Takes what workers and users say of long-lived sandboxes into the plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::plan::{Plan, PlannedLog};
use bucket_layout::resident::{
    Account, DESTROYED, EXPIRED, Grave, Order, Phase, PlannedResident, Wish,
};
use bucket_layout::{LogId, ResidentId};

use crate::inputs::Inputs;
use crate::residents::UNCLAIMED;

pub(in crate::decide) struct Register<'a> {
    pub(in crate::decide) residents: &'a mut BTreeMap<ResidentId, PlannedResident>,
    pub(in crate::decide) graves: &'a mut BTreeMap<ResidentId, Grave>,
    pub(in crate::decide) inputs: &'a Inputs,
}

impl<'a> Register<'a> {
    pub(super) fn of(plan: &'a mut Plan, inputs: &'a Inputs) -> Self {
        Self { residents: &mut plan.residents, graves: &mut plan.graves, inputs }
    }

    pub(super) fn admit(&mut self) {
        for (id, wish) in self.inputs.wishes() {
            if let Wish::Create(spec) = wish
                && spec.id == id
                && !self.has_ended(id)
            {
                let (spec, tenure) = (spec.clone(), (*id.as_bytes()).into());
                let account = Account {
                    spec,
                    tenure,
                    serial: 0,
                    phase: Phase::Asleep,
                    checkpoint: None,
                    is_wanted: true,
                };
                self.residents.entry(id).or_insert(PlannedResident::new(account));
            }
        }
    }

    /// `log` has been read through the segment that has the account.
    pub(in crate::decide) fn hear(&mut self, from: LogId, log: &mut PlannedLog, account: &Account) {
        let (id, orders) = (account.spec.id, Arc::make_mut(&mut log.orders));
        orders.heard = log.next_segment;
        // Only a recovery forgets who had one. Any earlier holder may then say that it has given it up.
        let is_unclaimed =
            self.residents.get(&id).is_none_or(|it| it.worker.is_none() && it.is_lost());
        let has_let_go = matches!(account.phase, Phase::GivenBack | Phase::Lost(_));
        if self.inputs.era > 0 && is_unclaimed && has_let_go {
            return self.note_unclaimed(account);
        }
        let is_believed = match self.residents.get(&id) {
            None => !self.has_ended(id),
            Some(known) if known.account.tenure == account.tenure => {
                if account.serial <= known.account.serial {
                    return;
                }
                known.holder.is_some() || known.is_lost()
            }
            Some(_) => is_unclaimed,
        };
        match &account.phase {
            Phase::Ended(cause) if is_believed => self.bury(id, cause),
            // Its user has reached a holder that had been deposed.
            Phase::Ended(_) => _ = self.residents.entry(id).and_modify(|it| it.is_doomed = true),
            _ if is_believed => {
                let planned =
                    self.residents.entry(id).or_insert(PlannedResident::new(account.clone()));
                (planned.account, planned.worker) = (account.clone(), Some(log.worker.clone()));
                planned.holder = (!account.phase.is_final()).then_some(from);
                if account.phase == Phase::GivenBack {
                    planned.account.phase = Phase::Asleep;
                }
            }
            Phase::Asleep | Phase::Awake => {
                drop(orders.residents.insert(id, Order::Evict(account.tenure)))
            }
            Phase::GivenBack | Phase::Lost(_) => {}
        }
    }

    /// It stays lost, with its latest checkpoint, until a worker says that it holds it.
    fn note_unclaimed(&mut self, account: &Account) {
        let (id, number) =
            (account.spec.id, |it: &Account| it.checkpoint.as_ref().map(|it| it.number));
        if self.has_ended(id)
            || self.residents.get(&id).is_some_and(|it| number(&it.account) > number(account))
        {
            return;
        }
        let phase = match &account.phase {
            lost @ Phase::Lost(_) => lost.clone(),
            _ => Phase::Lost(UNCLAIMED.to_owned()),
        };
        let found = Account { phase, ..account.clone() };
        let is_doomed = self.residents.get(&id).is_some_and(|it| it.is_doomed);
        self.residents.insert(id, PlannedResident { is_doomed, ..PlannedResident::new(found) });
    }

    /// Of a log that has been read to its seal.
    pub(in crate::decide) fn take_back(&mut self, sealed: LogId, log: &PlannedLog) {
        for planned in self.residents.values_mut().filter(|it| it.holder == Some(sealed)) {
            planned.holder = None;
            if planned.account.phase == Phase::Awake {
                planned.account.phase =
                    Phase::Lost(format!("its worker, {}, was lost", log.worker));
            }
        }
    }

    /// Also ends those that the planner holds, once they are doomed or their time is up.
    pub(super) fn grant_wishes(&mut self) {
        for (id, wish) in self.inputs.wishes() {
            let Some(planned) = self.residents.get_mut(&id) else {
                if *wish == Wish::Destroy {
                    self.bury(id, DESTROYED);
                }
                continue;
            };
            let account = &mut planned.account;
            let is_lost = matches!(account.phase, Phase::Lost(_));
            match wish {
                Wish::Destroy => planned.is_doomed = true,
                Wish::Wake(tenure) if *tenure == account.tenure && planned.holder.is_none() => {
                    account.is_wanted = true
                }
                Wish::Revive(tenure)
                    if *tenure == account.tenure && is_lost && account.checkpoint.is_some() =>
                {
                    (account.phase, account.is_wanted) = (Phase::Asleep, true);
                }
                Wish::Move(tenure, to) if *tenure == account.tenure && !is_lost => {
                    planned.destination = Some(to.clone())
                }
                _ => {}
            }
        }
        let unheld = self.residents.iter().filter(|(_, planned)| planned.holder.is_none());
        let over = unheld.filter_map(|(&id, planned)| {
            match planned.account.spec.has_expired(self.inputs.now) {
                true => Some((id, EXPIRED)),
                false => planned.is_doomed.then_some((id, DESTROYED)),
            }
        });
        Vec::from_iter(over).into_iter().for_each(|(id, cause)| self.bury(id, cause));
    }

    fn has_ended(&self, id: ResidentId) -> bool {
        self.graves.contains_key(&id) || self.inputs.residents.buried.contains(&id)
    }

    fn bury(&mut self, id: ResidentId, cause: &str) {
        self.residents.remove(&id);
        self.graves
            .entry(id)
            .or_insert(Grave { cause: cause.to_owned(), ended_at: self.inputs.now });
    }
}

/// A status that is later than every account lists all that its worker holds, unless its state
/// folder has been damaged.
pub(super) fn lose_the_missing(plan: &mut Plan, inputs: &Inputs) {
    for (id, planned) in plan.residents.iter_mut().filter(|(_, it)| it.account.serial > 0) {
        let Some((log, holder)) = planned.holder.and_then(|it| plan.logs.get_key_value(&it)) else {
            continue;
        };
        let segments = holder.orders.heard..=holder.next_segment;
        if inputs.statuses.get(log).is_some_and(|it| segments.contains(&it.next_segment))
            && inputs.hosting(*log).is_none_or(|it| !it.residents.contains_key(id))
        {
            let cause = format!("its worker, {}, no longer knows of it", holder.worker);
            (planned.holder, planned.account.phase) = (None, Phase::Lost(cause));
        }
    }
}
