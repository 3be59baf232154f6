//! `holdfast cordon` and `holdfast uncordon`.

use bucket_layout::WorkerName;
use client::{CellWatcher, WorkerState};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Cordon {
    /// The workers' names
    #[arg(value_name = "WORKER", required = true)]
    workers: Vec<WorkerName>,
}

impl Cordon {
    pub(super) async fn run(self, globals: &Globals, is_on: bool) -> Outcome {
        let (client, cell) = (globals.client().await?, &globals.cell);
        let view = CellWatcher::new(&client, cell).look().await?;
        // A cordon outlasts its worker, and can be lifted without it.
        for name in self.workers.iter().filter(|name| !view.cordons.contains(name)) {
            view.worker_named(name)?;
        }
        client.set_cordons(cell, &self.workers, is_on).await?;
        for name in &self.workers {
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
