//! Who gets which tasks, and when they are asked for again.

use bucket_layout::Ranges;
use bucket_layout::job::Outcome;
use bucket_layout::report::Trouble;
use bucket_layout::request::Request;

use super::cell::{Cell, LOST_AFTER, cpus};

#[test]
fn a_job_is_dealt_whole_by_the_plan_that_admits_it() {
    let mut cell = Cell::of(&[2, 2, 2]);
    let job = cell.submit(3_000);
    cell.tick();
    assert_eq!(cell.held(), [1_000; 3]);
    assert!(cell.planned(&job).pool.is_empty());
    for assignment in cell.plan.logs.values().flat_map(|log| log.assignments.values()) {
        assert_eq!(Vec::from(assignment.open.clone()).len(), 1, "each share is one range");
    }
}

#[test]
fn shares_follow_the_size_of_workers() {
    let mut cell = Cell::of(&[1, 2, 5]);
    cell.submit(800);
    cell.tick();
    assert_eq!(cell.held(), [100, 200, 500]);
}

#[test]
fn a_worker_that_is_short_of_memory_counts_as_small() {
    let mut cell = Cell::of(&[8, 8]);
    cell.workers[0].status.offer.capacity.memory = cpus(2).memory;
    cell.submit(100);
    cell.tick();
    assert_eq!(cell.held(), [20, 80]);
}

#[test]
fn a_second_job_goes_where_the_queues_are_short() {
    let mut cell = Cell::of(&[1]);
    cell.submit(10);
    cell.settle();
    cell.join(1);
    cell.submit(14);
    cell.tick();
    assert_eq!((cell.held(), cell.recalled()), (vec![12, 12], vec![0, 0]));
}

#[test]
fn a_replayed_submit_changes_nothing() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit(10);
    cell.settle();
    cell.wave();
    cell.inbox.push(Request::Submit(job));
    assert!(!cell.tick());
}

#[test]
fn an_idle_tick_changes_nothing() {
    let mut cell = Cell::of(&[2, 3]);
    assert!(!cell.tick(), "with no job");
    cell.submit_mixed(&[(50, 1), (7, 3), (1, 64)]);
    assert!(cell.tick());
    assert!(!cell.tick(), "before any worker has read the plan");
    cell.obey();
    assert!(!cell.tick(), "while tasks run");
}

#[test]
fn a_newcomer_gets_work_only_once_its_holder_has_given_it_up() {
    let mut cell = Cell::of(&[2]);
    cell.submit(100);
    cell.settle();

    cell.join(2);
    cell.tick();
    assert_eq!((cell.held(), cell.recalled()), (vec![100, 0], vec![50, 0]));
    let assignment = cell.log(0).unwrap().assignments.values().next().unwrap();
    assert_eq!(assignment.recalled, Ranges::from(50..100), "the tail of the queue");
    assert!(!cell.tick(), "it asks once, and waits");

    cell.obey();
    cell.tick();
    assert_eq!((cell.held(), cell.recalled()), (vec![50, 50], vec![0, 0]));
}

#[test]
fn a_recalled_task_that_has_started_stays_where_it_is() {
    let mut cell = Cell::of(&[1]);
    let job = cell.submit(2);
    cell.settle();
    let before_the_recall = cell.plan.clone();
    cell.join(1);
    cell.tick();
    assert_eq!(cell.recalled(), [1, 0]);

    cell.workers[0].end(Outcome::Succeeded, |_| true);
    cell.workers[0].obey(&before_the_recall);
    cell.settle();
    assert_eq!(cell.held(), [1, 0]);
    cell.finish();
    assert_eq!(cell.results(&job), "2 succeeded");
}

#[test]
fn a_fast_worker_takes_over_the_backlog_of_a_stuck_one() {
    let mut cell = Cell::of(&[2, 2]);
    cell.submit(60);
    cell.settle();
    // Worker 0 never finishes its first two tasks, which leaves 29 waves for worker 1.
    for _ in 0..29 {
        assert_eq!(cell.workers[1].status.running.len(), 2);
        cell.workers[1].end(Outcome::Succeeded, |_| true);
        cell.settle();
    }
    assert_eq!(cell.held(), [2, 0]);
}

#[test]
fn a_job_takes_no_more_waves_than_its_size_demands() {
    let mut cell = Cell::of(&[1, 3, 4]);
    cell.submit(160);
    cell.settle();
    cell.join(8);
    assert_eq!(cell.finish(), 160 / 16);
}

