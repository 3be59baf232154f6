//! `holdfast health`.

use bucket_layout::CellName;
use client::{CellWatcher, Region};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, count, harmless};

pub(super) async fn run(globals: &Globals) -> Outcome {
    let (fleet, cells) = globals.cells().await?;
    let mut is_well = true;
    for (region, cell) in &cells {
        is_well &= check(globals, region, cell).await?;
    }
    if let Some(outage) = fleet.outages().into_iter().find(|it| !it.is_new_bucket()) {
        return Err(outage.into());
    } else if cells.is_empty() {
        return Err(Failure::new(
            Exit::No,
            "the fleet has no cell\nhelp: start `holdfast planner`",
        ));
    }
    Ok(if is_well { Exit::Done } else { Exit::No })
}

async fn check(globals: &Globals, region: &Region, cell: &CellName) -> Result<bool, Failure> {
    let view = CellWatcher::new(&region.client, cell).look().await?;
    let capacity = match region.client.bucket.capacity(cell).await {
        // The planner's next snapshot replaces a damaged one.
        Err(error) if error.is_flaw() => None,
        capacity => capacity?,
    };
    let (problems, workers) =
        (view.findings(capacity.as_ref()), view.live_workers().count() as u64);
    let cell = region.address(cell);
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
        let place = if cell.region.is_some() { format!("{cell}: ") } else { String::new() };
        problems.iter().try_for_each(|it| {
            output::line(format_args!("{place}{}\nhelp: {}", harmless(&it.problem), it.remedy))
        })
    };
    if problems.is_empty() { printed.map(|()| true) } else { Ok(false) }
}
