//! Prints services.

use bucket_layout::service::{Latencies, Traffic};
use bucket_layout::{CellAddress, ServiceName};
use client::CellWatcher;
use client::services::{ServiceView, Services};
use serde_json::{Value, json};

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, harmless, span};
use crate::table::{Table, or_dash};

pub(super) async fn list(globals: &Globals) -> Outcome {
    let mut table = Table::new([
        "NAME",
        "STATE",
        "TENANT",
        "CELL",
        "DEPLOYMENT",
        "INSTANCES",
        "WARM",
        "COLD",
        "HOSTS",
        "TROUBLE",
    ]);
    let mut count = 0;
    if !globals.is_new_user()? {
        let (fleet, cells) = globals.every_cell().await?;
        for (region, cell) in cells {
            let directory = Services { client: &region.client, cell: &cell }.directory().await?;
            count += directory.services.len();
            for view in CellWatcher::new(&region.client, &cell).look().await?.services(&directory) {
                if globals.json {
                    output::json(&as_json(&view, &region.address(&cell)))?;
                    continue;
                }
                table.push([
                    view.name.to_string(),
                    view.state.to_string(),
                    view.service.tenant.to_string(),
                    region.address(&cell).to_string(),
                    or_dash(view.service.current.as_ref().map(|it| it.number)),
                    view.instances.to_string(),
                    view.traffic.warm.count().to_string(),
                    view.traffic.cold.count().to_string(),
                    hosts(&view).join(" "),
                    or_dash(view.trouble.as_ref().and_then(|it| it.lines().next())),
                ])?;
            }
        }
        warn_of_outages(&fleet, "its services are not listed");
    }
    if count == 0 {
        output::note("there is no service; `holdfast service deploy` makes one");
    }
    table.flush().map(|()| Exit::Done)
}

pub(super) async fn one(
    globals: &Globals,
    services: &Services<'_>,
    name: &ServiceName,
) -> Result<(), Failure> {
    let mut directory = services.directory().await?;
    directory.services = [(name.clone(), services.find(&directory, name)?.clone())].into();
    let view = CellWatcher::new(services.client, services.cell)
        .look()
        .await?
        .services(&directory)
        .remove(0);
    let (ServiceView { service, traffic, .. }, cell) = (&view, globals.cell_address()?);
    if globals.json {
        return output::json(&as_json(&view, &cell));
    }
    let current = service.current.as_ref();
    let answered = |it: &Latencies| {
        let times = it.percentile(0.5).zip(it.percentile(0.99));
        let times = times.map(|(median, high)| {
            format!(", in {} at the median and {} at the 99th percentile", span(median), span(high))
        });
        format!("{}{}", it.count(), times.unwrap_or_default())
    };
    let placed = view.workers.iter().filter(|(_, it)| it.instances > 0);
    let placed: String =
        placed.map(|(worker, it)| format!("; {} on {worker}", it.instances)).collect();
    let lines = [
        ("name", Some(name.to_string())),
        ("state", Some(view.state.to_string())),
        ("trouble", view.trouble.as_ref().map(|it| it.replace('\n', "; "))),
        ("tenant", Some(service.tenant.to_string())),
        ("cell", Some(cell.to_string())),
        ("hosts", Some(hosts(&view).join(", ")).filter(|it| !it.is_empty())),
        ("identity", current.map(|it| it.identity.to_string())),
        ("size", current.map(|it| format!("{}, {}", it.resources.cpus, it.resources.memory))),
        (
            "instances",
            current.map(|it| {
                format!("{} of at most {}{placed}", view.instances, it.limits.max_instances)
            }),
        ),
        (
            "prefers",
            Some(Vec::from_iter(view.order.iter().map(ToString::to_string)).join(", "))
                .filter(|it| !it.is_empty()),
        ),
        ("warm", Some(answered(&traffic.warm))),
        ("cold", Some(answered(&traffic.cold))),
        ("unanswered", Some(format!("{} failed, {} refused", traffic.failed, traffic.refused))),
    ];
    for (label, value) in lines.into_iter().filter_map(|(label, value)| Some((label, value?))) {
        output::line(format_args!("{label:12}{}", harmless(&value)))?;
    }
    output::line("")?;
    let mut table = Table::new(["DEPLOYMENT", "STATE", "DEPLOYED", "REASON"]);
    for (number, state, at, reason) in service.history() {
        table.push([
            number.to_string(),
            state.to_owned(),
            format!("{at:.0}"),
            or_dash(reason.and_then(|it| it.lines().next())),
        ])?;
    }
    table.flush()
}

fn hosts(ServiceView { service, .. }: &ServiceView) -> Vec<String> {
    service.routed().iter().map(ToString::to_string).collect()
}

fn as_json(view: &ServiceView, cell: &CellAddress) -> Value {
    let (ServiceView { service, traffic: Traffic { cold, warm, failed, refused }, .. }, current) =
        (view, view.service.current.as_ref());
    let answered = |it: &Latencies| {
        let [median, high] =
            [0.5, 0.99].map(|share| it.percentile(share).map(|it| it.as_secs_f64() * 1000.0));
        json!({ "count": it.count(), "p50_ms": median, "p99_ms": high })
    };
    let deployments = service.history().into_iter().map(|(number, state, at, reason)| {
        json!({ "deployment": number, "state": state, "deployed_at": at, "reason": reason })
    });
    let workers = view.workers.iter().map(
        |(name, it)| json!({ "worker": name, "instances": it.instances, "trouble": it.trouble }),
    );
    json!({
        "service": view.name, "id": service.id, "state": view.state, "trouble": view.trouble,
        "tenant": service.tenant, "cell": cell, "hosts": hosts(view),
        "deployment": current.map(|it| it.number), "identity": current.map(|it| it.identity),
        "instances": view.instances, "max_instances": current.map(|it| it.limits.max_instances),
        "prefers": view.order, "workers": Vec::from_iter(workers),
        "warm": answered(warm), "cold": answered(cold), "failed": failed, "refused": refused,
        "deployments": Vec::from_iter(deployments),
    })
}
