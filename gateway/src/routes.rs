//! From a host and a path to a service, and its order of workers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bucket_layout::service::{Deployment, Directory, Roster, Route};
use bucket_layout::{ServiceId, ServiceName, TenantName, WorkerName};

use crate::lanes::Lanes;
use crate::worker::{Pass, Worker};

/// Of a service's order, besides one for each instance that it may have.
const SPARE_WORKERS: usize = 16;

/// One directory and one roster. What has been learnt of a service or a worker outlasts them.
#[derive(Default)]
pub(crate) struct Routes {
    /// False until a new gateway has read its bucket.
    pub(crate) is_known: bool,
    /// From the longest prefix.
    by_host: HashMap<String, Vec<(Route, Arc<Service>)>>,
    pub(crate) services: BTreeMap<ServiceId, Arc<Service>>,
    pub(crate) workers: BTreeMap<WorkerName, Arc<Worker>>,
    tenants: BTreeMap<TenantName, Arc<AtomicU32>>,
    roster: Option<Arc<Roster>>,
}

pub(crate) struct Service {
    pub(crate) id: ServiceId,
    name: ServiceName,
    /// None while its first is tried.
    pub(crate) deployment: Option<Deployment>,
    order: OnceLock<Vec<Arc<Worker>>>,
    lanes: Arc<Mutex<Lanes>>,
    /// Its own requests under way, and its tenant's.
    pub(crate) under_way: [Arc<AtomicU32>; 2],
}

impl Service {
    pub(crate) fn lanes(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Routes {
    pub(crate) fn next(
        &self,
        directory: Option<&Directory>,
        roster: Option<Arc<Roster>>,
        pass: Pass,
    ) -> Self {
        let mut next = Self { is_known: true, ..Self::default() };
        for (name, member) in roster.iter().flat_map(|it| &it.workers) {
            let known = self.workers.get(name).filter(|it| it.door == member.door).cloned();
            next.workers.insert(
                name.clone(),
                known.unwrap_or_else(|| Worker::new(name, &member.door, pass)),
            );
        }
        for (name, stored) in directory.iter().flat_map(|it| &it.services) {
            let (known, tenant) =
                (self.services.get(&stored.id), next.tenants.entry(stored.tenant.clone()));
            let tenant = tenant
                .or_insert_with(|| self.tenants.get(&stored.tenant).cloned().unwrap_or_default());
            let service = Arc::new(Service {
                id: stored.id,
                name: name.clone(),
                deployment: stored.current.clone(),
                order: OnceLock::new(),
                lanes: known.map(|it| it.lanes.clone()).unwrap_or_default(),
                under_way: [
                    known.map(|it| it.under_way[0].clone()).unwrap_or_default(),
                    tenant.clone(),
                ],
            });
            for route in stored.routed() {
                next.by_host
                    .entry(route.host.clone())
                    .or_default()
                    .push((route.clone(), service.clone()));
            }
            next.services.insert(stored.id, service);
        }
        // A first trial takes no path from a service that answers.
        let rank = |(route, service): &(Route, Arc<Service>)| {
            (service.deployment.is_none(), Reverse(route.prefix.len()))
        };
        next.by_host.values_mut().for_each(|routes| routes.sort_by_key(rank));
        Self { roster, ..next }
    }

    pub(crate) fn find(&self, host: &str, path: &str) -> Option<&Arc<Service>> {
        self.by_host
            .get(host)?
            .iter()
            .find(|(route, _)| route.covers(path))
            .map(|(_, service)| service)
    }

    /// It is worked out at the service's first request.
    pub(crate) fn order<'a>(&self, service: &'a Service) -> &'a [Arc<Worker>] {
        service.order.get_or_init(|| {
            let Some((roster, deployment)) = self.roster.as_ref().zip(service.deployment.as_ref())
            else {
                return Vec::new();
            };
            let names = Roster::rank(&roster.workers, &service.name, deployment).into_iter();
            let most = deployment.limits.max_instances as usize + SPARE_WORKERS;
            names.take(most).map(|name| self.workers[name].clone()).collect()
        })
    }
}
