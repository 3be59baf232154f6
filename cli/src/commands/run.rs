//! `holdfast run`.

use std::pin::pin;
use std::time::Duration;

use bucket_layout::CellName;
use bucket_layout::job::JobRecord;
use client::{Draft, Fleet, Overview, PortionView, Region};

use super::only::Only;
use super::submit::{Submit, connect, describe};
use super::wait::{Terms, indexed};
use crate::connect::Globals;
use crate::embedded::{self, Seat};
use crate::failure::{Exit, Failure, Outcome};
use crate::machine::{self, Machine};
use crate::{folders, output, signals};

/// That a cell has no planner or worker is not worth a warning while its own are starting.
const START_UP: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    submit: Submit,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    here: Here,
}

/// How to wait for a job, and how to run it if nobody else does.
#[derive(clap::Args)]
pub(super) struct Here {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten, next_help_heading = "Options of its own worker, if it starts one")]
    machine: Machine,
}

impl Run {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        if self.submit.dry_run {
            return self.submit.run(globals).await;
        }
        let file = self.submit.load(globals, self.only.task.clone())?;
        let draft = Draft::read(&file, folders::cache)?;
        let fleet = connect(globals, &draft).await?;
        if self.only.task.is_some() {
            let only =
                self.only.run(globals, &fleet, draft, (&self.submit, &file), &self.here.machine);
            return signals::interruptible(only).await;
        }
        let import = async |draft: &mut Draft, existing: Option<&JobRecord>| {
            self.submit.import(&fleet, &file, draft, existing).await
        };
        self.here.run(globals, &fleet, draft, import).await
    }
}

impl Here {
    /// `import` completes the draft, and is shown the same job if that exists.
    pub(super) async fn run(
        &self,
        globals: &Globals,
        fleet: &Fleet,
        mut draft: Draft,
        import: impl AsyncFnOnce(&mut Draft, Option<&JobRecord>) -> Result<(), Failure>,
    ) -> Outcome {
        let existing = fleet.rehearse(&draft).await?;
        let seen = match &existing {
            Some(record) => Some(fleet.look(record).await?),
            None => None,
        };
        let is_over = seen.as_ref().is_some_and(|seen| seen.finished_at().is_some());
        // Before the submit, so that a machine with no QEMU leaves no job behind.
        let sole = sole_cell(fleet, &draft, seen.as_ref()).await?;
        let mut seat = match &sole {
            Some((region, cell)) => Seat::new(globals, region, cell, &self.machine)?,
            None => None,
        };
        let embedded = match &mut seat {
            Some(seat) => seat.try_take().await?,
            None => None,
        };
        if embedded.is_some() {
            self.machine.check(&draft)?;
            machine::check_arch_of(fleet, &draft).await?;
            draft.bounds.cells = sole.iter().map(|(region, cell)| region.address(cell)).collect();
        } else if self.machine.grants_secrets()
            && !is_over
            && !seat.as_ref().is_some_and(Seat::is_taken)
        {
            tracing::warn!("the job's cell has workers of its own, and only their secrets count");
        }

        let stop = signals::stop_token()?;
        let submit = async {
            import(&mut draft, existing.as_ref()).await?;
            Ok::<_, Failure>(fleet.submit(&draft).await?)
        };
        let submission =
            stop.run_until_cancelled(submit).await.ok_or_else(Failure::interrupted)??;
        // Its packed inputs may be large.
        drop(draft);
        let record = &submission.record;
        let portion = sole.and_then(|sole| open_portion_in(&sole, record, seen.as_ref()));
        let (seat, portion) = (seat.filter(|_| portion.is_some()), portion.unwrap_or_default());
        let job = &record.job_of(portion);
        if submission.is_new || is_over {
            output::note(describe(fleet, &submission));
        } else {
            output::note(format_args!(
                "resuming {}, which was already submitted at {:.0}",
                job.name, job.submitted_at
            ));
        }
        if seat.as_ref().is_some_and(Seat::is_taken) {
            output::note(embedded::TAKEN);
        }
        let patience = if embedded.is_some() || seat.as_ref().is_some_and(Seat::is_taken) {
            START_UP
        } else {
            Duration::ZERO
        };
        let mut waiting =
            pin!(stop.run_until_cancelled(self.terms.wait(globals, fleet, record, patience)));
        let is_embedded = embedded.is_some();
        let progress = match (embedded, seat) {
            (Some(embedded), _) => {
                embedded.check_cache(job)?;
                embedded.serve(job.id, until_indexed(fleet, portion, waiting)).await?
            }
            (None, None) => waiting.await,
            (None, Some(mut seat)) => tokio::select! {
                biased;
                progress = &mut waiting => progress,
                embedded = seat.take() => {
                    machine::check_arch(job.arch)?;
                    output::note("running the rest of the job here");
                    embedded?.serve(job.id, until_indexed(fleet, portion, waiting)).await?
                }
            },
        };
        let Some(progress) = progress else {
            let help =
                format!("run it again to resume, or end it with `holdfast cancel {}`", job.name);
            return Err(Failure::new(
                Exit::Interrupted,
                format_args!("interrupted; the results so far are kept\nhelp: {help}"),
            ));
        };
        let progress = progress?;
        if is_embedded && !progress.is_complete() {
            output::note("its own worker has stopped with it; run it again to resume");
        }
        self.terms.conclude(globals, &progress)
    }
}

/// The one cell in which all of a job's remaining work is, or would go. Only that could run here.
async fn sole_cell(
    fleet: &Fleet,
    draft: &Draft,
    existing: Option<&Overview>,
) -> Result<Option<(Region, CellName)>, Failure> {
    let cells = match existing {
        Some(seen) => {
            let open = seen.portions.iter().filter(|it| is_open(it));
            open.map(|it| Some((it.region.clone().ok()?, it.job.cell.clone()))).collect()
        }
        None => Vec::from_iter(fleet.foresee(draft).await?.into_iter().map(Some)),
    };
    Ok(<[_; 1]>::try_from(cells).ok().and_then(|[only]| only))
}

/// Which of a job's portions is in that cell, unless it has finished.
fn open_portion_in(
    (region, cell): &(Region, CellName),
    record: &JobRecord,
    seen: Option<&Overview>,
) -> Option<usize> {
    record.portions.iter().enumerate().position(|(at, portion)| {
        (portion.site.fleet, &portion.cell) == (region.client.fleet, cell)
            && seen.and_then(|it| it.portions.get(at)).is_none_or(is_open)
    })
}

fn is_open(portion: &PortionView) -> bool {
    portion.progress.finished_at.is_none()
}

/// An embedded planner stays until it has seen its portion finish, since no other will.
async fn until_indexed(
    fleet: &Fleet,
    portion: usize,
    waiting: impl Future<Output = Option<Result<Overview, Failure>>>,
) -> Option<Result<Overview, Failure>> {
    match waiting.await? {
        Ok(seen) if seen.is_complete() => {
            Some(Ok(indexed(fleet, &seen.record, portion).await.unwrap_or(seen)))
        }
        other => Some(other),
    }
}
