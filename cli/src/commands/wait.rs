//! `holdfast wait`, and the waiting that `run` and `results --follow` do.

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::{JobRecord, Outcome as TaskOutcome};
use bucket_layout::store::Pace;
use bucket_layout::{JobName, Surroundings, keys};
use client::{Error, Fleet, Overview, Tracker};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::job_report::JobReport;
use crate::progress::Meter;
use crate::{output, signals};

/// One damaged read may be the read's fault. So many in a row are the object's.
const MAX_FLAWED_LOOKS: u32 = 4;

/// Ample for a planner to take in a job's last result, or to write the verdicts of an ordinary one.
const INDEX_PATIENCE: Duration = Duration::from_secs(20);

/// Looks are an eighth of the wait so far apart, and no less than this: some 25 more looks in all.
const YOUNG_LOOKS: u32 = 8;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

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
    /// With --json, also print a line whenever the counts change
    #[arg(long)]
    progress: bool,
}

impl Wait {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let record = fleet.job(&self.job).await?;
        let waiting = self.terms.wait(globals, &fleet, &record, Duration::ZERO);
        let seen =
            if self.terms.progress { signals::while_read(waiting).await } else { waiting.await };
        self.terms.conclude(globals, &seen?)
    }
}

impl Terms {
    /// Shows the job's progress until it is complete or the time is up.
    pub(super) async fn wait(
        &self,
        globals: &Globals,
        fleet: &Fleet,
        record: &JobRecord,
        patience: Duration,
    ) -> Result<Overview, Failure> {
        let (mut looks, mut meter) =
            (Looks::new(fleet, record)?, Meter::new(&record.job, patience));
        // The first look is outside the time-out, so that even `--timeout 0s` has an answer.
        let mut latest = looks.next().await?;
        let follow = async {
            let mut printed = None;
            while !latest.is_complete() {
                let counts = Some((latest.tally(), latest.running()));
                if self.progress && globals.json && printed != counts {
                    printed = output::json(&JobReport::new(&latest)).map(|()| counts)?;
                }
                meter.show(&latest.tally(), latest.running());
                meter.warn_of(&latest.obstacles());
                latest = looks.next().await?;
            }
            Ok::<_, Failure>(())
        };
        timeout(self.timeout.unwrap_or(Duration::MAX), follow).await.unwrap_or(Ok(()))?;
        Ok(latest)
    }

    pub(super) fn conclude(&self, globals: &Globals, seen: &Overview) -> Outcome {
        let (name, tally) = (&seen.record.job.name, seen.tally());
        let printed = if globals.json {
            output::json(&JobReport::new(seen))
        } else {
            output::line(format_args!(
                "{name}: {tally}{}",
                if seen.is_complete() { "" } else { " so far" }
            ))
        };
        let unsuccessful = tally.count(|outcome| outcome != TaskOutcome::Succeeded);
        if unsuccessful > 0 {
            output::note(format_args!(
                "help: see `holdfast results {name} --failed`, and `holdfast logs {name} TASK`"
            ));
        }
        if !seen.is_complete() {
            return Err(Failure::new(
                Exit::TimedOut,
                format_args!(
                    "timed out with {} of {} done\nhelp: the job is not cancelled; see `holdfast status {name}`",
                    tally.total(),
                    output::count(seen.tasks(), "task")
                ),
            ));
        }
        let unforgiven =
            if self.allow_failures { tally.count(|outcome| !outcome.ran()) } else { unsuccessful };
        if unforgiven > 0 { Ok(Exit::No) } else { printed.map(|()| Exit::Done) }
    }
}

/// Waits a while for a planner to write a portion's index, which is a moment after its last result.
pub(super) async fn indexed(fleet: &Fleet, record: &JobRecord, portion: usize) -> Option<Overview> {
    let mut looks = Looks::new(fleet, record).ok()?;
    let wait = async {
        loop {
            let seen = looks.next().await.ok()?;
            if seen.portions.get(portion)?.progress.finished_at.is_some() {
                return Some(seen);
            }
        }
    };
    timeout(INDEX_PATIENCE, wait).await.ok()?
}

/// Refuses to let what could be read pass for all that there is.
pub(super) fn demand_sight(seen: &Overview) -> Result<(), Failure> {
    seen.outages().first().map_or(Ok(()), |outage| {
        let name = &seen.record.job.name;
        Err(Failure::unable(format_args!("some results of {name} cannot be read, in {outage}")))
    })
}

/// Looks at a job again and again, at its bucket's pace, and sits out outages.
pub(super) struct Looks {
    tracker: Tracker,
    pace: Pace,
    surroundings: Surroundings,
    hint: Arc<Notify>,
    is_first: bool,
    began: Instant,
}

impl Looks {
    pub(super) fn new(fleet: &Fleet, record: &JobRecord) -> Result<Self, Failure> {
        let home = fleet.region_at(record.home()).or_else(|_| fleet.first())?.client;
        let cells = record.portions_in(home.fleet).map(|at| &record.portions[at].cell);
        let watched: Vec<_> = cells.flat_map(|it| [keys::cell(it), keys::statuses(it)]).collect();
        // A folder's pace would be too fast for a cloud.
        let regions = record.portions.iter().filter_map(|it| fleet.region_at(&it.site).ok());
        let pace = regions.map(|it| it.client.bucket.pace()).max_by_key(|pace| pace.rewrite);
        Ok(Self {
            tracker: Tracker::new(fleet, record),
            pace: pace.unwrap_or(home.bucket.pace()),
            hint: home.bucket.watch(&watched),
            surroundings: home.surroundings,
            is_first: true,
            began: Instant::now(),
        })
    }

    pub(super) async fn next(&mut self) -> Result<Overview, Failure> {
        let (pace, surroundings) = (self.pace, &self.surroundings);
        if std::mem::take(&mut self.is_first) {
            return Ok(self.tracker.look().await?);
        }
        // No store tells a client of a result, so a short job is looked at more often while it is young.
        let interval = (self.began.elapsed() / YOUNG_LOOKS)
            .clamp(SHORTEST_INTERVAL, pace.poll.max(SHORTEST_INTERVAL));
        let rest = pace.rewrite.min(interval);
        sleep(rest).await;
        let _ =
            timeout(surroundings.jitter(interval).saturating_sub(rest), self.hint.notified()).await;
        let (mut failures, mut flaws) = (0, 0);
        loop {
            let error = match self.tracker.look().await {
                Err(Error::Bucket(error)) => error,
                answer => return Ok(answer?),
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
