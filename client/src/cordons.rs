//! Sets workers aside, and takes them back.

use bucket_layout::cordon::CordonsRecord;
use bucket_layout::{CellName, WorkerName, keys};

use crate::{Client, Error, MAX_TRIES, unless_conflict};

impl Client {
    /// Cordons workers or lifts their cordons, and loses no concurrent change. The planner sees it
    /// by itself.
    pub async fn set_cordons(
        &self,
        cell: &CellName,
        names: &[WorkerName],
        is_on: bool,
    ) -> Result<(), Error> {
        let key = keys::cordons(cell);
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace::<CordonsRecord>(&key).await?;
            let mut workers = record.map(|record| record.workers).unwrap_or_default();
            workers.retain(|name| !names.contains(name));
            workers.extend(names.iter().filter(|_| is_on).cloned());
            let record = CordonsRecord { workers, write: self.surroundings.id() };
            if unless_conflict(self.bucket.write(&key, &record, when).await)?.is_some() {
                return Ok(());
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("the list of cell {cell}'s cordons")))
    }
}
