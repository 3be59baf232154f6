//! Promise 8: what is billed, against how long each VM truly ran.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::SandboxId;
use bucket_layout::keys::reports::{self as keys, TableName};
use bytes::Bytes;
use reporter::{Table, Usage};
use tokio::time::Instant;

use super::Referee;

/// A daemon that is frozen for less than this takes a reading before it hears of an end.
const TOLERANCE: Duration = Duration::from_millis(501);

#[derive(Default)]
pub(super) struct Runs(BTreeMap<SandboxId, Run>);

struct Run {
    began: Instant,
    ends: Instant,
    has_vanished: bool,
    /// Of a long-lived sandbox, whose bill stops some time between this and its VM's end.
    last_used: Option<Instant>,
    /// The highest count that any fresh file has had.
    billed: Duration,
}

impl Run {
    fn time(&self) -> Duration {
        self.ends.min(Instant::now()) - self.began
    }
}

impl Runs {
    pub(super) fn start(&mut self, id: SandboxId, ends: Instant) {
        let (began, billed) = (Instant::now(), Duration::ZERO);
        self.0.insert(id, Run { began, ends, has_vanished: false, last_used: None, billed });
    }

    pub(super) fn start_resident(&mut self, id: SandboxId) {
        self.start(id, Instant::now() + Duration::from_secs(u32::MAX.into()));
        self.note_use(id);
    }

    pub(super) fn note_use(&mut self, id: SandboxId) {
        self.0.entry(id).and_modify(|run| run.last_used = Some(Instant::now()));
    }

    pub(super) fn end(&mut self, id: SandboxId, has_vanished: bool) {
        if let Some(run) = self.0.get_mut(&id) {
            (run.ends, run.has_vanished) =
                (run.ends.min(Instant::now()), run.has_vanished | has_vanished);
        }
    }
}

impl Referee {
    pub(super) fn sees_usage(&mut self, key: &bucket_layout::keys::Key, bytes: &Bytes) {
        if !keys::is_fresh(TableName::Usage, &self.cell, key) {
            return;
        }
        for row in Usage::decode_fresh(bytes.clone()).unwrap() {
            let run = self.runs.0.get_mut(&row.sandbox_id).expect("only a VM that ran is billed");
            run.billed = run.billed.max(Duration::from_millis(row.run_ms));
            let time = run.time();
            let is_fair = run.billed <= time + TOLERANCE;
            self.demand(is_fair, || format!("promise 8: a VM ran {time:?}, and is billed {row:?}"));
        }
    }

    pub(crate) fn sees_instance(&mut self, vm: SandboxId) {
        self.runs.start_resident(vm);
    }

    pub(crate) fn sees_served(&mut self, vm: SandboxId) {
        self.runs.note_use(vm);
    }

    /// The most that all VMs may be billed by now.
    pub(crate) fn most_billable(&self) -> Duration {
        self.runs.0.values().map(|run| run.time() + TOLERANCE).sum()
    }

    /// Once all is reported: each run counted once. Every VM that did not vanish is billed in full.
    pub(crate) fn billed(&self) -> Duration {
        for (id, run) in self.runs.0.iter().filter(|(_, run)| !run.has_vanished) {
            let (time, billed) =
                (run.last_used.map_or(run.time(), |at| at - run.began), run.billed);
            assert!(
                billed + Duration::from_millis(1) >= time,
                "promise 8: {id} ran {time:?}, billed {billed:?}"
            );
        }
        self.runs.0.values().map(|run| run.billed).sum()
    }

    /// The VMs that ran to their end.
    pub(crate) fn whole_runs(&self) -> impl Iterator<Item = SandboxId> {
        self.runs.0.iter().filter(|(_, run)| !run.has_vanished).map(|(&id, _)| id)
    }
}
