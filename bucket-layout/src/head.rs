//! A cell's head: who plans it, and which plan is current. Its compare-and-swap is the only fence.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::task_list::Section;
use crate::{CellName, Flaw, FleetId, Record, Release, TermId, WriteId};

/// How many earlier terms a head remembers. A reader that slept through more must trust it.
const REMEMBERED_TERMS: usize = 16;

/// The one object that every worker of a cell polls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The bucket that it was written for.
    pub fleet: FleetId,
    /// The cell that it was written for.
    pub cell: CellName,
    /// Its place in the cell's history.
    pub revision: Revision,
    /// Where each recent term of this era ended, oldest first.
    pub earlier_terms: Vec<Revision>,
    /// Makes every write differ. A standby watches it move.
    pub write: WriteId,
    /// By the planner's clock.
    pub written_at: Timestamp,
    /// Who holds the lease.
    pub holder: Holder,
    /// The current plan. None before the first, and during a recovery.
    pub plan: Option<PlanRef>,
    /// What the planner asks of everyone else.
    pub timing: Timing,
    /// Where the holder takes nudges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<SocketAddr>,
    /// What wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
}

impl Record for Head {
    const KIND: [u8; 4] = *b"head";
    const MAX_BYTES: u64 = 16 << 10;
}

/// A point in a cell's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Counts recoveries. A later era overrules everything before it.
    pub era: u32,
    /// Counts terms.
    pub epoch: u64,
    /// Tells apart two terms with one epoch, as there are after a rollback.
    pub term: TermId,
    /// Rises with every plan.
    pub generation: u64,
}

/// Who holds a cell's lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    /// `holdfast planner`.
    Planner,
    /// A command that plans only while it runs.
    Command,
    /// `holdfast cell recover`, which asks every worker what it holds.
    Recovery,
    /// The last planner stopped in good order; the next need not wait.
    Nobody,
}

/// The rhythm of a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// Between a worker's polls of the head.
    pub poll: Duration,
    /// Within this, a standby replaces a dead planner.
    pub lease: Duration,
    /// A worker that is silent this long is lost.
    pub lost_after: Duration,
}

impl Timing {
    /// The default of `--lease`.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(15);
    /// The default of `--lost-after`.
    pub const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(90);

    /// A cell is idle once it has had no job and no new plan for so long.
    pub const IDLE_AFTER: Duration = Duration::from_secs(30);

    /// Between an idle worker's polls. Any longer would save cents, since heartbeats are then half
    /// of its cost.
    pub fn idle_poll(&self) -> Duration {
        self.slowed(2)
    }

    /// Between an idle planner's ticks, each of which lists twice. With [`Self::idle_poll`], this
    /// delays a cell's first task by at most six seconds.
    pub fn idle_tick(&self) -> Duration {
        self.slowed(3)
    }

    /// Only as far as leaves thirty polls in `lost_after`.
    fn slowed(&self, times: u32) -> Duration {
        (self.lost_after / 30).clamp(self.poll, self.poll * times)
    }

    /// The longest that a worker stays quiet, idle or backing off.
    pub fn heartbeat(&self) -> Duration {
        self.lost_after / 4
    }

    /// A worker that is silent this long gets no new work, and counts toward the brake.
    pub fn quiet_after(&self) -> Duration {
        self.lost_after / 2
    }

    fn is_sane(&self) -> bool {
        let sane = Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);
        [self.poll, self.lease, self.lost_after].iter().all(|period| sane.contains(period))
    }
}

/// Names a plan object. Plans sort in the order that they were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlanId {
    /// As in [`Revision`].
    pub era: u32,
    /// As in [`Revision`].
    pub generation: u64,
    /// Tells apart two tries at one generation.
    pub write: WriteId,
}

/// All that is needed to read any part of a plan by range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRef {
    /// The object.
    pub id: PlanId,
    /// The first object of its [chain](crate::plan_object). It needs none from before that.
    pub base: PlanId,
    /// How many index entries a log's id can hash to.
    pub slots: u32,
    /// A log's entry is among this many, from the one that it hashes to.
    pub window: u32,
    /// Its [`Ledger`](crate::plan_object::Ledger).
    pub ledger: Section,
}

impl Head {
    /// Whether this head is `seen`, or came after it in one unbroken history. It does not after a
    /// rollback, however many plans were published since.
    pub fn follows(&self, seen: &Revision) -> bool {
        if self.revision.era != seen.era {
            return self.revision.era > seen.era;
        }
        let mut terms = self.earlier_terms.iter().chain([&self.revision]).peekable();
        terms.peek().is_some_and(|oldest| seen.epoch < oldest.epoch)
            || terms.any(|end| end.term == seen.term && end.generation >= seen.generation)
    }

    /// Begins the next term, with the same plan.
    pub fn begin_term(&mut self, term: TermId) {
        self.earlier_terms.push(self.revision);
        self.earlier_terms.drain(..self.earlier_terms.len().saturating_sub(REMEMBERED_TERMS));
        self.revision =
            Revision { epoch: self.revision.epoch.saturating_add(1), term, ..self.revision };
    }

    pub(crate) fn check(&self, fleet: FleetId, cell: &CellName) -> Result<(), Flaw> {
        if self.fleet != fleet {
            Err(Flaw::Foreign("fleet"))
        } else if self.cell != *cell {
            Err(Flaw::Foreign("cell"))
        } else if !self.timing.is_sane() {
            Err(Flaw::Malformed("its periods are out of range".to_owned()))
        } else {
            Ok(())
        }
    }
}
