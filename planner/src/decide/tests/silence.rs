//! Lost workers, and the brake.

use std::time::Duration;

use bucket_layout::job::{History, MAX_LOSSES, Outcome};
use bucket_layout::plan::Standing::{Held, Live, Sealing};

use super::cell::{Cell, LOST_AFTER};
use crate::decide::{self, BRAKE_HOLD};
use crate::inputs::{End, Silence};

const SECOND: Duration = Duration::from_secs(1);

/// So many workers of one CPU, with ten tasks each.
fn busy(workers: usize) -> Cell {
    let mut cell = Cell::of(&vec![1; workers]);
    cell.submit(10 * workers as u32);
    cell.settle();
    cell
}

/// Four workers, of which the brake holds the first two.
fn braked() -> Cell {
    let mut cell = busy(4);
    cell.silence([0, 1]);
    cell.after(LOST_AFTER);
    assert_eq!(cell.who_is(Held), [0, 1]);
    cell
}

#[test]
fn a_silent_worker_is_declared_lost_and_its_work_moves_only_after_the_seal() {
    let mut cell = busy(2);
    cell.silence([0]);
    cell.after(LOST_AFTER - SECOND);
    assert_eq!(cell.who_is(Live), [0, 1]);
    cell.after(SECOND);
    assert_eq!((cell.who_is(Sealing), cell.held()), (vec![0], vec![10, 10]));
    cell.tick();
    assert_eq!((cell.log(0), cell.held()), (None, vec![0, 20]));
}

#[test]
fn work_stays_with_a_lost_worker_while_its_log_cannot_be_read_to_the_seal() {
    for end in [End::Unknown, End::Damaged("a bit flipped".to_owned())] {
        let mut cell = busy(2);
        cell.silence([0]);
        cell.after(LOST_AFTER);
        let mut inputs = cell.observe();
        inputs.readings.get_mut(&cell.workers[0].status.log).unwrap().end = end;
        cell.plan = decide::plan(&cell.plan, &inputs);
        assert_eq!((cell.who_is(Sealing), cell.held()), (vec![0], vec![10, 10]));
    }
}

#[test]
fn a_result_that_beats_the_seal_is_accepted_but_does_not_revive_its_worker() {
    let mut cell = Cell::of(&[1]);
    let job = cell.submit(3);
    cell.settle();
    cell.silence([0]);
    cell.after(LOST_AFTER);

    cell.workers[0].silent_for = None;
    cell.workers[0].end(Outcome::Failed, |_| true);
    cell.join(1);
    cell.finish();
    assert_eq!((cell.log(0), cell.results(&job).as_str()), (None, "2 succeeded, 1 failed"));
}

#[test]
fn a_task_that_loses_three_workers_is_given_up_and_those_behind_it_are_not() {
    let mut cell = Cell::default();
    let job = cell.submit(3);
    for losses in 0..MAX_LOSSES {
        let worker = cell.join(1);
        cell.settle();
        let task = &cell.workers[worker].status.running[0];
        assert_eq!(
            (task.position, task.history),
            (0, History { attempts: losses, losses, failures: 0 })
        );
        cell.silence([worker]);
        cell.after(LOST_AFTER);
        cell.tick();
    }
    let verdict = &cell.planned(&job).verdicts[&0];
    assert_eq!(verdict.histories.of(0).attempts, MAX_LOSSES);
    cell.join(1);
    cell.finish();
    assert_eq!(cell.results(&job), "2 succeeded, 1 worker_lost");
}

#[test]
fn a_worker_with_a_past_that_the_plan_lacks_is_sealed_and_dealt_nothing() {
    let mut cell = Cell::default();
    let stranger = cell.join(1);
    cell.workers[stranger].status.holds_work = true;
    cell.submit(5);
    cell.tick();
    assert_eq!((cell.who_is(Sealing), cell.held()), (vec![stranger], vec![0]));
}

#[test]
fn the_brake_holds_when_several_and_over_a_third_are_silent() {
    for (silent, workers, standing) in [
        (1, 1, Sealing),
        (1, 2, Sealing),
        (2, 2, Held),
        (2, 5, Held),
        (2, 6, Sealing),
        (3, 9, Sealing),
        (4, 9, Held),
    ] {
        let mut cell = busy(workers);
        cell.silence(0..silent);
        cell.after(LOST_AFTER);
        assert_eq!(cell.who_is(standing), Vec::from_iter(0..silent), "{silent} of {workers}");
    }
}

#[test]
fn staggered_heartbeats_do_not_slip_the_first_workers_past_the_brake() {
    let mut cell = busy(4);
    for worker in 0..4 {
        cell.silence([worker]);
        cell.after(LOST_AFTER / 12);
    }
    for _ in 0..LOST_AFTER.as_secs() {
        cell.after(SECOND);
    }
    assert_eq!((cell.who_is(Held), cell.held()), (vec![0, 1, 2, 3], vec![10; 4]));
}

#[test]
fn a_recent_loss_counts_toward_the_brake_until_it_is_old() {
    let mut cell = busy(4);
    cell.silence([0]);
    cell.after(LOST_AFTER - SECOND);
    cell.silence([1]);
    cell.after(SECOND);
    assert_eq!(cell.who_is(Sealing), [0]);
    cell.after(LOST_AFTER - SECOND);
    assert_eq!(cell.who_is(Held), [1]);
    cell.after(SECOND);
    assert_eq!(cell.who_is(Sealing), [1]);
}

#[test]
fn held_workers_that_come_back_have_lost_nothing() {
    let mut cell = braked();
    cell.workers.iter_mut().for_each(|worker| worker.silent_for = None);
    cell.settle();
    assert_eq!((cell.who_is(Live), cell.held()), (vec![0, 1, 2, 3], vec![10; 4]));
}

#[test]
fn the_last_held_worker_is_lost_once_the_others_are_back() {
    let mut cell = braked();
    cell.workers[1].silent_for = None;
    cell.tick();
    assert_eq!((cell.who_is(Sealing), cell.who_is(Live)), (vec![0], vec![1, 2, 3]));
}

#[test]
fn a_request_releases_only_the_held_workers_that_it_names() {
    let mut cell = braked();
    cell.release_brake([0, 2]);
    cell.tick();
    assert_eq!(cell.who_is(Sealing), [0]);
    cell.tick();
    assert_eq!((cell.who_is(Held), cell.held()), (vec![1], vec![0, 10, 15, 15]));
}

#[test]
fn the_brake_lets_go_by_itself_in_time() {
    let mut cell = braked();
    cell.after(BRAKE_HOLD - SECOND);
    assert_eq!(cell.who_is(Held), [0, 1]);
    cell.after(SECOND);
    cell.tick();
    assert_eq!(cell.held(), [0, 0, 20, 20]);
}

#[test]
fn a_new_planner_neither_revives_nor_loses_workers_that_it_has_not_watched() {
    let mut cell = braked();
    let mut inputs = cell.observe();
    for silence in inputs.silences.values_mut() {
        *silence = Silence { looks_old: true, ..Silence::default() };
    }
    assert_eq!(decide::plan(&cell.plan, &inputs), cell.plan);
}
