//! Prints sandboxes.

use std::time::Duration;

use bucket_layout::Mebibytes;
use bucket_layout::resident::State;
use client::sandboxes::{Found, Sandboxes};
use serde_json::{Value, json};

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, harmless, span};
use crate::table::{Table, or_dash};

pub(super) async fn list(globals: &Globals, all: &Sandboxes<'_>) -> Outcome {
    let (found, outage) = match globals.is_new_user()? {
        true => Default::default(),
        false => all.list().await?,
    };
    let mut table = Table::new([
        "NAME", "STATE", "TEMPLATE", "TENANT", "CPUS", "MEMORY", "CELL", "WORKER", "ID", "REASON",
    ]);
    for found in &found {
        let it = &found.description;
        if globals.json {
            output::json(&as_json(found))?;
            continue;
        }
        table.push([
            it.name.to_string(),
            it.state.to_string(),
            it.template.to_string(),
            it.tenant.to_string(),
            it.cpus.0.to_string(),
            it.memory_mib.to_string(),
            found.cell.to_string(),
            or_dash(found.holder.as_ref().map(|it| &it.worker)),
            it.id.to_string(),
            or_dash(it.reason.as_ref()),
        ])?;
    }
    table.flush()?;
    match outage {
        Some(outage) => {
            let outage = outage.to_string();
            tracing::warn!(
                "only those of the workers that answer are listed: {}",
                outage.lines().next().unwrap_or_default()
            );
        }
        None if found.is_empty() => {
            output::note("there is no sandbox; `holdfast sandbox create` makes one")
        }
        None => warn_of_outages(all.fleet().await?, "its sandboxes are not listed"),
    }
    Ok(Exit::Done)
}

pub(super) fn one(globals: &Globals, found: &Found) -> Outcome {
    if globals.json {
        return output::json(&as_json(found)).map(|()| Exit::Done);
    }
    let (it, holder) = (&found.description, found.holder.as_ref());
    let checkpoint = found.checkpoint.as_ref().map(|it| {
        let encrypted = if it.key.is_some() { ", encrypted" } else { "" };
        format!(
            "{}{encrypted}, for {} under {}",
            Mebibytes::covering(it.blob.bytes),
            it.machine_type,
            it.accel
        )
    });
    let lines = [
        ("name", Some(it.name.to_string())),
        ("id", Some(it.id.to_string())),
        ("state", Some(it.state.to_string())),
        ("reason", it.reason.clone()),
        ("template", Some(it.template.to_string())),
        ("tenant", Some(it.tenant.to_string())),
        ("size", Some(format!("{}, {}", it.cpus, it.memory_mib))),
        ("cell", Some(found.cell.to_string())),
        ("worker", holder.map(|it| format!("{}, at {}", it.worker, it.door.url))),
        ("moving to", found.destination.as_ref().map(ToString::to_string)),
        ("created", Some(format!("{:.0}", it.created_at))),
        ("expires", it.expires_at.map(|at| format!("{at:.0}"))),
        (
            "hibernates",
            it.idle_seconds.map(|it| format!("when unused for {}", span(Duration::from_secs(it)))),
        ),
        ("checkpoint", checkpoint),
    ];
    let mut lines = lines.into_iter().filter_map(|(label, value)| Some((label, harmless(&value?))));
    lines
        .try_for_each(|(label, value)| output::line(format_args!("{label:12}{value}")))
        .map(|()| Exit::Done)
}

/// For a script to keep.
pub(super) fn name(globals: &Globals, found: &Found, is_new: bool) -> Result<(), Failure> {
    if let Some(reason) = &found.description.reason {
        tracing::warn!("{} is {}: {reason}", found.description.name, found.description.state);
    }
    let mut line = as_json(found);
    line["new"] = is_new.into();
    if globals.json { output::json(&line) } else { output::line(&found.description.name) }
}

/// Of one that has been changed.
pub(super) fn state(globals: &Globals, found: &Found) -> Result<(), Failure> {
    let it = &found.description;
    match &found.holder {
        _ if globals.json => output::json(&as_json(found)),
        _ if it.state == State::Ended => output::line(format_args!("{} is destroyed", it.name)),
        Some(holder) => {
            output::line(format_args!("{} is {} on {}", it.name, it.state, holder.worker))
        }
        None => output::line(format_args!("{} is {}", it.name, it.state)),
    }
}

fn as_json(found: &Found) -> Value {
    let (mut line, holder) = (json!(found.description), found.holder.as_ref());
    line["cell"] = json!(found.cell);
    line["worker"] = json!(holder.map(|it| &it.worker));
    line["url"] = json!(holder.map(|it| &it.door.url));
    line["certificate"] = json!(holder.map(|it| &it.door.certificate));
    line["checkpoint_bytes"] = json!(found.checkpoint.as_ref().map(|it| it.blob.bytes));
    line
}
