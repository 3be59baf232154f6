//! Whatever happens, in whatever order: every plan passes its audit, and every task ends once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::{Job, Outcome};
use bucket_layout::offer::Offer;
use bucket_layout::report::Trouble;
use bucket_layout::request::Request;
use bucket_layout::tenant::Tenant;
use bucket_layout::{Cpus, JobId, Ranges, Terms};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::cell::{Cell, LOST_AFTER, cpus};
use super::worker::Worker;
use crate::decide::BRAKE_HOLD;

const LARGEST_TASK_CPUS: u32 = 4;
const WITH_QUOTA: &str = "limited";

#[derive(Debug, Clone)]
enum Event {
    Tick,
    Settle,
    Wait(u64),
    Join(u32),
    Submit(Vec<(u32, u32)>, Terms),
    Replay(Index),
    Cancel(Index),
    ReleaseBrake,
    Worker(Index, Deed),
}

#[derive(Debug, Clone)]
enum Deed {
    Obey,
    /// Finishes the running tasks whose position divides by this.
    Finish(u32),
    Resize(u32),
    FallSilent,
    Bench,
    FailToFetch(Index),
    Mend,
}

fn event() -> impl Strategy<Value = Event> {
    let deed = prop_oneof![
        4 => Just(Deed::Obey),
        5 => (1..4u32).prop_map(Deed::Finish),
        1 => (1..9u32).prop_map(Deed::Resize),
        2 => Just(Deed::FallSilent),
        1 => Just(Deed::Bench),
        1 => any::<Index>().prop_map(Deed::FailToFetch),
        2 => Just(Deed::Mend),
    ];
    let groups = prop::collection::vec((1..25u32, 1..=LARGEST_TASK_CPUS), 1..4);
    let terms = (any::<bool>(), prop::option::weighted(0.3, 1..6u32), 0..2);
    let terms = terms.prop_map(|(has_quota, max_parallel, priority)| {
        let tenant = if has_quota { WITH_QUOTA.parse().unwrap() } else { Default::default() };
        Terms { tenant, max_parallel, priority, ..Terms::default() }
    });
    prop_oneof![
        6 => Just(Event::Tick),
        3 => Just(Event::Settle),
        4 => (1..2 * LOST_AFTER.as_secs()).prop_map(Event::Wait),
        2 => (1..9u32).prop_map(Event::Join),
        2 => (groups, terms).prop_map(|(groups, terms)| Event::Submit(groups, terms)),
        1 => any::<Index>().prop_map(Event::Replay),
        1 => any::<Index>().prop_map(Event::Cancel),
        1 => Just(Event::ReleaseBrake),
        16 => (any::<Index>(), deed).prop_map(|(worker, deed)| Event::Worker(worker, deed)),
    ]
}

fn happen(event: Event, cell: &mut Cell, jobs: &mut Vec<Arc<Job>>) {
    match event {
        Event::Tick => _ = cell.tick(),
        Event::Settle => {
            cell.settle();
            // Until a silence is noticed, the planner counts on that worker to answer a recall.
            let mut silences = cell.workers.iter().filter_map(|worker| worker.silent_for);
            if silences.all(|silence| silence >= LOST_AFTER / 2) {
                cell.assert_nobody_idles();
            }
        }
        Event::Wait(seconds) => cell.after(Duration::from_secs(seconds)),
        Event::Join(size) => _ = cell.join(size),
        Event::Submit(groups, terms) => jobs.push(cell.submit_on(terms, &groups)),
        Event::Replay(job) => cell.inbox.push(Request::Submit(job.get(jobs).clone())),
        Event::Cancel(job) => cell.cancel(job.get(jobs)),
        Event::ReleaseBrake => cell.release_brake(0..cell.workers.len()),
        Event::Worker(which, deed) => {
            let worker = which.get_mut(&mut cell.workers);
            match deed {
                Deed::Obey => worker.obey(&cell.plan),
                Deed::Finish(_) if !worker.is_up() => {}
                Deed::Finish(each) => worker.end(Outcome::Failed, |it| it.position % each == 0),
                Deed::Resize(size) => worker.status.offer = Offer::plain(cpus(size)),
                Deed::FallSilent => _ = worker.silent_for.get_or_insert_default(),
                Deed::Bench => worker.status.troubles.push(Trouble::Benched(String::new())),
                Deed::FailToFetch(job) => {
                    let trouble = Trouble::Fetch { job: job.get(jobs).id, cause: String::new() };
                    worker.status.troubles.push(trouble);
                }
                Deed::Mend => (worker.silent_for, worker.status.troubles) = Default::default(),
            }
        }
    }
}

/// The tasks that have a result in some worker's log, by job. None may have two.
fn reported(workers: &[Worker]) -> BTreeMap<JobId, Ranges> {
    let mut reported = BTreeMap::<_, Ranges>::new();
    for settlement in workers.iter().flat_map(|it| &it.segments).flat_map(|it| &it.settled) {
        let earlier = reported.entry(settlement.job).or_default();
        assert!(!earlier.overlaps(&settlement.finished), "a second result: {settlement:?}");
        *earlier |= &settlement.finished;
    }
    reported
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_cell_converges_after_any_history(events in prop::collection::vec(event(), 0..80)) {
        let mut cell = Cell::of(&[2, 4]);
        let mut jobs = vec![cell.submit(20)];
        let quota = Tenant { cpus: Some(Cpus(LARGEST_TASK_CPUS + 3)), ..Tenant::default() };
        cell.tenants.insert(WITH_QUOTA.parse().unwrap(), quota);
        for event in events {
            happen(event, &mut cell, &mut jobs);
            cell.assert_limits_hold();
        }

        // Troubles pass, but the silent stay silent.
        cell.workers.iter_mut().for_each(|worker| worker.status.troubles.clear());
        cell.join(LARGEST_TASK_CPUS);
        cell.tick();
        cell.after(LOST_AFTER + BRAKE_HOLD);
        cell.finish();

        let reported = reported(&cell.workers);
        for job in jobs {
            let tally = &cell.finished[&job.id];
            prop_assert_eq!(tally.total(), u64::from(job.tasks.count()));
            prop_assert!(tally.count(Outcome::ran) <= reported.get(&job.id).map_or(0, Ranges::len));
        }
        prop_assert!(cell.plan.logs.values().all(|log| log.assignments.is_empty()));
    }
}
