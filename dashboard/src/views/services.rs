//! Every service: its state, its instances, and how its requests have fared.

use std::cmp::Reverse;

use bucket_layout::service::{Latencies, Traffic};
use client::services::{ServiceState, ServiceView};
use maud::{Markup, html};

use super::notices::{self, Source};
use super::parts::{self, Tone};
use super::{Page, Problem, Visit, words};
use crate::link::{Choice, Link};
use crate::model::Cell;

/// Of a trouble, in a row.
const MAX_TROUBLE_CHARS: usize = 120;

type Measure = fn(&ServiceView) -> u64;

/// The highest goes first.
const ORDERS: [Choice<Measure>; 4] = [
    ("state", "State", |it| u64::MAX - it.state as u64),
    ("requests", "Requests", |it| answered(&it.traffic)),
    ("cold", "Cold starts", |it| it.traffic.cold.count()),
    ("unanswered", "Unanswered", |it| unanswered(&it.traffic)),
];

fn answered(traffic: &Traffic) -> u64 {
    traffic.warm.count().saturating_add(traffic.cold.count())
}

fn unanswered(traffic: &Traffic) -> u64 {
    traffic.failed.saturating_add(traffic.refused)
}

pub(super) fn page(visit: &Visit) -> Result<Page, Problem> {
    let (link, cells) = (&visit.link, visit.cells()?);
    let order = link.chosen("order", &ORDERS)?;
    let known = || cells.iter().filter_map(|cell| Some((cell, cell.present.get()?)));
    let all =
        Vec::from_iter(known().flat_map(|(cell, it)| it.services.iter().map(move |it| (cell, it))));
    let is_found = |it: &ServiceView, part: &str| {
        [it.name.as_str(), it.service.tenant.as_str()].iter().any(|it| it.contains(part))
            || it.service.routed().iter().any(|route| route.host.contains(part))
    };
    let mut listed = all.clone();
    listed.retain(|(_, it)| link.get("name").is_none_or(|part| is_found(it, part)));
    listed.sort_by_key(|(_, it)| Reverse(order(it)));
    let (shown, pager) = parts::paged(visit, "page", &listed)?;

    let about = html! { "Requests are counted by the live workers, since each one started" };
    let controls = html! {
        (parts::search(link, "name", "Find a service")) (parts::choices(link, "order", &ORDERS))
    };
    let body = html! {
        (parts::heading("Services", about, parts::filter(link, "cell")))
        div.notices {
            (notices::freshness(visit, &cells, &[Source::Statuses]))
            (notices::troubles(&cells))
            (notices::gaps(known().flat_map(|(_, it)| &it.gaps)))
        }
        @if !all.is_empty() {
            (figures(&all))
            (parts::card("All services", controls, html! { (table(visit, shown)) (pager) }))
        } @else if notices::is_whole(visit, &cells, &[Source::Statuses]) {
            section.card {
                (parts::empty(
                    "No services yet",
                    html! { code { "holdfast service deploy FILE.toml" } " makes one." },
                ))
            }
        }
    };
    Ok(Page { title: "Services".to_owned(), body })
}

fn figures(all: &[(&Cell, &ServiceView)]) -> Markup {
    let mut traffic = Traffic::default();
    all.iter().for_each(|(_, it)| traffic += &it.traffic);
    let instances = all.iter().map(|(_, it)| u64::from(it.instances)).sum();
    let awake = all.iter().filter(|(_, it)| it.instances > 0).count() as u64;
    let of =
        format!("for {} of {}", words::whole(awake), words::count(all.len() as u64, "service"));
    let times =
        |it: &Latencies| format!("median {}, 99th percentile {}", time(it, 0.5), time(it, 0.99));
    let causes = format!(
        "{} failed, {} refused",
        words::whole(traffic.failed),
        words::whole(traffic.refused)
    );
    html! {
        dl.figures {
            (parts::figure("Instances", words::whole(instances), of))
            (parts::figure("Warm requests", words::whole(traffic.warm.count()), times(&traffic.warm)))
            (parts::figure("Cold requests", words::whole(traffic.cold.count()), times(&traffic.cold)))
            (parts::figure("Unanswered", words::whole(unanswered(&traffic)), causes))
        }
    }
}

fn table(visit: &Visit, services: &[(&Cell, &ServiceView)]) -> Markup {
    if services.is_empty() {
        return parts::empty(
            "No service has such a name, tenant or host",
            parts::filter(&visit.link, "name"),
        );
    }
    let headings = [
        "Service",
        "Tenant",
        "Cell",
        "State",
        "#Deployment",
        "#Instances",
        "#Warm",
        "#Cold",
        "#Unanswered",
        "Hosts",
    ];
    let count = |it: &Latencies| {
        html! {
            (words::whole(it.count())) @if it.count() > 0 { " " small { "in " (time(it, 0.5)) } }
        }
    };
    let rows = html! {
        @for (cell, view) in services {
            @let (service, traffic) = (&view.service, &view.traffic);
            tr.stale[cell.present.freshness.is_stale(visit.now)] {
                th scope="row" { (view.name) }
                td { a href=(Link::to("/usage").with("tenant", &service.tenant)) { (service.tenant) } }
                td { (cell.address) }
                td { (parts::badge(tone_of(view.state), &view.state.to_string())) }
                td.number { (words::or_none(service.current.as_ref().map(|it| it.number))) }
                td.number {
                    (view.instances)
                    @if let Some(it) = &service.current { " of " (it.limits.max_instances) }
                }
                td.number { (count(&traffic.warm)) }
                td.number { (count(&traffic.cold)) }
                td.number { (words::whole(unanswered(traffic))) }
                td.rest {
                    @if let [first, others @ ..] = service.routed() {
                        (first) @if !others.is_empty() { " and " (others.len()) " more" }
                    }
                    @if let Some(trouble) = &view.trouble {
                        " " small { (words::clip(trouble, MAX_TROUBLE_CHARS)) }
                    }
                }
            }
        }
    };
    parts::table("Services", &headings, rows)
}

fn time(latencies: &Latencies, share: f64) -> String {
    words::or_none(latencies.percentile(share).map(|it| match it.as_millis() {
        ..10 => format!("{} ms", words::decimal(it.as_secs_f64() * 1000.0, 1)),
        _ => words::span(it),
    }))
}

fn tone_of(state: ServiceState) -> Tone {
    match state {
        ServiceState::Running => Tone::Good,
        ServiceState::Idle => Tone::Neutral,
        ServiceState::Deploying => Tone::Accent,
        ServiceState::Troubled => Tone::Warn,
        ServiceState::Failed => Tone::Bad,
    }
}
