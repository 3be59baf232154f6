//! All that a worker knows. Each change is written to the state folder, and only then believed.

mod folder;
mod hosting;
mod instances;
mod meter;
mod records;
mod residents;
mod spool;
mod status;
mod warm;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::head::{Head, Timing};
use bucket_layout::job::History;
use bucket_layout::plan::{Assignment, Slice, VerifiedSlice};
use bucket_layout::report::Manifest;
use bucket_layout::{
    AssignmentId, Digest, JobId, LogId, Ranges, Record, ResidentId, Resources, SandboxId,
};
use tokio::time::Instant;

use crate::Worker;
use crate::lobby::Lobby;
pub(crate) use folder::{File, Folder};
pub(crate) use hosting::Shelf;
pub(crate) use instances::{Expected, InstanceRecord};
use meter::Meter;
pub(crate) use meter::Run;
pub(crate) use records::{Bill, Entry, Event, Identity, Journal, Progress, Running};
pub(crate) use residents::{Held, Resident, ResidentVm, Work};
pub(crate) use spool::{Attachments, Spool, Spooled};
pub(crate) use status::Troubles;
use warm::Warm;

/// Longer than any task may run, and short enough to add to a clock.
const MAX_DRAIN: Duration = Duration::from_secs(366 * 24 * 3600);

pub(crate) struct State {
    folder: Folder,
    identity: Identity,
    journal: Journal,
    slice: Option<VerifiedSlice>,
    /// The journal's progress, and that of every entry in the spool.
    progress: Progress,
    spool: Spool,
    running: BTreeMap<SandboxId, Running>,
    pub(crate) residents: BTreeMap<ResidentId, Held>,
    pub(crate) shelves: BTreeMap<Digest, Shelf>,
    instances: BTreeMap<SandboxId, InstanceRecord>,
    /// Their requests, which have a lock of their own. This one is taken first.
    pub(crate) lobby: Arc<Lobby>,
    pub(crate) expected: Expected,
    /// The room that long-lived sandboxes wait for.
    pub(crate) awaited: Resources,
    /// What all those have or are about to, and so tasks may not.
    pub(crate) set_aside: Resources,
    /// Something about them that the status and their users have yet to hear.
    pub(crate) has_resident_news: bool,
    meter: Meter,
    pub(crate) troubles: Troubles,
    pub(crate) recovery: Recovery,
    /// The log may have a segment that the journal does not know of: its own, or a seal.
    pub(crate) doubts_log: bool,
    /// Where the planner takes nudges.
    pub(crate) planner: Option<SocketAddr>,
    /// It is leaving the cell, and stops what still runs then. That outlasts its log.
    drains_by: Option<Instant>,
}

/// A worker's part in `holdfast cell recover`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    None,
    /// It must first find out where its log ends.
    Asked,
    /// Its status says what it holds.
    Answering,
}

