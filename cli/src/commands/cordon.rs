//! `holdfast cordon` and `holdfast uncordon`.

use client::{CellWatcher, WorkerState};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output;
use crate::worker_address::Workers;

#[derive(clap::Args)]
pub(crate) struct Cordon {
    #[command(flatten)]
    workers: Workers,
}

impl Cordon {
    pub(super) async fn run(self, globals: &Globals, is_on: bool) -> Outcome {
        let (client, cell, names) = &self.workers.locate(globals).await?;
        let view = CellWatcher::new(client, cell).look().await?;
        // A cordon outlasts its worker, and can be lifted without it.
        for name in names.iter().filter(|name| !view.cordons.contains(name)) {
            view.worker_named(name)?;
        }
        client.set_cordons(cell, names, is_on).await?;
        for name in names {
            match is_on {
                _ if globals.json => output::json(&json!({ "worker": name, "cordoned": is_on })),
                true => output::line(format_args!(
                    "cordoned {name}: it gives back its queue, and what runs there runs on"
                )),
                false
                    if view
                        .worker_named(name)
                        .is_ok_and(|it| it.state == WorkerState::Draining) =>
                {
                    output::line(format_args!(
                        "{name} has no cordon, but is draining; that cannot be undone"
                    ))
                }
                false => output::line(format_args!("{name} may be given work")),
            }?;
        }
        if view.live_head().is_none() {
            tracing::warn!("cell {cell} has no live planner; this takes effect when it has one");
        }
        Ok(Exit::Done)
    }
}
