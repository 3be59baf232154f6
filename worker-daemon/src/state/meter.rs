//! How far each running sandbox has been billed, and the rows that say so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use bucket_layout::job::Outcome;
use bucket_layout::resident::{Account, Phase};
use bucket_layout::{LogId, Record, SandboxId};
use reporter::{Usage, kind};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::records::Bill;
use super::{Entry, Event, File, Identity, InstanceRecord, Running, State};
use crate::{RunTime, Worker};

/// Of the spool's, in a status. More only gather in an outage, when no status is written either.
const MAX_UNSENT_ROWS: usize = 10_000;

/// The last reading of each running sandbox. All but its last period are in the spool or the bucket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meter(BTreeMap<SandboxId, RunTime>);

impl Record for Meter {
    const KIND: [u8; 4] = *b"metr";
    const MAX_BYTES: u64 = 16 << 20;
}

/// Whom a VM runs for.
#[derive(Clone, Copy)]
pub(crate) enum Run<'a> {
    Task(&'a Running),
    Resident(&'a Account),
    Instance(&'a InstanceRecord),
}

impl Run<'_> {
    /// With an empty bill. In the reports, a long-lived sandbox or a service stands for a job.
    pub(super) fn entry(self, current: LogId) -> Entry {
        let (log, assignment, job) = match self {
            Self::Task(running) => (running.log, running.task.assignment, running.job.id),
            Self::Resident(account) => {
                (current, account.tenure, (*account.spec.id.as_bytes()).into())
            }
            Self::Instance(InstanceRecord { service, .. }) => {
                (current, (*service.as_bytes()).into(), (*service.as_bytes()).into())
            }
        };
        Entry { log, assignment, job, event: Event::Metered, bill: Bill::default() }
    }

    fn at_start(self, id: SandboxId, identity: &Identity, reading: RunTime) -> Usage {
        let (resources, terms, job, job_id, task_index) = match self {
            Self::Task(Running { job, task, task_index, .. }) => {
                (task.resources, &job.terms, job.name.clone(), job.whole_id(), *task_index)
            }
            Self::Resident(Account { spec, .. }) => {
                let name = spec.name.as_str().parse().expect("all names have one form");
                (spec.resources(), &spec.terms, name, (*spec.id.as_bytes()).into(), 0)
            }
            Self::Instance(InstanceRecord { service, spec, .. }) => {
                let name = spec.name.as_str().parse().expect("all names have one form");
                (spec.shape.size.resources(), &spec.terms, name, (*service.as_bytes()).into(), 0)
            }
        };
        Usage {
            sandbox_id: id,
            period_start: reading.started_at,
            billed_ms: 0,
            run_ms: 0,
            reserved_cpus: resources.cpus.0,
            reserved_memory_mib: resources.memory.0,
            tenant: terms.tenant.clone(),
            job,
            job_id,
            task_index,
            cell: identity.cell.clone(),
            worker: identity.name.clone(),
        }
    }
}

impl State {
    /// Reads every counter, and spools what the readings complete: a start, or an hour. Returns
    /// whether there was any.
    pub(crate) fn meter(&mut self, worker: &Worker) -> io::Result<bool> {
        let known: BTreeSet<_> = self.runs().map(|(id, _)| id).collect();
        self.meter.0.retain(|id, _| known.contains(id));
        let readings = self.runs().filter_map(|(id, run)| {
            let reading = match run {
                Run::Task(_) => worker.sandboxes.run_time(id)?,
                Run::Instance(_) | Run::Resident(Account { phase: Phase::Awake, .. }) => {
                    worker.lodging.as_ref()?.vms.run_time(id)?
                }
                Run::Resident(_) => return None,
            };
            let bill = self.bill(id, run, Some(reading), None);
            Some((id, reading, Entry { bill, ..run.entry(self.journal.log) }))
        });
        let readings = Vec::from_iter(readings);
        for (id, reading, entry) in &readings {
            if !entry.bill.events.is_empty() {
                self.report(
                    entry,
                    &Default::default(),
                    Instant::now() + worker.bucket.pace().coalesce,
                )?;
            }
            self.meter.0.insert(*id, *reading);
        }
        if !readings.is_empty() {
            self.writing(|state| state.folder.put(File::Meter, &state.meter.encode()))?;
        }
        Ok(!readings.is_empty())
    }

    /// What is new about a sandbox at a reading, or at its end. The counter never goes back: so one
    /// that vanished is billed to its last heartbeat, and a guest cannot deny what its host has seen.
    pub(crate) fn bill(
        &self,
        id: SandboxId,
        run: Run<'_>,
        reading: Option<RunTime>,
        end: Option<Outcome>,
    ) -> Bill {
        let last = self.meter.0.get(&id).copied();
        let Some(now) = last.into_iter().chain(reading).max_by_key(|it| it.elapsed) else {
            return Bill::default();
        };
        let start = run.at_start(id, &self.identity, now);
        let sent = last.map_or(0, |last| start.periods(last.elapsed).count() - 1);
        let mut usage = Vec::from_iter(start.periods(now.elapsed).skip(sent));
        let open = usage.pop().expect("a run has a period");

        let event = reporter::Event::of_sandbox;
        let began = start.periods(Duration::ZERO).filter(|_| last.is_none());
        let mut events = Vec::from_iter(began.map(|row| event(kind::SANDBOX_STARTED, &row, None)));
        events.extend(usage.iter().map(|row| event(kind::SANDBOX_RUNNING, row, None)));
        if end.is_some() {
            events.push(event(kind::SANDBOX_ENDED, &open, end));
            usage.push(open);
        }
        Bill { usage, events }
    }

    /// The usage that would be lost with this host: the open periods, and what is still in the spool.
    pub(crate) fn open_usage(&self) -> Vec<Usage> {
        let open = self.runs().filter_map(|(id, run)| {
            let reading = *self.meter.0.get(&id)?;
            run.at_start(id, &self.identity, reading).periods(reading.elapsed).last()
        });
        open.chain(self.spool.usage().take(MAX_UNSENT_ROWS).cloned()).collect()
    }

    fn runs(&self) -> impl Iterator<Item = (SandboxId, Run<'_>)> {
        let records = self.residents.values().map(|held| &held.record);
        let residents = records.filter_map(|it| Some((it.vm?.id, Run::Resident(&it.account))));
        let instances = self.instances.iter().map(|(&id, record)| (id, Run::Instance(record)));
        self.running
            .iter()
            .map(|(&id, running)| (id, Run::Task(running)))
            .chain(residents)
            .chain(instances)
    }
}
