//! `holdfast drain`.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::head::Timing;
use bucket_layout::request::Request;
use bucket_layout::{CellName, LogId, WorkerName, keys};
use client::{CellWatcher, Client, WorkerState, WorkerView};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, span};
use crate::worker_address::Workers;

/// As long as a task may run.
pub(super) const MAX_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub(crate) struct Drain {
    #[command(flatten)]
    workers: Workers,
    /// Stop the tasks that still run after this long, and queue them again
    #[arg(long, default_value = "90s", value_parser = deadline, value_name = "DURATION")]
    deadline: Duration,
    /// Return once the drain is asked for
    #[arg(long)]
    no_wait: bool,
}

impl Drain {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (client, cell, names) = &self.workers.locate(globals).await?;
        let mut watcher = CellWatcher::new(client, cell);
        let view = watcher.look().await?;
        let mut leaving = BTreeMap::new();
        for name in names {
            match view.worker_named(name) {
                Ok(worker) => _ = leaving.insert(worker.log, (name, is_down(worker))),
                // A name's claim outlasts its worker.
                Err(_) if client.bucket.has(&keys::name_claim(cell, name)).await? => {
                    tell(globals, name, "gone", format!("{name} is no longer in cell {cell}"))?
                }
                Err(unknown) => return Err(unknown.into()),
            }
        }
        for (&log, &(name, is_down)) in &leaving {
            client.post(cell, &Request::Drain(log, self.deadline)).await?;
            output::note(format_args!("draining {name}; its tasks have {}", span(self.deadline)));
            if is_down {
                tracing::warn!(
                    "{name} is not running; unless it is started again, it will be declared lost"
                );
            }
        }
        if view.live_head().is_none() {
            tracing::warn!("cell {cell} has no live planner; the drain begins when it has one");
        }
        if self.no_wait {
            let mut names = leaving.values().filter(|_| globals.json);
            names.try_for_each(|(name, _)| {
                output::json(&json!({ "worker": name, "state": "draining" }))
            })?;
            return Ok(Exit::Done);
        }

        // A worker that dies meanwhile leaves too, once it is declared lost.
        let lost_after = view.head.map_or(Timing::DEFAULT_LOST_AFTER, |it| it.timing.lost_after);
        let waiting = until_gone(globals, client, &mut watcher, &mut leaving);
        match timeout(self.deadline + 2 * lost_after, waiting).await {
            Ok(gone) => gone,
            Err(_) => Err(still_there(cell, &leaving)),
        }
    }
}

/// Each worker's name, and whether it was [down](is_down) when last seen.
type Leaving<'a> = BTreeMap<LogId, (&'a WorkerName, bool)>;

async fn until_gone(
    globals: &Globals,
    client: &Client,
    watcher: &mut CellWatcher,
    leaving: &mut Leaving<'_>,
) -> Outcome {
    let mut exit = Exit::Done;
    while !leaving.is_empty() {
        sleep(client.surroundings.jitter(client.bucket.pace().poll)).await;
        let Some(view) = watcher.look().await.ok().filter(|view| view.damage.is_none()) else {
            continue;
        };
        for (&log, (_, is_lost)) in leaving.iter_mut() {
            *is_lost = view.worker(log).map_or(*is_lost, is_down);
        }
        for (_, (name, is_lost)) in leaving.extract_if(.., |&log, _| view.worker(log).is_none()) {
            if is_lost {
                exit = Exit::No;
                let text = "was lost: its tasks run elsewhere, and it may have left VMs behind";
                tell(globals, name, "lost", format!("{name} {text}"))?;
            } else {
                tell(globals, name, "left", format!("{name} has left cell {}", view.name))?;
            }
        }
    }
    Ok(exit)
}

/// Whether its daemon is away, other than at the end of its drain.
fn is_down(worker: WorkerView) -> bool {
    match worker.state {
        WorkerState::Stopped => worker.status.is_none_or(|it| !it.draining || !it.is_idle()),
        state => matches!(state, WorkerState::Lost | WorkerState::Held | WorkerState::Silent),
    }
}

fn tell(globals: &Globals, name: &WorkerName, state: &str, text: String) -> Result<(), Failure> {
    if globals.json {
        output::json(&json!({ "worker": name, "state": state }))
    } else {
        output::line(text)
    }
}

fn still_there(cell: &CellName, leaving: &Leaving) -> Failure {
    let names: Vec<_> = leaving.values().map(|(name, _)| name.as_str()).collect();
    Failure::new(
        Exit::TimedOut,
        format_args!(
            "timed out with {} still in cell {cell}\nhelp: the drain stands; see `holdfast health`",
            names.join(", ")
        ),
    )
}

pub(super) fn deadline(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|&time| time <= MAX_DEADLINE);
    time.ok_or_else(|| "write a duration of up to 365d with its unit, such as 90s or 5m".to_owned())
}