impl State {
    pub(crate) fn open(worker: &Worker, identity: Identity) -> io::Result<Self> {
        let folder = Folder(worker.disk.clone());
        let journal = match folder.read::<Journal>(File::Journal)? {
            Some(journal) => journal,
            None => {
                let (poll, lease, lost_after) =
                    (worker.bucket.pace().poll, Timing::DEFAULT_LEASE, Timing::DEFAULT_LOST_AFTER);
                let journal = Journal {
                    log: worker.surroundings.id(),
                    next_segment: 0,
                    revision: None,
                    timing: Timing { poll, lease, lost_after },
                    uploaded_through: 0,
                    uploaded: Progress::default(),
                    segments: BTreeMap::new(),
                    warm: Warm::default(),
                    commits: BTreeMap::new(),
                    told_era: 0,
                };
                folder.put(File::Journal, &journal.encode()).map(|()| journal)?
            }
        };
        let verify =
            |bytes| VerifiedSlice::new(bytes, identity.fleet, &identity.cell, journal.log).ok();
        let slice = folder.map(File::Plan)?.and_then(verify);

        let (mut progress, mut spooled) = (journal.uploaded.clone(), BTreeSet::new());
        let spool = Spool::open(&folder, journal.uploaded_through, |entry| {
            progress.apply(entry);
            spooled.extend(entry.sandbox());
        })?;
        let mut running = BTreeMap::new();
        for (file, _) in folder.list()? {
            let File::Running(id) = file else { continue };
            match folder.read::<Running>(file)?.filter(|_| !spooled.contains(&id)) {
                Some(record) => drop(running.insert(id, record)),
                None => folder.remove(file)?,
            }
        }
        let disk = folder.fill_reserve().err().map(|error| error.to_string());
        let troubles = Troubles { disk, ..Troubles::default() };
        let (recovery, doubts_log) = (Recovery::None, true);
        let drain = slice.as_ref().and_then(|slice| slice.drain);
        Ok(Self {
            drains_by: drain.map(|time| Instant::now() + time.min(MAX_DRAIN)),
            meter: folder.read(File::Meter)?.unwrap_or_default(),
            residents: residents::read(&folder)?,
            shelves: BTreeMap::new(),
            instances: instances::read(&folder, &spooled)?,
            lobby: Arc::default(),
            expected: Expected::default(),
            awaited: Resources::default(),
            set_aside: Resources::default(),
            has_resident_news: false,
            folder,
            identity,
            journal,
            slice,
            progress,
            spool,
            running,
            troubles,
            recovery,
            doubts_log,
            planner: None,
        })
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    /// The last known good plan.
    pub(crate) fn slice(&self) -> Option<&VerifiedSlice> {
        self.slice.as_ref()
    }

    pub(crate) fn drains_by(&self) -> Option<Instant> {
        self.drains_by
    }

    /// A drain only ever comes to an earlier end.
    pub(crate) fn drain_within(&mut self, time: Duration) {
        let end = Instant::now() + time.min(MAX_DRAIN);
        self.drains_by = Some(self.drains_by.map_or(end, |earlier| earlier.min(end)));
    }

    /// Only a hint, so it reaches the disk with the journal's next write.
    pub(crate) fn warm(&mut self) -> &mut Warm {
        &mut self.journal.warm
    }

    pub(crate) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(crate) fn spool(&self) -> &Spool {
        &self.spool
    }

    pub(crate) fn running(&self) -> &BTreeMap<SandboxId, Running> {
        &self.running
    }

    pub(crate) fn assignments(&self) -> impl Iterator<Item = (AssignmentId, &Assignment)> {
        self.slice
            .iter()
            .flat_map(|slice| &slice.assignments)
            .map(|(&id, assignment)| (id, assignment))
    }

    /// The tasks of an assignment that are neither settled nor running.
    pub(crate) fn waiting(&self, id: AssignmentId, assignment: &Assignment) -> Ranges {
        let running =
            self.running.values().filter(|it| it.task.assignment == id).map(|it| it.task.position);
        &self.progress.unsettled(id, assignment) - &running.collect()
    }

    /// A task's past, as the plan and this worker know it.
    pub(crate) fn history(&self, id: AssignmentId, position: u32) -> History {
        let assignment = self.slice.as_ref().and_then(|slice| slice.assignments.get(&id));
        assignment.map(|it| self.progress.histories(id, it).of(position)).unwrap_or_default()
    }

    pub(crate) fn queued(&self, job: JobId) -> u64 {
        let of_job = self.assignments().filter(|(_, assignment)| assignment.job == job);
        of_job.map(|(id, assignment)| self.waiting(id, assignment).len()).sum()
    }

    /// Believes a head, and the slice that it leads to if that has changed.
    pub(crate) fn accept(&mut self, head: &Head, slice: Option<VerifiedSlice>) -> io::Result<()> {
        let journal =
            Journal { revision: Some(head.revision), timing: head.timing, ..self.journal.clone() };
        // A later generation with the same slice changes nothing that a restart would need.
        let must_last =
            |journal: &Journal| (journal.revision.map(|it| it.era), journal.timing.lost_after);
        if slice.is_some() || must_last(&journal) != must_last(&self.journal) {
            self.write_journal(journal)?;
        } else {
            self.journal = journal;
        }
        let Some(slice) = slice else { return Ok(()) };
        self.writing(|state| state.folder.put(File::Plan, slice.bytes()))?;
        let Identity { fleet, cell, .. } = &self.identity;
        let mapped = self.folder.map(File::Plan)?.unwrap_or_default();
        let slice =
            VerifiedSlice::new(mapped, *fleet, cell, self.journal.log).map_err(io::Error::other)?;
        self.trim_to(&slice);
        self.has_resident_news |= self.orders().is_some_and(|orders| *orders != slice.orders);
        slice.drain.into_iter().for_each(|time| self.drain_within(time));
        self.slice = Some(slice);
        Ok(())
    }

    fn trim_to(&mut self, slice: &Slice) {
        self.progress.trim_to(slice);
        self.journal.uploaded.trim_to(slice);
        self.journal.segments.retain(|job, _| slice.jobs.contains_key(job));
    }

    /// Records a sandbox, which may then be started.
    pub(crate) fn begin(&mut self, id: SandboxId, running: Running) -> io::Result<()> {
        let file = File::Running(id);
        self.writing(|state| state.folder.put(file, &running.encode()))
            .inspect_err(|_| drop(self.folder.remove(file)))?;
        self.running.insert(id, running);
        Ok(())
    }

    /// Forgets a sandbox whose task never started, or is to be thrown away.
    pub(crate) fn abandon(&mut self, id: SandboxId) -> io::Result<()> {
        self.folder.remove(File::Running(id))?;
        self.running.remove(&id);
        Ok(())
    }

    /// Spools an entry, and forgets the sandbox that it is about, which may then be released.
    pub(crate) fn report(
        &mut self,
        entry: &Entry,
        outputs: &Attachments,
        due: Instant,
    ) -> io::Result<()> {
        self.writing(|Self { spool, folder, .. }| {
            spool.append(entry, outputs, due, || {
                entry.record().map_or(Ok(()), |file| folder.remove(file))
            })
        })?;
        self.progress.apply(entry);
        entry.sandbox().map(|id| (self.running.remove(&id), self.instances.remove(&id)));
        Ok(())
    }

    /// Takes entries out of the spool, since they are in the bucket: in the next segment, if there
    /// is a manifest.
    pub(crate) fn uploaded(
        &mut self,
        batch: &[Spooled],
        manifest: Option<&Manifest>,
    ) -> io::Result<()> {
        let mut journal = self.journal.clone();
        for spooled in batch {
            journal.uploaded.apply(&spooled.entry);
            journal.uploaded_through = spooled.number;
        }
        if let Some(manifest) = manifest {
            for settlement in manifest.settled.iter().filter(|it| !it.finished.is_empty()) {
                journal.segments.entry(settlement.job).or_default().insert(journal.next_segment);
            }
            journal.note_commits(&manifest.accounts);
            journal.commits.retain(|id, _| self.residents.contains_key(id));
            journal.next_segment += 1;
            self.has_resident_news |= !manifest.accounts.is_empty();
        }
        self.write_journal(journal)?;
        self.spool.drop_through(self.journal.uploaded_through);
        Ok(())
    }

    /// Gives up a log that has ended, and with it all that was assigned to it. What runs, runs on.
    pub(crate) fn begin_log(&mut self, log: LogId) -> io::Result<()> {
        self.carry_residents_over()?;
        let (uploaded, segments, commits) = Default::default();
        self.write_journal(Journal {
            log,
            next_segment: 0,
            uploaded,
            segments,
            commits,
            ..self.journal.clone()
        })?;
        (self.slice, self.progress, self.troubles.log) = Default::default();
        Ok(())
    }

    /// Tries whether a disk that refused a write takes one again.
    pub(crate) fn try_disk(&mut self) {
        self.troubles.disk = self.folder.fill_reserve().err().map(|error| error.to_string());
    }

    fn write_journal(&mut self, journal: Journal) -> io::Result<()> {
        self.writing(|state| state.folder.put_at_any_cost(File::Journal, &journal.encode()))?;
        self.journal = journal;
        Ok(())
    }

    /// Any write that fails stops new starts, until [`Self::try_disk`] succeeds.
    pub(crate) fn writing(
        &mut self,
        write: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        write(self).inspect_err(|error| self.troubles.disk = Some(error.to_string()))
    }
}
