//! `holdfast cells`.

use bucket_layout::capacity::Capacity;
use bucket_layout::{CellAddress, RegionName, Resources};
use client::{Listing, Outage};
use serde::Serialize;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

/// A cell, or a region whose cells cannot be seen.
#[derive(Serialize)]
struct Line {
    cell: Option<CellAddress>,
    region: Option<RegionName>,
    state: &'static str,
    problem: Option<String>,
    age_seconds: Option<f64>,
    capacity: Option<Capacity>,
}

pub(super) async fn run(globals: &Globals) -> Outcome {
    let fleet = globals.any_fleet().await?;
    let cells = match fleet.cells().await {
        Err(_) if globals.is_new_user()? => return Ok(no_cells()),
        // Each region gets its own line.
        Err(client::Error::Outage(_)) if !fleet.is_one_bucket() => Vec::new(),
        cells => cells?,
    };
    let outages = fleet.outages();
    let lines: Vec<_> =
        cells.into_iter().map(of_cell).chain(outages.iter().map(of_outage)).collect();
    if globals.json {
        lines.iter().try_for_each(output::json)?;
    } else {
        print_table(&lines)?;
    }
    for outage in outages.iter().filter(|it| !it.is_new_bucket()) {
        tracing::warn!("{outage}");
    }
    Ok(match fleet.first() {
        Err(_) if !outages.iter().any(Outage::is_new_bucket) => Exit::Unable,
        _ if lines.iter().all(|line| line.cell.is_none()) => no_cells(),
        _ => Exit::Done,
    })
}

fn no_cells() -> Exit {
    output::note("no cells yet; `holdfast planner` starts one");
    Exit::Done
}

fn of_cell(Listing { address, health, capacity, age, .. }: Listing) -> Line {
    Line {
        region: address.region.clone(),
        cell: Some(address),
        state: health.as_str(),
        problem: capacity.as_ref().and_then(|it| it.trouble.clone()),
        age_seconds: age.map(|age| age.as_secs_f64()),
        capacity,
    }
}

fn of_outage(outage: &Outage) -> Line {
    Line {
        cell: None,
        region: outage.region.clone(),
        state: if outage.is_new_bucket() { "not_set_up" } else { "unreachable" },
        problem: Some(outage.error.cause()),
        age_seconds: None,
        capacity: None,
    }
}

fn print_table(lines: &[Line]) -> Result<(), Failure> {
    let mut table = Table::new([
        "CELL", "STATE", "WORKERS", "WANTED", "CPUS", "MEMORY", "RUNNING", "BACKLOG", "REPORTED",
    ]);
    for line in lines {
        let fact = |of: fn(&Capacity) -> String| or_dash(line.capacity.as_ref().map(of));
        let region = || format!("{}/*", or_dash(line.region.as_ref()));
        let age = line.age_seconds.map(std::time::Duration::from_secs_f64);
        table.push([
            line.cell.as_ref().map_or_else(region, CellAddress::to_string),
            line.state.replace('_', " "),
            fact(|it| it.workers.to_string()),
            fact(|it| it.wanted_workers.to_string()),
            fact(|it| format!("{}/{}", it.used.cpus, it.total.cpus)),
            fact(|it| {
                format!("{}/{}", Resources::from(it.used).memory, Resources::from(it.total).memory)
            }),
            fact(|it| it.running_tasks.to_string()),
            fact(|it| it.backlog_tasks.to_string()),
            or_dash(age.map(|age| format!("{} ago", output::span(age)))),
        ])?;
    }
    table.flush()
}
