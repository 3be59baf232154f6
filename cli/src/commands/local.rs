//! `holdfast local`.
//!
//! Each program that wants a cell starts one of these, which holds a shared lock until its input
//! ends. One of them runs the cell, for as long as any holds that lock. The others stand by.

use std::fs::File;
use std::time::Duration;
use std::{io, thread};

use bucket_layout::head::Holder;
use client::{CellWatcher, Region};
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::connect::Globals;
use crate::embedded::{Occupant, Seat, TAKEN};
use crate::failure::{Exit, Failure, Outcome};
use crate::machine::Machine;
use crate::{output, signals};

/// Between two looks at a cell that is starting.
const LOOK: Duration = Duration::from_millis(20);

/// Between two at a cell that somebody else runs.
const STANDBY_LOOK: Duration = Duration::from_secs(1);

/// By then another `holdfast local` would have started, so whoever has the cell is a `run`.
const QUIET_LOOKS: u64 = 150;

#[derive(clap::Args)]
pub(crate) struct Local {
    #[command(flatten)]
    machine: Machine,
}

impl Local {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Some(region) = own_region(globals).await? else {
            return announce(globals, "remote").map(|()| Exit::Done);
        };
        let Some(mut seat) = Seat::new(globals, &region, &globals.cell, &self.machine)? else {
            return announce(globals, "remote").map(|()| Exit::Done);
        };
        let (ours, all) = (seat.users()?, seat.users()?);
        // This waits for a cell that is stopping.
        let ours = locked(ours, File::lock_shared).await?;
        let (stop, has_left) = (signals::stop_token()?, CancellationToken::new());
        leave_with_the_input(ours, has_left.clone());

        let mut watcher = CellWatcher::new(&region.client, &globals.cell);
        let (mut is_announced, mut looks) = (false, 0);
        let embedded = loop {
            if let Some(embedded) = seat.try_take().await? {
                break embedded;
            }
            looks += 1;
            match seat.occupant() {
                _ if is_announced => {}
                Occupant::Daemons => is_announced = announce(globals, "remote").map(|()| true)?,
                Occupant::Local => is_announced = announce(globals, "local").map(|()| true)?,
                Occupant::Command if looks == QUIET_LOOKS => tracing::warn!("{TAKEN}"),
                Occupant::Command => {}
            }
            tokio::select! {
                () = sleep(if is_announced { STANDBY_LOOK } else { LOOK }) => {}
                () = has_left.cancelled() => return Ok(Exit::Done),
                () = stop.cancelled() => return Ok(Exit::Done),
            }
        };
        let until_unused = async {
            while !is_announced && !has_left.is_cancelled() {
                if watcher.look().await?.takes_sandboxes() {
                    is_announced = announce(globals, "local").map(|()| true)?;
                }
                sleep(LOOK).await;
            }
            has_left.cancelled().await;
            if all.try_lock().is_err() {
                // Nobody may be left to read this.
                let _ = announce(globals, "shared");
            }
            locked(all, File::lock).await
        };
        // The lock comes back with the answer, and so keeps newcomers out until the cell has stopped.
        embedded.serve_all(stop.run_until_cancelled(until_unused)).await?.transpose()?;
        Ok(Exit::Done)
    }
}

/// None unless the bucket is one folder, in which no other cell would take the work.
async fn own_region(globals: &Globals) -> Result<Option<Region>, Failure> {
    if !matches!(globals.regions()?, [only] if only.location.as_folder().is_some()) {
        return Ok(None);
    }
    globals.founding_client().await?;
    let region = globals.fleet().await?.first()?;
    let others = match globals.address {
        Some(_) => Vec::new(),
        None => region.client.bucket.cells().await?,
    };
    for cell in others.iter().filter(|it| **it != globals.cell) {
        let view = CellWatcher::new(&region.client, cell).look().await?;
        if view.live_head().is_some_and(|head| head.holder == Holder::Planner) {
            return Ok(None);
        }
    }
    Ok(Some(region))
}

/// The end of the input also tells of a program that was killed.
fn leave_with_the_input(lock: File, has_left: CancellationToken) {
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(lock);
        has_left.cancel();
    });
}

async fn locked(file: File, lock: fn(&File) -> io::Result<()>) -> Result<File, Failure> {
    let locking = spawn_blocking(move || lock(&file).map(|()| file));
    locking.await.map_err(Failure::unable)?.map_err(Failure::unable)
}

fn announce(globals: &Globals, state: &str) -> Result<(), Failure> {
    match globals.json {
        true => output::json(&json!({ "cell": globals.cell, "state": state })),
        false => output::line(format_args!("cell {} is {state}", globals.cell)),
    }
}
