//! The workers that an operator has set aside.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Bucket, BucketError, CellName, Record, WorkerName, WriteId, keys};

/// The workers of a cell that get no work. They go by name, so a cordon outlasts a reinstall.
pub type Cordons = BTreeSet<WorkerName>;

/// A cell's cordons. Clients change it by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CordonsRecord {
    /// Which workers.
    pub workers: Cordons,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for CordonsRecord {
    const KIND: [u8; 4] = *b"crdn";
    /// Some 30,000 of the longest names.
    const MAX_BYTES: u64 = 4 << 20;
}

impl Bucket {
    /// A cell's cordons.
    pub async fn cordons(&self, cell: &CellName) -> Result<Cordons, BucketError> {
        let record = self.read::<CordonsRecord>(&keys::cordons(cell)).await?;
        Ok(record.map(|record| record.workers).unwrap_or_default())
    }
}
