//! `holdfast wait`, and the waiting that `run` and `results --follow` do.

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::{Job, JobRecord, Outcome as TaskOutcome};
use bucket_layout::{JobName, keys};
use client::{Client, Follower, Progress};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::JobReport;
use crate::output;
use crate::progress::Meter;

/// One damaged read may be the read's fault. So many in a row are the object's.
const MAX_FLAWED_LOOKS: u32 = 4;

/// Ample for a planner to take in a job's last result, or to write the verdicts of an ordinary one.
const INDEX_PATIENCE: Duration = Duration::from_secs(20);

const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Wait {
    /// The job's name
    job: JobName,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub(super) struct Terms {
    /// Give up waiting after this long, such as 10m
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Exit with 0 even if tasks failed, timed out or ran out of memory
    #[arg(long)]
    allow_failures: bool,
}

impl Wait {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let client = globals.client().await?;
        let record = client.job(&self.job).await?;
        let progress = self.terms.wait(&client, &record.job, Duration::ZERO).await?;
        self.terms.conclude(globals, &record, &progress)
    }
}

impl Terms {
    /// Shows the job's progress until it is complete or the time is up.
    pub(super) async fn wait(
        &self,
        client: &Client,
        job: &Job,
        patience: Duration,
    ) -> Result<Progress, Failure> {
        let (mut looks, mut meter) = (Looks::new(client, job), Meter::new(job, patience));
        // The first look is outside the time-out, so that even `--timeout 0s` has an answer.
        let mut latest = looks.next().await?;
        let follow = async {
            while !latest.is_complete {
                let view = latest.cell.as_ref();
                meter.show(&latest.results.tally, view.map_or(0, |view| view.running(job.id)));
                meter.warn_of(&view.map(|view| view.obstacles(job)).unwrap_or_default());
                latest = looks.next().await?;
            }
            Ok::<_, Failure>(())
        };
        timeout(self.timeout.unwrap_or(Duration::MAX), follow).await.unwrap_or(Ok(()))?;
        Ok(latest)
    }

    pub(super) fn conclude(
        &self,
        globals: &Globals,
        record: &JobRecord,
        progress: &Progress,
    ) -> Outcome {
        let (name, tally) = (&record.job.name, &progress.results.tally);
        let printed = if globals.json {
            output::json(&JobReport::new(record, progress))
        } else {
            output::line(format_args!(
                "{name}: {tally}{}",
                if progress.is_complete { "" } else { " so far" }
            ))
        };
        let unsuccessful = tally.count(|outcome| outcome != TaskOutcome::Succeeded);
        if unsuccessful > 0 {
            output::note(format_args!(
                "help: see `holdfast results {name} --failed`, and `holdfast logs {name} TASK`"
            ));
        }
        if !progress.is_complete {
            return Err(Failure::new(
                Exit::TimedOut,
                format_args!(
                    "timed out with {} of {} done\nhelp: the job is not cancelled; see `holdfast status {name}`",
                    tally.total(),
                    output::count(record.job.tasks.count().into(), "task")
                ),
            ));
        }
        let unforgiven =
            if self.allow_failures { tally.count(|outcome| !outcome.ran()) } else { unsuccessful };
        if unforgiven > 0 { Ok(Exit::No) } else { printed.map(|()| Exit::Done) }
    }
}

/// Waits a while for a planner to write a job's index, which is a moment after its last result.
pub(super) async fn indexed(client: &Client, job: &Job) -> Option<Progress> {
    let mut looks = Looks::new(client, job);
    let wait = async {
        loop {
            let progress = looks.next().await.ok()?;
            if progress.finished_at.is_some() {
                return Some(progress);
            }
        }
    };
    timeout(INDEX_PATIENCE, wait).await.ok()?
}

/// Looks at a job again and again, at its bucket's pace, and sits out outages.
pub(super) struct Looks<'a> {
    client: &'a Client,
    follower: Follower,
    hint: Arc<Notify>,
    is_first: bool,
}

impl<'a> Looks<'a> {
    pub(super) fn new(client: &'a Client, job: &Job) -> Self {
        let hint = client.bucket.watch([&keys::cell(&job.cell), &keys::statuses(&job.cell)]);
        Self { client, follower: Follower::new(client, job), hint, is_first: true }
    }

    pub(super) async fn next(&mut self) -> Result<Progress, Failure> {
        let (pace, surroundings) = (self.client.bucket.pace(), &self.client.surroundings);
        if std::mem::take(&mut self.is_first) {
            return Ok(self.follower.look().await?);
        }
        sleep(pace.rewrite).await;
        let _ = timeout(
            surroundings.jitter(pace.poll).saturating_sub(pace.rewrite),
            self.hint.notified(),
        )
        .await;
        let (mut failures, mut flaws) = (0, 0);
        loop {
            let error = match self.follower.look().await {
                Ok(progress) => return Ok(progress),
                Err(error) => error,
            };
            (failures, flaws) = (failures + 1, flaws + u32::from(error.is_flaw()));
            if flaws == MAX_FLAWED_LOOKS {
                return Err(error.into());
            } else if failures == 1 {
                tracing::warn!("still waiting: {}", error.cause());
            }
            sleep(surroundings.back_off(failures, pace.poll, LONGEST_BACK_OFF)).await;
        }
    }
}
