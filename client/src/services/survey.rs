//! What the directory and the workers say of services.

use std::collections::BTreeMap;
use std::fmt;

use bucket_layout::service::{
    Directory, Line, Member, Output, Presence, Roster, Service, Traffic, Verdict,
};
use bucket_layout::{ServiceId, ServiceName, WorkerName, keys};
use serde::Serialize;

use super::Services;
use crate::{CellView, Error, WorkerState};

/// One service: what is deployed, beside what its live workers last said.
#[derive(Debug, Clone)]
pub struct ServiceView {
    /// Its name.
    pub name: ServiceName,
    /// What is deployed.
    pub service: Service,
    /// What it is doing.
    pub state: ServiceState,
    /// What holds it or its trial up.
    pub trouble: Option<String>,
    /// The workers that it would use first.
    pub order: Vec<WorkerName>,
    /// Those that have had it lately.
    pub workers: BTreeMap<WorkerName, Presence>,
    /// On them all.
    pub instances: u32,
    /// Likewise.
    pub traffic: Traffic,
}

impl ServiceView {
    /// Whether an instance of an earlier deployment still takes requests.
    pub fn is_changing(&self) -> bool {
        let current = self.service.current.as_ref().map(|it| it.reference.spec);
        self.workers.values().any(|it| it.oldest.is_some() && it.oldest != current)
    }
}

/// What a service is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceState {
    /// No deployment of it has listened.
    Failed,
    /// Its instances fail, or it can have none.
    Troubled,
    /// A deployment is on trial, or is taking over.
    Deploying,
    /// It has instances.
    Running,
    /// It has none until its next request.
    Idle,
}

impl fmt::Display for ServiceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Of a service's order, in a view.
const SHOWN_WORKERS: usize = 3;

impl CellView {
    /// Every service in its directory, by name.
    pub fn services(&self, directory: &Directory) -> Vec<ServiceView> {
        let mut presences = BTreeMap::<ServiceId, BTreeMap<_, _>>::new();
        for status in self.live_workers() {
            for (id, presence) in status.hosting.iter().flat_map(|it| &it.services) {
                presences.entry(*id).or_default().insert(status.worker.clone(), presence.clone());
            }
        }
        let workers = self.workers();
        let workers = workers
            .iter()
            .filter(|it| matches!(it.state, WorkerState::Live | WorkerState::Blocked));
        let members = BTreeMap::from_iter(workers.filter_map(|it| {
            let (offer, door) =
                (it.status?.offer.clone(), it.status?.hosting.as_ref()?.door.clone());
            Some((it.name.clone(), Member { door, offer }))
        }));
        let view = |(name, service): (&ServiceName, &Service)| {
            self.service(name, service, presences.remove(&service.id).unwrap_or_default(), &members)
        };
        directory.services.iter().map(view).collect()
    }

    fn service(
        &self,
        name: &ServiceName,
        service: &Service,
        workers: BTreeMap<WorkerName, Presence>,
        members: &BTreeMap<WorkerName, Member>,
    ) -> ServiceView {
        let latest = service.trial.as_ref().or(service.current.as_ref());
        let order = latest.map(|it| Roster::rank(members, name, it)).unwrap_or_default();
        let homeless = latest.filter(|_| order.is_empty()).map(|it| {
            let misfit = members.iter().find_map(|(name, member)| {
                Some((name, member.offer.misfit(&it.needs, it.resources)?))
            });
            misfit.map_or("no worker takes requests".to_owned(), |(name, misfit)| {
                format!("no worker can run it: {name} {misfit}")
            })
        });
        let (mut instances, mut traffic) = (0u32, Traffic::default());
        for presence in workers.values() {
            instances = instances.saturating_add(presence.instances);
            traffic += &presence.traffic;
        }
        let stuck = workers.values().find_map(|it| match it.verdict.as_ref()? {
            (_, Verdict::Stuck(cause)) => Some(cause.clone()),
            _ => None,
        });
        let unplanned = self
            .live_head()
            .is_none()
            .then(|| "a trial needs a planner, and none is running".to_owned());
        let ailment = homeless.clone().or(workers.values().find_map(|it| it.trouble.clone()));
        let (state, trouble) = match (&service.trial, &service.current) {
            (Some(_), _) if service.is_staged => (
                ServiceState::Deploying,
                Some(
                    "its `deploy` has not finished; if that was interrupted, run it again"
                        .to_owned(),
                ),
            ),
            (Some(_), _) => (ServiceState::Deploying, unplanned.or(homeless).or(stuck)),
            (None, None) => {
                (ServiceState::Failed, service.past.first().and_then(|it| it.failure.clone()))
            }
            _ if ailment.is_some() => (ServiceState::Troubled, ailment),
            _ => (if instances > 0 { ServiceState::Running } else { ServiceState::Idle }, None),
        };
        let order = order.into_iter().take(SHOWN_WORKERS).cloned().collect();
        let mut view = ServiceView {
            name: name.clone(),
            service: service.clone(),
            state,
            trouble,
            order,
            workers,
            instances,
            traffic,
        };
        if view.is_changing() {
            view.state = state.min(ServiceState::Deploying);
        }
        view
    }
}

/// How far a reader is in what one service has printed on each worker.
#[derive(Default)]
pub struct Printed(BTreeMap<WorkerName, (String, Option<Line>)>);

impl Services<'_> {
    /// The lines that `seen` has not, by their workers' clocks.
    pub async fn printed(
        &self,
        id: ServiceId,
        seen: &mut Printed,
    ) -> Result<Vec<(WorkerName, Line)>, Error> {
        let (bucket, mut news) = (&self.client.bucket, Vec::new());
        for listed in bucket.list(&keys::services::outputs_of(self.cell, id)).await? {
            let Some((_, worker)) = keys::services::output_owner(self.cell, &listed.key) else {
                continue;
            };
            let (tag, last) = seen.0.entry(worker.clone()).or_default();
            if std::mem::replace(tag, listed.change_tag) == *tag {
                continue;
            }
            let lines = match bucket.read::<Output>(&listed.key).await {
                Err(error) if error.is_flaw() => (tracing::warn!("{error}"), Vec::new()).1,
                read => read?.map(|it| it.lines).unwrap_or_default(),
            };
            let known =
                lines.iter().rposition(|it| Some(it) == last.as_ref()).map_or(0, |at| at + 1);
            *last = lines.last().cloned();
            news.extend(lines.into_iter().skip(known).map(|line| (worker.clone(), line)));
        }
        news.sort_by_key(|(_, line)| line.at);
        Ok(news)
    }
}
