//! Spools what has become of tasks: how they ended, or that they are given back.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::conclude::Conclusion;
use super::{Reconciler, is_cancelled};
use crate::state::{Entry, Event, State};

/// A job that could not be fetched stays away this long. Otherwise it would be dealt straight back.
const GIVE_UP_FOR: Duration = Duration::from_secs(60);

impl Reconciler<'_> {
    pub(super) fn report_concluded(&mut self, state: &mut State) -> io::Result<()> {
        while let Some((&id, conclusion)) = self.concluded.first_key_value() {
            match conclusion {
                Conclusion::NeverStarted => state.writing(|state| state.abandon(id))?,
                Conclusion::Report { entry, outputs } => {
                    // Results wait for company while more are sure to come.
                    let has_backlog = state.queued(entry.job) > 0;
                    let wait = if has_backlog {
                        self.daemon.worker.bucket.pace().coalesce
                    } else {
                        Duration::ZERO
                    };
                    state.report(entry, outputs, Instant::now() + wait)?;
                    self.daemon.wake.upload.notify_one();
                }
            }
            self.concluded.remove(&id);
            self.release(id);
        }
        Ok(())
    }

    /// Gives up, durably, the recalled and the cancelled tasks that have not started, or in a drain
    /// all of them.
    pub(super) fn give_back(&mut self, state: &mut State) -> io::Result<()> {
        let entries = state.assignments().filter_map(|(id, assignment)| {
            let unwanted = if is_cancelled(state, assignment.job) || state.drains_by().is_some() {
                &assignment.open
            } else {
                &assignment.recalled
            };
            let positions =
                Some(&state.waiting(id, assignment) & unwanted).filter(|it| !it.is_empty())?;
            let histories = state.progress().histories(id, assignment).within(&positions);
            let event = Event::GiveBack { positions, histories };
            Some(Entry {
                log: state.journal().log,
                assignment: id,
                job: assignment.job,
                event,
                bill: Default::default(),
            })
        });
        for entry in entries.collect::<Vec<_>>() {
            state.report(&entry, &Default::default(), Instant::now())?;
            self.bench.note_give_back(entry.job);
            if let Some(cause) = state.troubles.fetch.get(&entry.job) {
                let until = Instant::now() + GIVE_UP_FOR;
                self.given_up.entry(entry.job).or_insert((cause.clone(), until));
            }
            self.daemon.wake.upload.notify_one();
        }
        Ok(())
    }
}
