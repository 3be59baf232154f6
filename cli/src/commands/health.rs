//! `holdfast health`.

use client::CellWatcher;
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output::{self, count, harmless};

pub(super) async fn run(globals: &Globals) -> Outcome {
    let (client, cell) = (globals.client().await?, &globals.cell);
    let view = CellWatcher::new(&client, cell).look().await?;
    let capacity = match client.bucket.capacity(cell).await {
        // The planner's next snapshot replaces a damaged one.
        Err(error) if error.is_flaw() => None,
        capacity => capacity?,
    };
    let (problems, workers) =
        (view.findings(capacity.as_ref()), view.live_workers().count() as u64);
    let printed = if globals.json {
        output::json(
            &json!({ "cell": cell, "healthy": problems.is_empty(), "live_workers": workers, "problems": problems }),
        )
    } else if problems.is_empty() {
        output::line(format_args!(
            "cell {cell} is healthy, with a planner and {}",
            count(workers, "worker")
        ))
    } else {
        problems.iter().try_for_each(|it| {
            output::line(format_args!("{}\nhelp: {}", harmless(&it.problem), it.remedy))
        })
    };
    if problems.is_empty() { printed.map(|()| Exit::Done) } else { Ok(Exit::No) }
}
