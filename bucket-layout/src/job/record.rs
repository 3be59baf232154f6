//! The record that claims a job's name, and says which cell runs which of its tasks.
//!
//! One bucket is the job's *home*, and only the record there decides anything. Every other region
//! that could be reached has a record too, which counts for as long as the home has the same job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Job, Pause};
use crate::{Bounds, CellName, Digest, FleetId, JobId, Ranges, Record, Site, Terms, WriteId};

/// What a job's name stands for. It is changed by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    /// The whole job, with this bucket's copies of its parts. Its cell is that of the first portion.
    pub job: Job,
    /// How far its submission got.
    pub stage: Stage,
    /// Whether a user has paused it.
    pub pause: Pause,
    /// What this bucket is to it.
    pub role: Role,
    /// Where it may run.
    pub bounds: Bounds,
    /// Where it runs. The list only grows, and the first is in its home.
    pub portions: Vec<Portion>,
    /// The tasks that this bucket's portions were about to hand over, noted for a recovery.
    pub handed_over: BTreeMap<JobId, Ranges>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for JobRecord {
    const KIND: [u8; 4] = *b"job ";
    const MAX_BYTES: u64 = 4 << 20;

    fn absurdity(&self) -> Option<&'static str> {
        self.portions.is_empty().then_some("it runs nowhere")
    }
}

/// `Staging` leads to `Submitted` and perhaps `Cancelled`, or else to `Abandoned`. A job that has
/// finished gets there through `Removing`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Its blobs are being uploaded, and are safe from collection. Users do not see it yet.
    Staging,
    /// It holds the name until it is removed.
    Submitted,
    /// As submitted, and a user has asked that it stop.
    Cancelled,
    /// Its results are being deleted. Users no longer see it.
    Removing,
    /// Its submitter went away, or it is removed. The name is free, and the blobs may go.
    Abandoned,
}

/// What a bucket is to a job. `Signpost` may lead to `Stocking`, and that to `Copy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Its record decides, and it has the job's blobs.
    Home,
    /// It only knows that the name is taken, so that an outage of the home does not free it.
    Signpost,
    /// The blobs are being copied to it, and are safe from collection.
    Stocking,
    /// It has the blobs, and its cells may run portions.
    Copy,
}

/// Some of a job's tasks in one cell. To that cell it is a job like any other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portion {
    /// The cell's bucket.
    pub site: Site,
    /// The cell.
    pub cell: CellName,
    /// The tasks that it was given, including any that it handed over later.
    pub positions: Ranges,
    /// Its share of the job's limit.
    pub max_parallel: Option<u32>,
    /// The earlier portion that handed them over, if one did.
    pub taken_from: Option<usize>,
}

impl JobRecord {
    /// Of a job that one cell runs, and that was never paused.
    pub fn new(job: Job, site: Site, stage: Stage, write: WriteId) -> Self {
        let portions = vec![Portion {
            site,
            cell: job.cell.clone(),
            positions: job.positions.clone(),
            max_parallel: job.terms.max_parallel,
            taken_from: None,
        }];
        let (pause, bounds, handed_over) = Default::default();
        Self { job, stage, pause, role: Role::Home, bounds, portions, handed_over, write }
    }

    /// Whether the job exists as far as users are concerned, and this is its home.
    pub fn is_submitted(&self) -> bool {
        self.role == Role::Home && self.can_run_here()
    }

    /// Whether the job exists, and this bucket has its blobs.
    pub fn can_run_here(&self) -> bool {
        matches!(self.stage, Stage::Submitted | Stage::Cancelled)
            && matches!(self.role, Role::Home | Role::Copy)
    }

    /// The bucket whose record decides.
    pub fn home(&self) -> &Site {
        &self.portions[0].site
    }

    /// The numbers of the portions that run in a bucket.
    pub fn portions_in(&self, fleet: FleetId) -> impl Iterator<Item = usize> + '_ {
        (0..self.portions.len()).filter(move |&at| self.portions[at].site.fleet == fleet)
    }

    /// A portion as its cell knows it. Only the record in that cell's bucket names the right parts.
    pub fn job_of(&self, at: usize) -> Job {
        let Portion { cell, positions, max_parallel, .. } = self.portions[at].clone();
        let (id, job) = (self.id_of(at), self.job.clone());
        let portion_of = if at == 0 { job.portion_of } else { Some(job.id) };
        Job { id, portion_of, cell, positions, terms: Terms { max_parallel, ..job.terms }, ..job }
    }

    /// The tasks of a portion that later portions have taken.
    pub fn taken_from(&self, at: usize) -> Ranges {
        let takers = self.portions.iter().filter(|it| it.taken_from == Some(at));
        takers.fold(Ranges::default(), |taken, it| &taken | &it.positions)
    }

    /// The tasks of a portion that another cell may be running.
    pub fn leaving(&self, at: usize) -> Ranges {
        &self.taken_from(at) | self.handed_over.get(&self.id_of(at)).unwrap_or(&Ranges::default())
    }

    fn id_of(&self, at: usize) -> JobId {
        match at {
            0 => self.job.id,
            _ => Digest::of_parts([&self.job.id.as_bytes()[..], &(at as u64).to_le_bytes()])
                .shorten(),
        }
    }
}
