//! The buckets that a user works with, some of which may not answer.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bucket_layout::store::StoreError;
use bucket_layout::{Bucket, BucketError, CellAddress, CellName, RegionName, Site, Surroundings};
use futures::future::join_all;
use tokio::time::timeout;

use crate::{Client, Error};

/// A region that takes longer to show its marker does not hold up the others.
const PATIENCE: Duration = Duration::from_secs(5);

/// A user's handle on every region. One bucket is a fleet of one region that has no name.
#[derive(Clone)]
pub struct Fleet {
    members: Arc<[Member]>,
    pub(crate) surroundings: Surroundings,
    /// Decides between two regions that each have a job of one name.
    pub(crate) preferred: Option<RegionName>,
}

struct Member {
    name: Option<RegionName>,
    bucket: Result<Bucket, BucketError>,
    /// How it last answered.
    state: Mutex<Result<Client, BucketError>>,
}

/// A region that has answered.
#[derive(Clone)]
pub struct Region {
    /// As in the fleet file.
    pub name: Option<RegionName>,
    /// Its bucket.
    pub client: Client,
}

/// A region that has not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    /// As in the fleet file.
    pub region: Option<RegionName>,
    /// Why not.
    pub error: BucketError,
}

impl Region {
    /// How records refer to it.
    pub fn site(&self) -> Site {
        Site { fleet: self.client.fleet, region: self.name.clone() }
    }

    /// How users refer to one of its cells.
    pub fn address(&self, cell: &CellName) -> CellAddress {
        CellAddress { region: self.name.clone(), cell: cell.clone() }
    }

    pub(crate) fn outage(&self, error: BucketError) -> Outage {
        Outage { region: self.name.clone(), error }
    }
}

impl Outage {
    /// In one line, without advice.
    pub fn cause(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().to_owned()
    }

    /// Whether its bucket answered, and is only not set up yet.
    pub fn is_new_bucket(&self) -> bool {
        matches!(self.error, BucketError::NoMarker(_))
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.region.iter().try_for_each(|region| write!(f, "region {region}: "))?;
        self.error.fmt(f)
    }
}

impl std::error::Error for Outage {}

impl From<Client> for Fleet {
    fn from(client: Client) -> Self {
        let (bucket, surroundings) = (Ok(client.bucket.clone()), client.surroundings.clone());
        let member = Member { name: None, bucket, state: Mutex::new(Ok(client)) };
        Self { members: [member].into(), surroundings, preferred: None }
    }
}

impl Fleet {
    /// Reads every bucket's marker. That none answers is no error yet.
    pub async fn connect(
        buckets: Vec<(Option<RegionName>, Result<Bucket, BucketError>)>,
        surroundings: Surroundings,
    ) -> Result<Self, Error> {
        let is_alone = buckets.len() == 1;
        let members = join_all(buckets.into_iter().map(async |(name, bucket)| {
            let state = Mutex::new(greet(&bucket, &surroundings, is_alone).await);
            Member { name, bucket, state }
        }));
        let fleet = Self { members: members.await.into(), surroundings, preferred: None };
        let regions = fleet.regions();
        for (at, region) in regions.iter().enumerate() {
            if let Some(twin) =
                regions[..at].iter().find(|it| it.client.fleet == region.client.fleet)
                && let (Some(one), Some(other)) = (&twin.name, &region.name)
            {
                return Err(Error::Input(format!(
                    "regions {one} and {other} are one bucket, or one is a copy of the other\n\
                     help: give each region a bucket or a prefix of its own"
                )));
            }
        }
        Ok(fleet)
    }

    /// Where two regions each have a job of one name, means this one's.
    pub fn preferring(self, preferred: Option<RegionName>) -> Self {
        Self { preferred, ..self }
    }

    /// The regions that answer, in the order of the fleet file.
    pub fn regions(&self) -> Vec<Region> {
        self.members.iter().filter_map(|member| member.region().ok()).collect()
    }

    /// The others.
    pub fn outages(&self) -> Vec<Outage> {
        self.members.iter().filter_map(|member| member.region().err()).collect()
    }

    /// The first region that answers.
    pub fn first(&self) -> Result<Region, Outage> {
        self.first_where(|_| true).expect("a fleet has a region")
    }

    /// Whether it has only one region.
    pub fn is_one_bucket(&self) -> bool {
        self.members.len() == 1
    }

