//! The registry is no service: it is every cell's capacity snapshot, read when it is needed.

use std::time::Duration;

use bucket_layout::capacity::Capacity;
use bucket_layout::head::{Head, Holder};
use bucket_layout::{BucketError, CellAddress, CellName, Site};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::{CONCURRENT_READS, Error, Fleet, Region};

/// A cell, as it last described itself.
#[derive(Debug, Clone)]
pub struct Listing {
    /// Which.
    pub address: CellAddress,
    /// Whether it may be given work. That compares two clocks, and so decides nothing else.
    pub health: Health,
    /// Its snapshot, if it has a readable one.
    pub capacity: Option<Capacity>,
    /// How old that is.
    pub age: Option<Duration>,
    pub(crate) site: Site,
}

/// Only a healthy cell is chosen for new work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// A planner keeps its snapshot fresh, and reports nothing wrong.
    Healthy,
    /// Its planner cannot publish, or its brake is on.
    Troubled,
    /// It has no planner, or only one that serves a single command.
    Stale,
}

impl Health {
    /// As in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Troubled => "troubled",
            Self::Stale => "stale",
        }
    }
}

impl Fleet {
    /// The cells of every region that answers.
    pub async fn cells(&self) -> Result<Vec<Listing>, Error> {
        let list = async |region: &Region| {
            let names = region.client.bucket.cells().await?;
            let reads = stream::iter(names).map(|name| region.listing(name));
            Ok(reads.buffered(CONCURRENT_READS).try_collect::<Vec<_>>().await?)
        };
        Ok(self.ask_all(list).await?.into_iter().flat_map(|(_, cells)| cells).collect())
    }
}

impl Region {
    /// The head shows within a lease that the planner has gone; the snapshot takes a minute.
    async fn listing(&self, cell: CellName) -> Result<Listing, BucketError> {
        let (bucket, surroundings) = (&self.client.bucket, &self.client.surroundings);
        let (head, capacity) =
            futures::join!(bucket.head(self.client.fleet, &cell), bucket.capacity(&cell));
        let (head, capacity) = (unless_flawed(head)?, unless_flawed(capacity)?);
        let is_renewed = |head: Head| {
            head.holder == Holder::Planner && surroundings.age(head.written_at) < head.timing.lease
        };
        let age = capacity.as_ref().map(|it| surroundings.age(it.written_at));
        let is_fresh = age.is_some_and(|age| age < Capacity::STALE_AFTER)
            && head.is_some_and(|head| is_renewed(head.record));
        let health = match &capacity {
            Some(capacity) if is_fresh && capacity.healthy => Health::Healthy,
            _ if is_fresh => Health::Troubled,
            _ => Health::Stale,
        };
        Ok(Listing { address: self.address(&cell), health, capacity, age, site: self.site() })
    }
}

fn unless_flawed<T>(read: Result<Option<T>, BucketError>) -> Result<Option<T>, BucketError> {
    match read {
        Err(error) if error.is_flaw() => Ok(None),
        read => read,
    }
}
