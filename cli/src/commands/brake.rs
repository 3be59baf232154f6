//! `holdfast brake`.

use bucket_layout::request::Request;
use client::CellWatcher;
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Brake {
    /// Declare the workers that the brake holds lost, so that their tasks run elsewhere
    Release,
}

impl Brake {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (client, cell) = (globals.client().await?, &globals.cell);
        let view = CellWatcher::new(&client, cell).look().await?;
        // The request names them, so that it cannot release a later brake that nobody has seen.
        let held = view.held();
        let mut names: Vec<_> =
            held.iter().map(|log| view.plan.logs[log].worker.as_str()).collect();
        names.sort_unstable();
        if !held.is_empty() {
            client.post(cell, &Request::ReleaseBrake(held)).await?;
            if view.live_head().is_none() {
                tracing::warn!("cell {cell} has no live planner; the release waits for one");
            }
        }
        match &names[..] {
            _ if globals.json => output::json(&json!({ "cell": cell, "released": names }))?,
            [] => output::line(format_args!("the brake of cell {cell} holds nothing"))?,
            _ => output::line(format_args!(
                "releasing {}; a planner will run their tasks elsewhere",
                names.join(", ")
            ))?,
        }
        Ok(Exit::Done)
    }
}
