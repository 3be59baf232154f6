//! Priorities, limits, pauses and secrets.

use bucket_layout::job::{Outcome, Pause};
use bucket_layout::limit::Limit;
use bucket_layout::report::RunningTask;
use bucket_layout::request::Request;
use bucket_layout::tenant::Tenant;
use bucket_layout::{Cpus, Terms};

use super::cell::{Cell, LOST_AFTER};

fn at_most(tasks: u32) -> Terms {
    Terms { max_parallel: Some(tasks), ..Terms::default() }
}

fn of(tenant: &str) -> Terms {
    Terms { tenant: tenant.parse().unwrap(), ..Terms::default() }
}

fn give_quota(cell: &mut Cell, tenant: &str, cpus: u32) {
    let quota = Tenant { cpus: Some(Cpus(cpus)), ..Tenant::default() };
    cell.tenants.insert(tenant.parse().unwrap(), quota);
}

fn sum(counts: Vec<usize>) -> usize {
    counts.into_iter().sum()
}

#[test]
fn a_limited_job_is_dealt_whole_to_the_workers_that_may_run_it() {
    let mut cell = Cell::of(&[4; 5]);
    let job = cell.submit_on(at_most(3), &[(30, 1)]);
    cell.settle();
    for (held, running) in cell.held().into_iter().zip(cell.running(&job)) {
        assert_eq!(held, 10 * running as u64);
    }
    assert_eq!((sum(cell.running(&job)), cell.finish()), (3, 10));
}

#[test]
fn the_backlog_of_a_limited_job_keeps_no_other_job_from_its_worker() {
    let mut cell = Cell::of(&[4, 4]);
    cell.submit_on(at_most(1), &[(1_000, 1)]);
    cell.settle();
    let job = cell.submit(7);
    cell.settle();
    assert_eq!(sum(cell.running(&job)), 7);
}

#[test]
fn a_quota_spans_a_tenants_jobs_and_leaves_other_tenants_alone() {
    let mut cell = Cell::of(&[4, 4, 4]);
    give_quota(&mut cell, "a", 5);
    let jobs = ["a", "a", "b"].map(|tenant| cell.submit_on(of(tenant), &[(7, 1)]));
    cell.settle();
    let [first, second, other] = jobs.map(|job| sum(cell.running(&job)));
    assert_eq!((first + second, other), (5, 7));
    cell.finish();
}

#[test]
fn a_quota_is_not_spread_so_thin_that_a_large_task_fits_nowhere() {
    let mut cell = Cell::of(&[4; 4]);
    give_quota(&mut cell, "a", 4);
    cell.submit_on(of("a"), &[(400, 1)]);
    cell.settle();
    let large = cell.submit_on(Terms { priority: 1, ..of("a") }, &[(1, 4)]);
    cell.settle();
    (0..3).for_each(|_| cell.wave());
    assert_eq!(cell.results(&large), "1 succeeded");
}

#[test]
fn a_share_moves_only_when_its_worker_has_let_go_of_it() {
    let mut cell = Cell::of(&[4]);
    let job = cell.submit_on(at_most(4), &[(40, 1)]);
    cell.settle();
    cell.join(4);
    cell.settle();
    assert_eq!(cell.running(&job), [4, 0]);
    cell.wave();
    assert_eq!(cell.running(&job), [2, 2]);
}

#[test]
fn a_silent_worker_keeps_its_share_until_it_is_lost() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit_on(at_most(2), &[(9, 1)]);
    cell.settle();
    cell.silence([0]);
    cell.join(2);
    cell.after(LOST_AFTER / 2);
    cell.settle();
    assert_eq!(cell.running(&job)[1], 0);
    cell.after(LOST_AFTER);
    cell.settle();
    assert_eq!(cell.running(&job)[1], 2);
}

#[test]
fn tasks_that_a_worker_brings_from_a_lost_log_earn_it_no_share() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit_on(at_most(2), &[(9, 1)]);
    cell.settle();
    let returned = cell.join(2);
    let brought =
        RunningTask { assignment: [0; 16].into(), ..cell.workers[0].status.running[0].clone() };
    cell.workers[returned].status.running.push(brought);
    cell.tick();
    assert_eq!(cell.log(returned).unwrap().shares.allowed.of(&Limit::Job(job.id)), Limit::tasks(0));
}

#[test]
fn a_job_goes_only_to_workers_whose_cache_holds_it() {
    let mut cell = Cell::of(&[1; 2]);
    cell.workers[0].status.offer.cache_bytes = 0;
    cell.submit(9);
    cell.settle();
    assert_eq!(cell.held(), [0, 9]);
}

#[test]
fn a_raised_quota_is_used_at_once() {
    let mut cell = Cell::of(&[4, 4]);
    give_quota(&mut cell, "a", 1);
    let job = cell.submit_on(of("a"), &[(100, 1)]);
    cell.settle();
    give_quota(&mut cell, "a", 6);
    cell.settle();
    assert_eq!(cell.running(&job), [3, 3]);
}

#[test]
fn an_urgent_task_gets_the_next_free_slot_on_whichever_worker() {
    for first_free in 0..3 {
        let mut cell = Cell::of(&[1; 3]);
        cell.submit(30_000);
        cell.settle();
        let urgent = cell.submit_on(Terms { priority: 1, ..Terms::default() }, &[(1, 1)]);
        cell.settle();
        cell.workers[first_free].end(Outcome::Succeeded, |_| true);
        cell.settle();
        assert_eq!(cell.running(&urgent)[first_free], 1);
        assert!(cell.plan.logs.values().all(|log| log.make_way.is_none()));
    }
}

#[test]
fn a_second_tenant_is_dealt_to_every_worker_however_long_the_first_ones_queues() {
    let mut cell = Cell::of(&[2]);
    cell.submit_on(of("a"), &[(1_000, 1)]);
    cell.settle();
    cell.join(2);
    cell.submit_on(of("b"), &[(100, 1)]);
    cell.tick();
    assert_eq!(cell.held(), [1_049, 51]);
}

#[test]
fn the_later_of_a_pause_and_a_resume_counts_in_whatever_order_they_arrive() {
    let mut cell = Cell::of(&[1]);
    let (job, paused) = (cell.submit(3), Pause::default().turned(true));
    cell.inbox.push(Request::Pause(job.clone(), paused));
    cell.settle();
    assert_eq!(cell.running(&job), [0]);
    cell.inbox.extend([paused.turned(false), paused].map(|it| Request::Pause(job.clone(), it)));
    assert_eq!(cell.finish(), 3);
}

#[test]
fn a_job_goes_only_to_workers_that_grant_its_tenant_its_secrets() {
    let mut cell = Cell::of(&[1; 3]);
    for (worker, tenant) in [(0, "b"), (1, "a")] {
        let grants = &mut cell.workers[worker].status.offer.secrets.0;
        grants.insert(tenant.parse().unwrap(), ["TOKEN".to_owned()].into());
    }
    cell.submit_on(Terms { secrets: vec!["TOKEN".to_owned()], ..of("a") }, &[(9, 1)]);
    cell.settle();
    assert_eq!(cell.held(), [0, 9, 0]);
}
