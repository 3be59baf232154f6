//! `holdfast config drift` and `forget`.

use std::time::Duration;

use bucket_layout::config::NodeReport;
use bucket_layout::{NamespaceName, NodeName, RegionName, Surroundings};
use client::Replica;
use config::{NodeView, Standing};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{locate, scope};
use crate::connect::{Globals, demand_all, first_outage};
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::{Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct Drift {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Only this region's nodes; --cell picks a cell's
    #[arg(long)]
    region: Option<RegionName>,
    /// Wait up to this long for some node to report, and for every node to be in sync
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    wait: Option<Duration>,
}

impl Drift {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (name, within, began) = (&self.namespace, scope(globals, self.region)?, Instant::now());
        let (fleet, mut whereabouts) = locate(globals, name).await?;
        let (nodes, is_late) = loop {
            let reports = whereabouts.reports().await?;
            let (Replica { namespace, .. }, head) = whereabouts.existing().await?;
            let mut nodes = namespace.drift(head, &reports).await?;
            nodes.retain(|it| within.covers(&it.node.place));
            let is_settled = nodes.iter().any(|it| it.standing == Standing::Refused)
                || (!nodes.is_empty() && nodes.iter().all(|it| it.standing == Standing::InSync));
            match self.wait {
                Some(wait) if !is_settled && began.elapsed() < wait => {
                    sleep(namespace.bucket.pace().poll).await;
                    whereabouts = fleet.whereabouts(name).await?;
                }
                wait => break (nodes, wait.is_some() && !is_settled),
            }
        };
        print(globals, &nodes)?;

        let adrift = nodes.iter().filter(|it| it.standing != Standing::InSync).count();
        let all = output::count(nodes.len() as u64, "node");
        match adrift {
            0 if nodes.is_empty() => output::note(format_args!("no node reports on {name}")),
            0 => output::note(format_args!("{all} in sync")),
            _ => output::note(format_args!("{adrift} of {all} adrift")),
        }
        match first_outage(&fleet) {
            _ if is_late => Ok(Exit::TimedOut),
            _ if adrift > 0 => Ok(Exit::No),
            Some(outage) => {
                Err(Failure::unable(format_args!("some nodes are unknown, in {outage}")))
            }
            None => Ok(Exit::Done),
        }
    }
}

fn print(globals: &Globals, nodes: &[NodeView]) -> Result<(), Failure> {
    let surroundings = Surroundings::real();
    let mut table =
        Table::new(["NODE", "STATE", "REVISION", "WANTED", "HASH", "WANTED", "REPORTED", "NOTE"]);
    for NodeView { node, report, wanted, wanted_hash, standing } in nodes {
        let report = report.as_ref();
        let (held, age) =
            (report.and_then(|it| it.held), report.map(|it| surroundings.age(it.written_at)));
        if globals.json {
            let (refusal, repairs) =
                (report.and_then(|it| it.refusal.as_ref()), report.and_then(|it| it.repairs));
            output::json(&json!({
                "node": node.name,
                "region": node.place.region,
                "cell": node.place.cell,
                "state": standing,
                "revision": held.map(|it| it.edition.revision),
                "wanted_revision": wanted.revision,
                "hash": held.map(|it| it.hash),
                "wanted_hash": wanted_hash,
                "reported_at": report.map(|it| it.written_at),
                "report_age_seconds": age.map(|it| it.as_secs()),
                "refused_revision": refusal.map(|it| it.edition.revision),
                "refusal": refusal.map(|it| &it.reason),
                "trouble": report.and_then(|it| it.trouble.as_ref()),
                "repairs": repairs.map_or(0, |it| it.count),
                "repaired_at": repairs.map(|it| it.last_at),
            }))?;
        } else {
            table.push([
                node.to_string(),
                json!(standing).as_str().unwrap_or_default().to_owned(),
                or_dash(held.map(|it| it.edition.revision)),
                wanted.revision.to_string(),
                or_dash(held.map(|it| format!("{:.8}", it.hash))),
                format!("{wanted_hash:.8}"),
                or_dash(age.map(|age| format!("{} ago", output::span(age)))),
                report.map_or("its report is damaged".to_owned(), |it| remarks(it, &surroundings)),
            ])?;
        }
    }
    table.flush()
}

fn remarks(report: &NodeReport, surroundings: &Surroundings) -> String {
    let refusal = (report.refusal.as_ref())
        .map(|it| format!("refused revision {}: {}", it.edition.revision, it.reason));
    let repairs = report.repairs.map(|it| {
        let (times, last) = (output::count(it.count, "time"), surroundings.age(it.last_at));
        format!("file repaired {times}, last {} ago", output::span(last))
    });
    Vec::from_iter([refusal, report.trouble.clone(), repairs].into_iter().flatten()).join("; ")
}

#[derive(clap::Args)]
pub(crate) struct Forget {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// As `drift` names them
    #[arg(value_name = "NODE", required_unless_present = "silent")]
    nodes: Vec<NodeName>,
    /// Every node that has fallen silent
    #[arg(long, conflicts_with = "nodes")]
    silent: bool,
    /// Only within this region; --cell picks a cell
    #[arg(long)]
    region: Option<RegionName>,
}

impl Forget {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (name, within) = (&self.namespace, scope(globals, self.region)?);
        let (fleet, whereabouts) = locate(globals, name).await?;
        let mut unknown = self.nodes.clone();
        for Replica { namespace, .. } in &whereabouts.replicas {
            let reports = namespace.reports().await?;
            let live =
                std::collections::BTreeSet::from_iter(reports.live(namespace.surroundings.now()));
            for (node, report) in reports.iter().filter(|(node, _)| within.covers(&node.place)) {
                if self.nodes.contains(&node.name) || (self.silent && !live.contains(node)) {
                    namespace.forget(node, report).await?;
                    unknown.retain(|it| *it != node.name);
                    output::note(format_args!("forgot {node}"));
                }
            }
        }
        demand_all(&fleet)?;
        unknown.first().map_or(Ok(Exit::Done), |node| {
            Err(Failure::bad_input(format_args!(
                "no node `{node}` reports on {name}\nhelp: `holdfast config drift {name}` lists them"
            )))
        })
    }
}