#[test]
fn nothing_is_recalled_while_every_worker_has_a_queue() {
    let mut cell = Cell::of(&[1, 1]);
    cell.submit(40);
    cell.settle();
    for _ in 0..15 {
        cell.workers[1].end(Outcome::Succeeded, |_| true);
        cell.settle();
    }
    assert_eq!(cell.held(), [20, 5]);
}

#[test]
fn a_task_that_fits_no_worker_waits_for_one_and_holds_nothing_up() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit_mixed(&[(2, 1), (1, 16)]);
    cell.settle();
    cell.wave();
    assert_eq!(cell.planned(&job).results.tally.total(), 2);
    assert_eq!(cell.planned(&job).pool, Ranges::from(2..3));

    cell.join(16);
    cell.finish();
    assert_eq!(cell.results(&job), "3 succeeded");
}

#[test]
fn a_worker_that_shrinks_gives_back_what_no_longer_fits() {
    let mut cell = Cell::of(&[4]);
    let job = cell.submit_mixed(&[(3, 1), (5, 4)]);
    cell.tick();
    cell.workers[0].status.offer.capacity = cpus(2);
    cell.settle();
    assert_eq!(cell.planned(&job).pool, Ranges::from(3..8));
}

#[test]
fn a_worker_that_would_not_start_it_is_dealt_nothing() {
    let cause = String::new;
    for trouble in [
        Trouble::Benched(cause()),
        Trouble::SpoolFull,
        Trouble::Disk(cause()),
        Trouble::RejectedPlan(cause()),
        Trouble::LogDamaged(cause()),
    ] {
        let mut cell = Cell::of(&[2, 2]);
        cell.workers[0].status.troubles.push(trouble.clone());
        cell.submit(10);
        cell.tick();
        assert_eq!((cell.held(), cell.recalled()), (vec![0, 10], vec![0, 0]), "{trouble:?}");
    }
}

#[test]
fn a_quiet_or_stopped_worker_keeps_its_work_and_gets_no_more() {
    let mut cell = Cell::of(&[1, 1, 1]);
    cell.submit(30);
    cell.settle();
    cell.silence([0]);
    cell.workers[1].status.stopped = true;
    cell.submit(30);
    cell.after(LOST_AFTER / 2);
    assert_eq!(cell.held(), [10, 10, 40]);
}

#[test]
fn a_benched_worker_gives_up_its_queue_and_gets_a_share_when_it_is_back() {
    let mut cell = Cell::of(&[2, 2]);
    cell.submit(40);
    cell.settle();
    cell.workers[0].status.troubles.push(Trouble::Benched("no QEMU".to_owned()));
    cell.settle();
    assert_eq!(cell.held(), [2, 38], "what runs, runs on");

    cell.workers[0].status.troubles.clear();
    cell.settle();
    assert_eq!(cell.held(), [20, 20]);
}

#[test]
fn a_benched_worker_keeps_what_nobody_else_could_start() {
    let mut cell = Cell::of(&[4, 1]);
    cell.submit_mixed(&[(10, 4)]);
    cell.tick();
    cell.workers[0].status.troubles.push(Trouble::Benched("no QEMU".to_owned()));
    cell.settle();
    assert_eq!((cell.held(), cell.recalled()), (vec![10, 0], vec![0, 0]));
}

#[test]
fn nothing_is_recalled_for_a_worker_that_cannot_fetch_it() {
    let mut cell = Cell::of(&[2, 2]);
    let job = cell.submit(40);
    cell.tick();
    cell.workers[0].status.troubles.push(Trouble::Fetch { job: job.id, cause: String::new() });
    cell.settle();
    assert_eq!((cell.held(), cell.recalled()), (vec![0, 40], vec![0, 0]));
}

#[test]
fn a_worker_that_cannot_fetch_one_job_is_found_tasks_of_another() {
    let mut cell = Cell::of(&[1]);
    let (unfetchable, _) = (cell.submit(30), cell.submit(10));
    cell.settle();
    let newcomer = cell.join(1);
    let trouble = Trouble::Fetch { job: unfetchable.id, cause: String::new() };
    cell.workers[newcomer].status.troubles.push(trouble);
    cell.settle();
    assert_eq!(cell.workers[newcomer].status.running.len(), 1);
}

#[test]
fn a_worker_that_rejects_plans_does_not_keep_others_from_sharing() {
    let mut cell = Cell::of(&[1, 1]);
    cell.submit(40);
    cell.settle();
    cell.workers[0].status.troubles.push(Trouble::RejectedPlan("a newer format".to_owned()));
    let (first, second) = (cell.join(1), cell.join(1));
    cell.settle();
    let third = cell.join(1);
    cell.settle();
    assert!([first, second, third].iter().all(|&worker| cell.held()[worker] > 0));
}