    /// A region that a record refers to.
    pub fn region_at(&self, site: &Site) -> Result<Region, Outage> {
        self.member_at(site).map_or_else(|| Err(foreign(site)), Member::region)
    }

    /// What this user calls a cell that a record refers to.
    pub fn address(&self, site: &Site, cell: &CellName) -> CellAddress {
        let region = self.region_at(site).map_or_else(|_| site.region.clone(), |it| it.name);
        CellAddress { region, cell: cell.clone() }
    }

    /// Asks every region that answers. One that fails now joins the outages, unless all do.
    pub async fn ask_all<T>(
        &self,
        ask: impl AsyncFn(&Region) -> Result<T, Error>,
    ) -> Result<Vec<(Region, T)>, Error> {
        let asked = self.members.iter().filter_map(|member| Some((member, member.region().ok()?)));
        let asked = asked.map(async |(member, region)| (member, ask(&region).await, region));
        let mut answers = Vec::new();
        for (member, answer, region) in join_all(asked).await {
            match answer {
                Err(Error::Bucket(error)) if !error.is_flaw() && !self.is_one_bucket() => {
                    *member.state() = Err(error);
                }
                answer => answers.push((region, answer?)),
            }
        }
        self.first()?;
        Ok(answers)
    }

    /// The first of some regions that answers, or else why the first does not.
    pub(crate) fn first_where(
        &self,
        is_wanted: impl Fn(Option<&RegionName>) -> bool,
    ) -> Option<Result<Region, Outage>> {
        let wanted = self.members.iter().filter(|member| is_wanted(member.name.as_ref()));
        wanted.map(Member::region).min_by_key(Result::is_err)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = Option<&RegionName>> {
        self.members.iter().map(|member| member.name.as_ref())
    }

    /// Whether a site may be one of the regions.
    pub(crate) fn may_have(&self, site: &Site) -> bool {
        self.member_at(site).is_some()
    }

    /// As [`Self::region_at`], but tries again if it did not answer before.
    pub(crate) async fn reach(&self, site: &Site) -> Result<Region, Outage> {
        if let Some(member) = self.member_at(site).filter(|member| member.region().is_err()) {
            let state = greet(&member.bucket, &self.surroundings, self.is_one_bucket()).await;
            *member.state() = state;
        }
        self.region_at(site)
    }

    /// The member with that marker; or else the likeliest of those whose markers are unknown.
    fn member_at(&self, site: &Site) -> Option<&Member> {
        let rank = |member: &Member| match member.region() {
            Ok(region) => (region.client.fleet == site.fleet).then_some(0),
            Err(_) => Some(if member.name == site.region { 1 } else { 2 }),
        };
        let ranked = self.members.iter().filter_map(|member| Some((rank(member)?, member)));
        ranked.min_by_key(|&(rank, _)| rank).map(|(_, member)| member)
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |region: Region| match region.name {
            Some(name) => format!("region {name}"),
            None => region.client.bucket.to_string(),
        };
        f.write_str(&self.regions().into_iter().map(describe).collect::<Vec<_>>().join(" or "))
    }
}

impl Member {
    fn state(&self) -> MutexGuard<'_, Result<Client, BucketError>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn region(&self) -> Result<Region, Outage> {
        match self.state().clone() {
            Ok(client) => Ok(Region { name: self.name.clone(), client }),
            Err(error) => Err(Outage { region: self.name.clone(), error }),
        }
    }
}

async fn greet(
    bucket: &Result<Bucket, BucketError>,
    surroundings: &Surroundings,
    is_alone: bool,
) -> Result<Client, BucketError> {
    let bucket = bucket.clone()?;
    let answer = timeout(if is_alone { Duration::MAX } else { PATIENCE }, bucket.fleet()).await;
    let fleet = answer.map_err(|_| StoreError::Unavailable {
        bucket: bucket.to_string(),
        cause: format!("no answer in {} s", PATIENCE.as_secs()),
        help: "check the network, the region's `endpoint`, and that the server is up".to_owned(),
    })??;
    Ok(Client { bucket, fleet, surroundings: surroundings.clone() })
}

pub(crate) fn foreign(site: &Site) -> Outage {
    let error = StoreError::Unavailable {
        bucket: format!("whose holdfast.json says {}", site.fleet),
        cause: "it is not among those given".to_owned(),
        help: "pass --fleet with a file that lists it".to_owned(),
    };
    Outage { region: site.region.clone(), error: error.into() }
}
