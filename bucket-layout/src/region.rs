//! How buckets and cells are named across a fleet.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{CellName, FleetId, InvalidName, RegionName};

/// A bucket, as a record in another bucket refers to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// What its marker says. Only this identifies it: two fleet files may name it differently.
    pub fleet: FleetId,
    /// What the writer's fleet file called it, for when its marker cannot be read.
    pub region: Option<RegionName>,
}

impl From<FleetId> for Site {
    fn from(fleet: FleetId) -> Self {
        Self { fleet, region: None }
    }
}

/// `REGION/CELL`, or just `CELL`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CellAddress {
    /// None where there is no fleet file, or where any region will do.
    pub region: Option<RegionName>,
    /// Its name within the bucket.
    pub cell: CellName,
}

impl CellAddress {
    /// Whether a user who wrote this may have meant `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.cell == other.cell && (self.region.is_none() || self.region == other.region)
    }
}

impl From<CellName> for CellAddress {
    fn from(cell: CellName) -> Self {
        Self { region: None, cell }
    }
}

impl FromStr for CellAddress {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Ok(match text.split_once('/') {
            Some((region, cell)) => Self { region: Some(region.parse()?), cell: cell.parse()? },
            None => Self { region: None, cell: text.parse()? },
        })
    }
}

impl TryFrom<String> for CellAddress {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<CellAddress> for String {
    fn from(address: CellAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for CellAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.region.iter().try_for_each(|region| write!(f, "{region}/"))?;
        self.cell.fmt(f)
    }
}

/// Where a job may run. An empty list rules nothing out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// In one of these regions.
    pub regions: Vec<RegionName>,
    /// And in one of these cells.
    pub cells: Vec<CellAddress>,
}

impl Bounds {
    /// Whether the job may run in this cell.
    pub fn allow(&self, address: &CellAddress) -> bool {
        self.allow_region(address.region.as_ref())
            && (self.cells.is_empty() || self.cells.iter().any(|it| it.covers(address)))
    }

    /// Whether the job may run in some cell of this region.
    pub fn allow_region(&self, region: Option<&RegionName>) -> bool {
        let is_there = |it: &CellAddress| it.region.is_none() || it.region.as_ref() == region;
        (self.regions.is_empty() || region.is_some_and(|it| self.regions.contains(it)))
            && (self.cells.is_empty() || self.cells.iter().any(is_there))
    }
}
