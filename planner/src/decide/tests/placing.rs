//! The hard rules, the soft rules, cordons and drains. Each soft rule's story has a twin in which
//! only that rule's cause is missing.

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::{Job, Outcome};
use bucket_layout::offer::Offer;
use bucket_layout::plan::{Reason, Standing};
use bucket_layout::report::Warmth;
use bucket_layout::request::Request;
use bucket_layout::{Arch, Cpus, Digest, Mebibytes, Resources, Terms, Tier};

use super::cell::{Cell, LOST_AFTER, cpus};

fn reason(cell: &Cell, worker: usize) -> Reason {
    cell.log(worker).unwrap().assignments.values().next().unwrap().reason
}

fn submit_changed(cell: &mut Cell, tasks: u32, change: impl FnOnce(&mut Job)) -> Arc<Job> {
    let mut job = Job::clone(&cell.job(&[(tasks, 1)]));
    change(&mut job);
    let job = Arc::new(job);
    cell.inbox.push(Request::Submit(job.clone()));
    job
}

#[test]
fn a_task_goes_only_where_every_hard_rule_holds() {
    let other_arch = if Arch::HOST == Arch::Amd64 { Arch::Arm64 } else { Arch::Amd64 };
    let breaches: [&dyn Fn(&mut Offer); 7] = [
        &|it| it.arch = other_arch,
        &|it| it.labels.clear(),
        &|it| _ = it.labels.insert("gpu".into(), "other".into()),
        &|it| it.capacity.memory = Mebibytes(2047),
        &|it| it.capacity.disk = Mebibytes(99),
        &|it| it.capacity.cpus = Cpus(1),
        &|it| it.host_cpus = Cpus(1),
    ];
    let mut cell = Cell::of(&[4; 8]);
    for worker in &mut cell.workers {
        worker.status.offer.labels.insert("gpu".into(), "a100".into());
        worker.status.offer.capacity.disk = Mebibytes(1000);
    }
    breaches.iter().zip(&mut cell.workers).for_each(|(breach, it)| breach(&mut it.status.offer));
    submit_changed(&mut cell, 40, |job| {
        job.terms.requires.insert("gpu".into(), "a100".into());
        job.tasks.groups[0].resources = Resources { disk: Mebibytes(100), ..cpus(2) };
    });
    cell.settle();
    assert_eq!(cell.held(), [0, 0, 0, 0, 0, 0, 0, 40]);
}

#[test]
fn over_commit_lets_more_tasks_run_at_once() {
    let mut cell = Cell::of(&[8]);
    cell.workers[0].status.offer.host_cpus = Cpus(2);
    let job = cell.submit(20);
    cell.settle();
    assert_eq!(cell.running(&job), [8]);
}

#[test]
fn a_worker_that_loses_a_label_gives_back_what_requires_it() {
    let mut cell = Cell::of(&[1]);
    cell.workers[0].status.offer.labels.insert("gpu".into(), "yes".into());
    let job =
        submit_changed(&mut cell, 5, |it| _ = it.terms.requires.insert("gpu".into(), "yes".into()));
    cell.settle();
    cell.workers[0].status.offer.labels.clear();
    cell.settle();
    assert_eq!((cell.held(), cell.planned(&job).pool.len()), (vec![1], 4));
}

#[test]
fn small_jobs_fill_one_worker_and_leave_the_others_empty() {
    let mut cell = Cell::of(&[8, 8, 8]);
    for _ in 0..4 {
        cell.submit(2);
        cell.settle();
    }
    assert_eq!(cell.held().iter().filter(|&&held| held > 0).collect::<Vec<_>>(), [&8]);
}

#[test]
fn tasks_use_idle_workers_rather_than_wait() {
    let mut cell = Cell::of(&[4, 4, 4]);
    let job = cell.submit(10);
    cell.settle();
    assert_eq!(cell.running(&job).iter().sum::<usize>(), 10);
}

#[test]
fn tasks_that_fit_side_by_side_are_not_recalled() {
    let mut cell = Cell::of(&[8, 8]);
    // Each takes over half of one resource, and so a whole wave.
    for size in [Resources::new(7, 1024), Resources::new(1, 7168)] {
        submit_changed(&mut cell, 1, |job| job.tasks.groups[0].resources = size);
    }
    cell.tick();
    assert_eq!((cell.held().into_iter().max(), cell.recalled()), (Some(2), vec![0, 0]));
}

