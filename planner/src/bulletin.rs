//! Tells the bucket's readers how a cell stands: its capacity snapshot, and the history of its demand.

use std::fmt::Display;
use std::time::Duration;

use bucket_layout::Vital;
use bucket_layout::capacity::Capacity;
use reporter::{Demand, MINUTE, floor, publish};
use tokio::time::Instant;

use crate::Cell;

/// A reader may count on a snapshot every 30 s; this leaves room for a slow tick.
const REFRESH: Duration = Duration::from_secs(20);

/// A day, for an outage of writes alone.
const MAX_UNSENT_ROWS: usize = 24 * 60;

pub(crate) struct Bulletin<'a> {
    cell: &'a Cell,
    written: Option<(Capacity, Instant)>,
    /// A row for each minute: that of its largest backlog. The last is still open.
    demand: Vec<Demand>,
}

impl<'a> Bulletin<'a> {
    pub(crate) fn new(cell: &'a Cell) -> Self {
        Self { cell, written: None, demand: Vec::new() }
    }

    /// Whether a snapshot is worth making.
    pub(crate) fn is_due(&self) -> bool {
        let coalesce = self.cell.bucket.pace().coalesce;
        self.written.as_ref().is_none_or(|(_, at)| at.elapsed() >= coalesce)
    }

    /// `trouble` is what the planner has worked around.
    pub(crate) async fn post(&mut self, capacity: Capacity, trouble: Option<String>) {
        self.cell.surroundings.tell(Vital::Planned(&capacity));
        self.note_demand(&capacity).await;
        self.write(Capacity { trouble, ..capacity }).await;
    }

    /// Says where `holdfast health` looks why nothing is being published.
    pub(crate) async fn confess(&mut self, cause: &(impl Display + Sync)) {
        let last = self.written.as_ref().map(|(capacity, _)| capacity.clone());
        let last = last.unwrap_or_else(|| Capacity::empty(self.cell.name.clone()));
        let (written_at, trouble) = (self.cell.surroundings.now(), Some(cause.to_string()));
        self.write(Capacity { written_at, healthy: false, trouble, ..last }).await;
    }

    /// Uploads the demand so far.
    pub(crate) async fn flush(&mut self) {
        if publish(&self.cell.bucket, &self.cell.name, None, &self.demand).await.is_ok() {
            self.demand.clear();
        }
    }

    async fn write(&mut self, capacity: Capacity) {
        let is_stale = self.written.as_ref().is_none_or(|(last, at)| {
            at.elapsed() >= REFRESH
                || Capacity { written_at: capacity.written_at, ..last.clone() } != capacity
        });
        if is_stale && self.is_due() && self.cell.bucket.write_capacity(&capacity).await.is_ok() {
            self.written = Some((capacity, Instant::now()));
        }
    }

    async fn note_demand(&mut self, capacity: &Capacity) {
        let row = Demand {
            period_start: floor(capacity.written_at, MINUTE),
            cell: self.cell.name.clone(),
            workers: capacity.workers,
            wanted_workers: capacity.wanted_workers,
            backlog_tasks: capacity.backlog_tasks,
            backlog_cpus: capacity.backlog.cpus,
            backlog_memory_mib: capacity.backlog.memory_mib,
        };
        match self.demand.last_mut() {
            Some(open) if open.period_start == row.period_start => {
                if row.backlog_tasks >= open.backlog_tasks {
                    *open = row;
                }
            }
            _ => {
                self.flush().await;
                self.demand.drain(..self.demand.len().saturating_sub(MAX_UNSENT_ROWS));
                self.demand.push(row);
            }
        }
    }
}
