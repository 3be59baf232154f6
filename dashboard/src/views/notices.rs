//! What a page must say before its figures: what is stale, unread, left out or wrong.

use std::collections::BTreeSet;

use client::Finding;
use maud::{Markup, html};

use super::parts::Tone;
use super::{Visit, words};
use crate::model::{Cell, Freshness, Present};

/// More of one kind would push the page itself out of sight, so they are folded away.
const MAX_UNFOLDED: usize = 3;

/// Of the folded ones, and of the files that are named.
const MAX_LISTED: usize = 100;

/// What a page rests on, besides its regions' answering.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Statuses,
    Reports,
    Jobs,
    Namespaces,
}

pub(super) fn notice(tone: Tone, headline: &str, detail: Markup) -> Markup {
    html! { div.notice.(tone) { strong { (headline) } " " span { (detail) } } }
}

/// Whether all of these have been read, lately.
pub(super) fn is_whole(visit: &Visit, cells: &[Cell], sources: &[Source]) -> bool {
    doubts(visit, cells, sources).is_empty()
}

/// Says which of these are still being read, or are stale and how old.
pub(super) fn freshness(visit: &Visit, cells: &[Cell], sources: &[Source]) -> Markup {
    let (loading, stale): (Vec<_>, Vec<_>) =
        doubts(visit, cells, sources).into_iter().partition(|(_, it)| it.is_loading());
    let stale = stale.into_iter().map(|(what, Freshness { at, failure })| {
        let cause = html! { (failure.as_deref().unwrap_or("The bucket is slow to answer.")) };
        match at {
            Some(at) => {
                let headline = format!("Stale: {what}, last read {}.", words::ago(*at, visit.now));
                notice(Tone::Warn, &headline, cause)
            }
            None => notice(Tone::Bad, &format!("Left out: {what}, which cannot be read."), cause),
        }
    });
    html! {
        @if let Some((what, _)) = loading.first() {
            div.notice.accent.loading {
                strong {
                    "Reading " (what) @if loading.len() > 1 { " and " (loading.len() - 1) " more" } "…"
                }
                " " span { "Until then, this page is incomplete." }
            }
        }
        (folded(stale.collect()))
    }
}

/// A region that is in doubt speaks for all that is in it.
fn doubts<'a>(
    visit: &'a Visit,
    cells: &[Cell<'a>],
    sources: &[Source],
) -> Vec<(String, &'a Freshness)> {
    let is_doubtful = |it: &Freshness| it.is_loading() || it.is_stale(visit.now);
    let mut all = Vec::new();
    for (name, region) in visit.model.regions.iter().filter(|(_, region)| !region.is_new) {
        let place = name.as_ref().map_or("the bucket".to_owned(), |name| format!("region {name}"));
        if is_doubtful(&region.client.freshness) {
            all.push((place, &region.client.freshness));
            continue;
        }
        let mut parts = vec![
            (Source::Jobs, format!("the jobs of {place}"), &region.jobs.freshness),
            (
                Source::Namespaces,
                format!("the configuration of {place}"),
                &region.namespaces.freshness,
            ),
        ];
        for Cell { address, present, history, .. } in
            cells.iter().filter(|it| it.address.region == *name)
        {
            parts.push((Source::Statuses, format!("cell {address}"), &present.freshness));
            parts.push((
                Source::Reports,
                format!("the reports of cell {address}"),
                &history.freshness,
            ));
        }
        parts.retain(|(source, _, freshness)| sources.contains(source) && is_doubtful(freshness));
        all.extend(parts.into_iter().map(|(_, what, freshness)| (what, freshness)));
    }
    all
}

/// Names the files that the figures leave out.
pub(super) fn gaps<'a>(gaps: impl IntoIterator<Item = &'a String>) -> Markup {
    let gaps = BTreeSet::from_iter(gaps);
    html! {
        @if !gaps.is_empty() {
            div.notice.warn {
                strong { "These totals are incomplete." } " "
                span { (words::count(gaps.len() as u64, "file")) " cannot be read:" }
                ul tabindex="0" {
                    @for gap in gaps.iter().take(MAX_LISTED) { li { code { (gap) } } }
                }
            }
        }
    }
}

/// What needs an operator in these cells, with dead planners first.
pub(super) fn troubles(cells: &[Cell]) -> Markup {
    let (mut planners, mut others) = (Vec::new(), Vec::new());
    for cell in cells {
        let Some(present) = cell.present.get() else { continue };
        for found in &present.findings {
            match found.kind {
                "dead_planner" => planners.extend(dead_planner(cell, present, found)),
                _ => others.push(finding(&format!("Cell {}: ", cell.address), found)),
            }
        }
    }
    html! { (folded(planners)) (folded(others)) }
}

/// A cell with neither workers nor work is at rest, and misses no planner.
fn dead_planner(cell: &Cell, present: &Present, found: &Finding) -> Option<Markup> {
    let Present { view, latest, .. } = present;
    if latest.load.workers == 0.0 && view.plan.jobs.is_empty() {
        return None;
    }
    let state = match &view.head {
        Some(head) => format!("planner down for {}", words::roughly(view.age(head.written_at))),
        None => "no planner has run yet".to_owned(),
    };
    let residents: u64 =
        view.live_workers().map(|it| it.running_residents() + it.instances()).sum();
    let running = words::count(latest.load.running_tasks as u64 + residents, "sandbox");
    let headline = format!("Cell {}: {state}; {running} still running.", cell.address);
    Some(notice(Tone::Bad, &headline, advice(found.remedy)))
}

pub(super) fn finding(prefix: &str, found: &Finding) -> Markup {
    notice(
        Tone::Warn,
        &format!("{prefix}{}.", words::visible(&found.problem)),
        advice(found.remedy),
    )
}

/// A remedy as a sentence, with its commands set apart.
fn advice(remedy: &str) -> Markup {
    html! {
        @for (at, piece) in words::label(remedy).split('`').enumerate() {
            @if at % 2 == 1 { code { (piece) } } @else { (piece) }
        }
        "."
    }
}

pub(super) fn folded(notices: Vec<Markup>) -> Markup {
    let (first, rest) = notices.split_at(notices.len().min(MAX_UNFOLDED));
    html! {
        @for notice in first { (notice) }
        @if !rest.is_empty() {
            details {
                summary { (words::whole(rest.len() as u64)) " more" }
                @for notice in rest.iter().take(MAX_LISTED) { (notice) }
            }
        }
    }
}
