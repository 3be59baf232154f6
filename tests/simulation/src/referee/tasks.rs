//! Promises 3, 4 and 6: when a task may start, when its VM may be ended, and what its result says.

use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::job::{MAX_LOSSES, Outcome};
use bucket_layout::plan::Plan;
use bucket_layout::{JobName, LogId, Ranges, SandboxId, keys};
use bytes::Bytes;
use reporter::{Row, Segment};
use tokio::time::Instant;
use worker_daemon::Ending;

use super::Referee;
use crate::fakes::vms::stdout_of;
use crate::world::Objects;

/// A job, and an index in its list. A simulated job keeps its sizes in order, so that is also the position.
pub(crate) type TaskName = (JobName, u64);

#[derive(Default)]
pub(super) struct Tasks {
    /// All that any published plan has given each log.
    grants: BTreeMap<(LogId, JobName), Ranges>,
    attempts: BTreeMap<SandboxId, Attempt>,
    by_task: BTreeMap<TaskName, Vec<SandboxId>>,
    accepted: BTreeMap<TaskName, Row>,
    sealed: BTreeSet<LogId>,
    cancelled: BTreeSet<JobName>,
}

struct Attempt {
    task: TaskName,
    log: Option<LogId>,
    ends: Instant,
    ending: Ending,
    has_vanished: bool,
}

impl Referee {
    pub(crate) fn accepted(&self) -> &BTreeMap<TaskName, Row> {
        &self.tasks.accepted
    }

    /// The tasks that have ended, and have no result yet.
    pub(crate) fn unreported(&self) -> Vec<TaskName> {
        let ended = self.tasks.attempts.values().filter(|attempt| attempt.ends <= Instant::now());
        ended
            .map(|attempt| attempt.task.clone())
            .filter(|task| !self.tasks.accepted.contains_key(task))
            .collect()
    }

    pub(crate) fn starts(&self) -> usize {
        self.tasks.attempts.len()
    }

    pub(crate) fn sees_cancel(&mut self, job: &JobName) {
        self.tasks.cancelled.insert(job.clone());
    }

    pub(crate) fn sees_loss(&mut self, id: SandboxId) {
        self.tasks.attempts.entry(id).and_modify(|attempt| attempt.has_vanished = true);
    }

    pub(crate) fn sees_stop(&mut self, id: SandboxId) {
        let attempt = self.tasks.attempts.get_mut(&id).unwrap();
        attempt.ending = Ending::Stopped;
        let was_asked = self.tasks.cancelled.contains(&attempt.task.0);
        self.demand(was_asked, || {
            format!("promises 3 and 4: sandbox {id} was ended, and nobody had asked")
        });
    }

    pub(crate) fn sees_start(
        &mut self,
        log: Option<LogId>,
        id: SandboxId,
        task: TaskName,
        (ends, ending): (Instant, Ending),
    ) {
        // A worker that was declared lost runs on until it finds out, and that harms nobody.
        if !self.is_restored && !self.is_sealed(log) {
            let grant = log.and_then(|log| self.tasks.grants.get(&(log, task.0.clone())));
            let is_granted = grant.is_some_and(|grant| grant.contains(task.1 as u32));
            self.demand(is_granted, || {
                format!("promise 4: {log:?} started {task:?}, which no plan gave it")
            });
            let is_first = !self.tasks.accepted.contains_key(&task)
                && self.attempts_at(&task).all(|it| self.is_lost(it));
            self.demand(is_first, || {
                format!("promise 6: {log:?} started {task:?} again, though nothing was lost")
            });
        }
        self.tasks.by_task.entry(task.clone()).or_default().push(id);
        self.tasks.attempts.insert(id, Attempt { task, log, ends, ending, has_vanished: false });
    }

    pub(super) fn sees_grants(&mut self, plan: &Plan) {
        for (&id, log) in &plan.logs {
            for assignment in log.assignments.values() {
                let job = plan.jobs[&assignment.job].job.name.clone();
                *self.tasks.grants.entry((id, job)).or_default() |= &assignment.open;
            }
        }
    }

    pub(super) fn sees_segment(
        &mut self,
        objects: &Objects,
        log: LogId,
        number: u32,
        bytes: &Bytes,
    ) {
        let segment = Segment::decode(bytes.clone()).unwrap();
        let follows =
            number == 0 || objects.contains_key(&keys::segment(&self.cell, log, number - 1));
        self.demand(follows && !self.is_sealed(Some(log)), || {
            format!("promise 6: log {log} goes on after a seal or a hole")
        });
        self.tasks.sealed.extend(segment.manifest.seal.then_some(log));
        for row in segment.rows().unwrap() {
            let task = (row.job.clone(), row.task_index);
            let has_its_output =
                row.blobs().all(|blob| objects.contains_key(&keys::output(row.job_id, blob)));
            self.demand(has_its_output && self.is_true(&task, &row), || {
                format!("promise 3: this never happened: {row:?}")
            });
            let is_only = self.tasks.accepted.insert(task.clone(), row).is_none();
            self.demand(is_only, || format!("promise 6: {task:?} has two accepted results"));
        }
    }

    /// Whether a row says what became of its task.
    pub(crate) fn is_true(&self, task: &TaskName, row: &Row) -> bool {
        let attempt = row.sandbox_id.and_then(|id| Some((id, self.tasks.attempts.get(&id)?)));
        let ran = attempt.filter(|(id, it)| {
            it.task == *task && row.stdout == String::from_utf8_lossy(&stdout_of(*id))
        });
        match (row.outcome, ran.map(|(_, attempt)| &attempt.ending)) {
            (Outcome::Succeeded, Some(Ending::Exited(0)))
            | (Outcome::TimedOut, Some(Ending::TimedOut)) => true,
            (Outcome::Failed, Some(&Ending::Exited(code))) => {
                code != 0 && row.exit_code == Some(code)
            }
            (Outcome::Cancelled, None | Some(Ending::Stopped)) => {
                self.tasks.cancelled.contains(&task.0)
            }
            // A status may list a sandbox that was still starting, which the referee does not count.
            (Outcome::WorkerLost, None) => {
                row.attempt >= MAX_LOSSES
                    && self.attempts_at(task).all(|it| self.is_restored || self.is_lost(it))
            }
            _ => false,
        }
    }

    fn attempts_at(&self, task: &TaskName) -> impl Iterator<Item = &Attempt> {
        self.tasks.by_task.get(task).into_iter().flatten().map(|id| &self.tasks.attempts[id])
    }

    fn is_lost(&self, attempt: &Attempt) -> bool {
        attempt.has_vanished || self.is_sealed(attempt.log)
    }

    fn is_sealed(&self, log: Option<LogId>) -> bool {
        log.is_some_and(|log| self.tasks.sealed.contains(&log))
    }
}
