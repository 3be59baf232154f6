//! A cell's services. They are one record, so that one compare-and-swap settles who has a host.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Limits, Route, Spec};
use crate::offer::Needs;
use crate::part::Part;
use crate::{
    Bucket, BucketError, CellName, Digest, Flaw, FleetId, Record, Resources, ServiceId,
    ServiceName, TenantName, Versioned, WriteId, keys,
};

/// Every gateway reads them all after each change, at 0.5 to 2 KiB each.
pub const MAX_SERVICES: usize = 10_000;

/// Of each service. Each keeps its images in the bucket.
const MAX_PAST: usize = 8;

/// Clients change it by compare-and-swap, and so does the planner when a trial is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    /// The bucket that it was written for.
    pub fleet: FleetId,
    /// The cell that it was written for.
    pub cell: CellName,
    /// See [`next_serial`](crate::next_serial).
    pub serial: u64,
    /// By name.
    pub services: BTreeMap<ServiceName, Service>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Directory {
    /// One that had some may have none left.
    pub fn has_services(&self) -> bool {
        !self.services.is_empty()
    }
}

impl Record for Directory {
    const KIND: [u8; 4] = *b"sdir";
    const MAX_BYTES: u64 = 128 << 20;
}

/// One service, through all its deployments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// A later service of the same name has another.
    pub id: ServiceId,
    /// Whose it is, for life.
    pub tenant: TenantName,
    /// The one that gets the requests. None until a first has listened.
    pub current: Option<Deployment>,
    /// The one that becomes current if it listens.
    pub trial: Option<Deployment>,
    /// Its [parts](crate::part) are being held, and it is not tried yet.
    pub is_staged: bool,
    /// The latest of the others, from the last to leave.
    pub past: Vec<Past>,
}

/// What gateways and the planner need of a [`Spec`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// Counts the service's deployments, from 1.
    pub number: u32,
    /// How a worker is told of it.
    pub reference: DeploymentRef,
    /// See [`Spec::identity`].
    pub identity: Digest,
    /// By its deployer's clock.
    pub deployed_at: Timestamp,
    /// As in its spec.
    pub routes: Vec<Route>,
    /// As in its spec.
    pub limits: Limits,
    /// What its workers must have.
    pub needs: Needs,
    /// What each instance reserves.
    pub resources: Resources,
}

/// Names a deployment. Of two for one service, the later is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeploymentRef {
    /// The directory's, when it was deployed or rolled back to.
    pub serial: u64,
    /// Where its [`Spec`] is.
    pub spec: Part,
}

/// A deployment that no longer serves, or never did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    /// As it was.
    pub number: u32,
    /// Where its [`Spec`] is.
    pub spec: Part,
    /// As it was.
    pub deployed_at: Timestamp,
    /// Why it never served.
    pub failure: Option<String>,
}

impl Deployment {
    /// Of a spec that is stored as `reference` says.
    pub fn of(spec: &Spec, reference: DeploymentRef, number: u32, deployed_at: Timestamp) -> Self {
        Self {
            number,
            reference,
            identity: spec.identity(),
            deployed_at,
            routes: spec.routes.clone(),
            limits: spec.limits,
            needs: spec.needs(),
            resources: spec.shape.size.resources(),
        }
    }
}

impl Service {
    /// With no deployment yet.
    pub fn new(id: ServiceId, tenant: TenantName) -> Self {
        Self { id, tenant, current: None, trial: None, is_staged: false, past: Vec::new() }
    }

    /// The trial, once workers are to run it.
    pub fn open_trial(&self) -> Option<&Deployment> {
        self.trial.as_ref().filter(|_| !self.is_staged)
    }

    /// The routes that are its own, with those that a trial would give it.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.current.iter().chain(&self.trial).flat_map(|it| &it.routes)
    }

    /// Those that lead to it now.
    pub fn routed(&self) -> &[Route] {
        self.current.as_ref().or(self.trial.as_ref()).map_or(&[], |it| &it.routes)
    }

    /// The deployments that it keeps, from the latest: each one's number, state, time and failure.
    pub fn history(&self) -> Vec<(u32, &'static str, Timestamp, Option<&str>)> {
        let live = [("on_trial", &self.trial), ("current", &self.current)].into_iter();
        let live = live.filter_map(|(state, it)| {
            it.as_ref().map(|it| (it.number, state, it.deployed_at, None))
        });
        let past = self.past.iter().map(|it| {
            (
                it.number,
                if it.failure.is_some() { "failed" } else { "replaced" },
                it.deployed_at,
                it.failure.as_deref(),
            )
        });
        let mut all = Vec::from_iter(live.chain(past));
        all.sort_by_key(|it| std::cmp::Reverse(it.0));
        all
    }

    /// The specs that it keeps in the bucket.
    pub fn specs(&self) -> impl Iterator<Item = Part> {
        let live = self.current.iter().chain(&self.trial).map(|it| it.reference.spec);
        live.chain(self.past.iter().map(|it| it.spec))
    }

    /// That of its next deployment.
    pub fn next_number(&self) -> u32 {
        let live = self.current.iter().chain(&self.trial).map(|it| it.number);
        live.chain(self.past.iter().map(|it| it.number)).max().unwrap_or(0).saturating_add(1)
    }

    /// Gives a deployment the requests.
    pub fn make_current(&mut self, deployment: Deployment) {
        self.past.retain(|it| it.number != deployment.number);
        let replaced = self.current.replace(deployment);
        self.remember(replaced, None);
    }

    /// Ends its trial, if it has one.
    pub fn fail_trial(&mut self, cause: &str) {
        let (trial, was_staged) = (self.trial.take(), std::mem::take(&mut self.is_staged));
        self.remember(trial.filter(|_| !was_staged), Some(cause.to_owned()));
    }

    /// Failures go first, so that no run of them takes away the way back.
    fn remember(&mut self, deployment: Option<Deployment>, failure: Option<String>) {
        let Some(Deployment { number, reference, deployed_at, .. }) = deployment else { return };
        self.past.insert(0, Past { number, spec: reference.spec, deployed_at, failure });
        if self.past.len() > MAX_PAST {
            let failed = self.past.iter().rposition(|it| it.failure.is_some());
            self.past.remove(failed.filter(|&at| at > 0).unwrap_or(MAX_PAST));
        }
    }
}

impl Bucket {
    /// A cell's services, unless it has never had any. There is a roster only after a directory.
    pub async fn directory(
        &self,
        cell: &CellName,
    ) -> Result<Option<Versioned<Directory>>, BucketError> {
        let key = keys::services::directory(cell);
        match self.read_versioned(&key).await? {
            None if self.has(&keys::services::roster(cell)).await? => {
                self.read_versioned(&key).await?.map(Some).ok_or_else(|| Flaw::Missing.at(&key))
            }
            found => Ok(found),
        }
    }

    /// One deployment's spec.
    pub async fn service_spec(&self, part: Part) -> Result<Spec, BucketError> {
        self.read_section(&keys::part_blob(part.id, part.copy), part.blob.into()).await
    }
}