/// Which of three idle workers gets one task, if the last says that it has run this.
fn chosen(warmth: impl FnOnce(&Job) -> Warmth) -> (Vec<u64>, Reason) {
    let mut cell = Cell::of(&[4, 4, 4]);
    let job = cell.submit(1);
    let mut logs: Vec<_> = (0..3).collect();
    logs.sort_by_key(|&worker| cell.workers[worker].status.log);
    cell.workers[logs[1]].status.warm.push(warmth(&job));
    cell.tick();
    let held: Vec<_> = logs.iter().map(|&worker| cell.held()[worker]).collect();
    let worker = cell.held().iter().position(|&held| held > 0).unwrap();
    (held, reason(&cell, worker))
}

fn strangers() -> Warmth {
    Warmth { digest: Digest::of(b"other"), template: None, tenant: "other".parse().unwrap() }
}

#[test]
fn a_task_goes_where_its_template_is_warm() {
    let (held, reason) = chosen(|job| Warmth { digest: job.templates.digest(), ..strangers() });
    assert_eq!((held, reason), (vec![0, 1, 0], Reason { is_warm: true, ..Reason::default() }));
    assert_ne!(chosen(|_| strangers()).0, [0, 1, 0]);
}

#[test]
fn a_task_goes_where_its_tenant_has_been() {
    let (held, reason) = chosen(|job| Warmth { tenant: job.terms.tenant.clone(), ..strangers() });
    assert_eq!((held, reason.is_near_tenant), (vec![0, 1, 0], true));
    assert_ne!(chosen(|_| strangers()).0, [0, 1, 0]);
}

#[test]
fn paid_tasks_keep_away_from_free_ones_while_there_is_room() {
    let held = |second: Tier, tasks| {
        let mut cell = Cell::of(&[4, 4]);
        for (tier, tasks) in [(Tier::Free, 1), (second, tasks)] {
            cell.submit_on(Terms { tier: Some(tier), ..Terms::default() }, &[(tasks, 1)]);
            cell.settle();
        }
        let mut held = cell.held();
        held.sort_unstable();
        held
    };
    assert_eq!(held(Tier::Paid, 2), [1, 2]);
    assert_eq!(held(Tier::Free, 2), [0, 3]);
    assert_eq!(held(Tier::Paid, 7), [4, 4], "mixing is better than waiting");
}

#[test]
fn a_small_job_in_a_large_full_cell_queues_on_a_few_workers() {
    let mut cell = Cell::of(&[8; 100]);
    cell.submit(800);
    cell.settle();
    let job = cell.submit(60);
    cell.tick();
    let assignments = cell.plan.logs.values().flat_map(|log| log.assignments.values());
    let ours: Vec<_> = assignments.filter(|it| it.job == job.id).collect();
    assert_eq!(ours.len(), 32);
    assert!(ours.iter().all(|it| it.reason.is_queued));
}

#[test]
fn a_cordoned_worker_gives_back_its_queue_and_gets_nothing_until_that_is_lifted() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit(10);
    cell.settle();
    cell.cordons.insert("w0".parse().unwrap());
    cell.settle();
    assert_eq!((cell.running(&job), cell.planned(&job).pool.len()), (vec![2], 8));
    cell.workers[0].end(Outcome::Succeeded, |_| true);
    cell.settle();
    assert_eq!(cell.held(), [0]);

    cell.cordons.clear();
    cell.finish();
    assert_eq!(cell.results(&job), "10 succeeded");
}

#[test]
fn the_shortest_deadline_of_a_drain_counts_in_any_order() {
    let mut cell = Cell::of(&[1, 1]);
    for seconds in [90, 5, 60] {
        cell.inbox.push(Request::Drain(cell.workers[0].status.log, Duration::from_secs(seconds)));
        cell.tick();
    }
    cell.submit(6);
    cell.settle();
    assert_eq!(
        (cell.log(0).unwrap().drain, cell.held()),
        (Some(Duration::from_secs(5)), vec![0, 6])
    );
}

#[test]
fn workers_that_were_leaving_never_count_toward_the_brake() {
    let held = |is_draining: bool| {
        let mut cell = Cell::of(&[1; 6]);
        cell.workers[..3].iter_mut().for_each(|worker| worker.status.draining = is_draining);
        cell.silence(0..3);
        cell.after(LOST_AFTER / 2);
        cell.silence([3]);
        cell.after(LOST_AFTER / 2);
        cell.after(LOST_AFTER / 2);
        cell.who_is(Standing::Held)
    };
    assert_eq!(held(true), [0; 0]);
    assert_eq!(held(false), [0, 1, 2, 3]);
}
