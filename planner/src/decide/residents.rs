//! Decides who holds each long-lived sandbox. They come before tasks, for room and for quota.
//!
//! | Module | Job |
//! |---|---|
//! | `register` | What workers and users have said |
//! | `hosts` | The workers that could take one, and the choice among them |
//! | `place` | Offers, moves and consolidation |
//! | `pools` | Grants |
//! | `quotas` | What each tenant has, and may have on each worker |

mod hosts;
mod place;
mod pools;
mod quotas;
mod register;

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::limit::Amounts;
use bucket_layout::plan::Plan;
use bucket_layout::resident::{Order, Orders, State};
use bucket_layout::{LogId, ResidentId, Resources};

use self::hosts::Hosts;
use self::quotas::Quotas;
pub(super) use self::register::Register;
use super::services;
use crate::inputs::Inputs;
use bucket_layout::service::Grant;

/// What is not for tasks.
#[derive(Default)]
pub(super) struct Taken {
    pub(super) room: BTreeMap<LogId, Resources>,
    pub(super) quotas: Amounts,
}

/// Takes in the requests to create. That comes before the logs are read, and the others after.
pub(super) fn admit(plan: &mut Plan, inputs: &Inputs) {
    Register::of(plan, inputs).admit();
}

pub(super) fn decide(plan: &mut Plan, inputs: &Inputs) -> Taken {
    Register::of(plan, inputs).grant_wishes();
    register::lose_the_missing(plan, inputs);
    plan.graves.retain(|id, _| !inputs.residents.buried.contains(id));

    let has_orders =
        |orders: &Orders| *orders != Orders { heard: orders.heard, ..Orders::default() };
    if plan.residents.is_empty()
        && inputs.residents.pools.as_ref().is_none_or(Vec::is_empty)
        && inputs.services.as_ref().is_none_or(|it| it.services.is_empty())
        && !plan.logs.values().any(|log| has_orders(&log.orders))
    {
        return Taken::default();
    }
    let (mut hosts, mut quotas) = (Hosts::of(plan, inputs), Quotas::of(plan, inputs));
    place::offer(plan, &mut hosts, &mut quotas, inputs);
    place::choose_moves(plan, &mut hosts, inputs);
    let mut services = grant_services(plan, &mut hosts, inputs);
    let mut pools = pools::grant(plan, &mut hosts, inputs);

    let mut orders = orders(plan, inputs);
    for (id, log) in &mut plan.logs {
        let (residents, pools) =
            (orders.remove(id).unwrap_or_default(), pools.remove(id).unwrap_or_default());
        let services = services.remove(id).unwrap_or_else(|| log.orders.services.clone());
        let is_open_to_all = services.is_some() || pools.values().any(|grant| grant.count > 0);
        let quotas = quotas.on(*id, is_open_to_all, &log.orders);
        let orders = Orders { residents, pools, quotas, heard: log.orders.heard, services };
        if *log.orders != orders {
            log.orders = Arc::new(orders);
        }
    }
    Taken { room: hosts.taken(), quotas: quotas.wanted }
}

/// For each host, unless the directory cannot be read. What instances have, and their headroom, is
/// then not for tasks.
fn grant_services(
    plan: &Plan,
    hosts: &mut Hosts,
    inputs: &Inputs,
) -> BTreeMap<LogId, Option<Grant>> {
    let room = BTreeMap::from_iter(hosts.all.iter().map(|it| (it.status.log, it.room())));
    let mut grants = BTreeMap::new();
    if let Some(directory) = &inputs.services {
        let mut granted = services::grants(directory, plan, inputs, &room);
        grants.extend(room.keys().map(|log| (*log, granted.remove(log))));
    }
    for host in &mut hosts.all {
        let log = host.status.log;
        let grant = grants.get(&log).unwrap_or(&plan.logs[&log].orders.services);
        let headroom = grant.as_ref().map(|it| it.headroom).unwrap_or_default();
        host.taken = host.taken + host.hosting.serving();
        host.without_pools = host.taken + headroom;
    }
    grants
}

/// They follow from the plan, but for evictions: those stand until the worker's status lets go.
fn orders(plan: &Plan, inputs: &Inputs) -> BTreeMap<LogId, BTreeMap<ResidentId, Order>> {
    let mut orders: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (&log, planned) in &plan.logs {
        let is_fresh =
            inputs.statuses.get(&log).is_some_and(|it| it.next_segment >= planned.orders.heard);
        for (&id, order) in &planned.orders.residents {
            let Order::Evict(tenure) = *order else { continue };
            let seen = inputs.hosting(log).and_then(|it| it.residents.get(&id));
            let seen = seen.filter(|it| it.tenure == tenure).map(|it| it.description.state);
            if !is_fresh || seen.is_some_and(|state| !matches!(state, State::Lost | State::Ended)) {
                orders.entry(log).or_default().insert(id, order.clone());
            }
        }
    }
    for (&id, planned) in &plan.residents {
        let (Some(log), account) = (planned.holder, &planned.account) else { continue };
        let order = match planned.destination {
            _ if planned.is_doomed => Order::Destroy(account.clone()),
            _ if account.serial == 0 => Order::Take(account.clone()),
            Some(_) => Order::Leave(account.tenure),
            None => continue,
        };
        orders.entry(log).or_default().insert(id, order);
    }
    orders
}
