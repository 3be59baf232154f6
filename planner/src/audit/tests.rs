//! Each test spoils a sound decision, as a bug in the planner might, and names what is caught.

use std::sync::Arc;

use bucket_layout::job::Outcome;
use bucket_layout::limit::Limit;
use bucket_layout::offer::Offer;
use bucket_layout::plan::{Assignment, Plan, PlannedJob, PlannedLog, Standing};
use bucket_layout::request::Request;
use bucket_layout::{JobName, Ranges, Terms, WorkerName};

use super::{Violation, audit};
use crate::decide;
use crate::decide::tests::cell::{Cell, cpus};
use crate::inputs::{End, Inputs};

/// One worker holds tasks 1 to 9 of one job. Task 0 has succeeded, and task 10 fits nowhere.
struct Decision {
    parent: Plan,
    inputs: Inputs,
    next: Plan,
}

impl Decision {
    fn sound() -> Self {
        let mut cell = Cell::of(&[1]);
        cell.submit_mixed(&[(10, 1), (1, 8)]);
        cell.settle();
        cell.wave();
        let inputs = cell.observe();
        let next = decide::plan(&cell.plan, &inputs);
        assert_eq!(audit(&cell.plan, &inputs, &next), Ok(()));
        Self { parent: cell.plan, inputs, next }
    }

    fn job(&mut self) -> &mut PlannedJob {
        self.next.jobs.values_mut().next().unwrap()
    }

    fn log(&mut self) -> &mut PlannedLog {
        self.next.logs.values_mut().next().unwrap()
    }

    fn offer(&mut self) -> &mut Offer {
        &mut Arc::make_mut(self.inputs.statuses.values_mut().next().unwrap()).offer
    }

    fn assignment(&mut self) -> &mut Assignment {
        self.log().assignments.values_mut().next().unwrap()
    }

    /// Deals task 10 to the worker, which has grown to fit it.
    fn deal_the_large_task(&mut self) {
        let open = std::mem::take(&mut self.job().pool);
        let assignment = Assignment { open, resources: cpus(8), ..self.assignment().clone() };
        self.log().capacity = cpus(8);
        self.offer().clone_from(&Offer::plain(cpus(8)));
        self.log().assignments.insert([0; 16].into(), assignment);
    }

    fn drop_the_log(&mut self) {
        self.job().pool |= &Ranges::from(1..10);
        self.next.logs.clear();
    }

    fn drop_the_job(&mut self) {
        self.log().assignments.clear();
        self.next.jobs.clear();
    }
}

fn audit_after(spoil: impl FnOnce(&mut Decision)) -> Result<(), Violation> {
    let mut decision = Decision::sound();
    spoil(&mut decision);
    audit(&decision.parent, &decision.inputs, &decision.next)
}

fn the_job() -> JobName {
    Decision::sound().job().job.name.clone()
}

fn the_worker() -> WorkerName {
    Decision::sound().log().worker.clone()
}

#[test]
fn a_task_in_two_places_is_caught() {
    let caught = Err(Violation::HeldTwice(the_job()));
    assert_eq!(audit_after(|it| it.job().pool.insert(5)), caught);
    let on_two_workers = |it: &mut Decision| {
        let twin = it.log().clone();
        it.next.logs.insert([0; 16].into(), twin);
    };
    assert_eq!(audit_after(on_two_workers), caught);
}

#[test]
fn tasks_that_do_not_add_up_are_caught() {
    let caught = Err(Violation::Miscounted(the_job()));
    assert_eq!(audit_after(|it| it.job().pool = Ranges::default()), caught);
    assert_eq!(audit_after(|it| it.job().pool = (11..12).into()), caught);
    assert_eq!(audit_after(|it| it.job().results.tally.add(Outcome::Failed, 1)), caught);
    let forget_a_result = |it: &mut Decision| {
        it.job().results = Default::default();
        it.job().pool.insert(0);
    };
    assert_eq!(audit_after(forget_a_result), caught);
}

#[test]
fn a_result_that_nobody_reported_is_caught() {
    let invent_a_result = |it: &mut Decision| {
        it.job().pool = Ranges::default();
        it.job().results.tally.add(Outcome::Succeeded, 1);
    };
    assert_eq!(audit_after(invent_a_result), Err(Violation::Miscounted(the_job())));
}

#[test]
fn a_job_that_leaves_early_is_caught() {
    let caught = Err(Violation::JobDropped(the_job()));
    assert_eq!(audit_after(Decision::drop_the_job), caught);
    let indexed_but_unfinished = |it: &mut Decision| {
        it.inputs.indexed_jobs.extend(it.parent.jobs.keys());
        it.drop_the_job();
    };
    assert_eq!(audit_after(indexed_but_unfinished), caught);
}

#[test]
fn a_cancel_that_is_invented_ignored_or_undone_is_caught() {
    let caught = Err(Violation::Unrequested(the_job()));
    assert_eq!(audit_after(|it| it.job().cancelled = true), caught);
    let ignored =
        |it: &mut Decision| it.inputs.requests = vec![Request::Cancel(it.job().job.clone())];
    assert_eq!(audit_after(ignored), caught);
    let undone =
        |it: &mut Decision| it.parent.jobs.values_mut().for_each(|job| job.cancelled = true);
    assert_eq!(audit_after(undone), caught);
}

#[test]
fn a_task_too_large_for_its_worker_is_caught_unless_it_is_recalled() {
    let shrink = |it: &mut Decision| it.log().capacity = cpus(0);
    assert_eq!(audit_after(shrink), Err(Violation::Overcommitted(the_worker())));
    let shrink_and_recall = |it: &mut Decision| {
        shrink(it);
        it.assignment().recalled = (1..10).into();
    };
    assert_eq!(audit_after(shrink_and_recall), Ok(()));
}

#[test]
fn an_assignment_that_its_job_does_not_bear_out_is_caught() {
    let caught = Err(Violation::Fabricated(the_worker()));
    assert_eq!(audit_after(|it| it.assignment().job = [0; 16].into()), caught);
    assert_eq!(audit_after(|it| it.assignment().open.insert(10)), caught);
    assert_eq!(audit_after(|it| it.assignment().resources = cpus(0)), caught);
    assert_eq!(audit_after(|it| it.assignment().recalled.insert(0)), caught);
}

#[test]
fn work_that_is_taken_with_no_word_from_its_log_is_caught() {
    let caught = Err(Violation::Snatched(the_worker()));
    let take_the_tail = |it: &mut Decision| {
        it.assignment().open = (1..9).into();
        it.job().pool.insert(9);
    };
    assert_eq!(audit_after(take_the_tail), caught);
    assert_eq!(audit_after(Decision::drop_the_log), caught);
    let drop_a_sealed_log = |it: &mut Decision| {
        it.inputs.readings.values_mut().for_each(|reading| reading.end = End::Sealed);
        it.drop_the_log();
    };
    assert_eq!(audit_after(drop_a_sealed_log), Ok(()));
}

#[test]
fn a_lost_worker_that_is_revived_or_given_work_is_caught() {
    let caught = Err(Violation::Revived(the_worker()));
    let revive = |it: &mut Decision| {
        it.parent.logs.values_mut().for_each(|log| log.standing = Standing::Sealing);
    };
    assert_eq!(audit_after(revive), caught);
    assert_eq!(audit_after(Decision::deal_the_large_task), Ok(()));
    for standing in [Standing::Held, Standing::Sealing] {
        let deal = |it: &mut Decision| {
            it.log().standing = standing;
            it.deal_the_large_task();
        };
        assert_eq!(audit_after(deal), caught);
    }
}

#[test]
fn a_limit_is_not_given_twice() {
    let mut cell = Cell::of(&[1, 1]);
    let job = cell.submit_on(Terms { max_parallel: Some(1), ..Terms::default() }, &[(4, 1)]);
    cell.settle();
    let (inputs, mut next) = (cell.observe(), cell.plan.clone());
    for log in next.logs.values_mut() {
        log.shares.allowed.set(&Limit::Job(job.id), Limit::tasks(1));
        log.reserved = log.shares.allowed.clone();
    }
    assert!(matches!(audit(&cell.plan, &inputs, &next), Err(Violation::OverLimit(_))));
}

#[test]
fn work_for_a_worker_that_may_not_run_it_is_caught() {
    let bars: [fn(&mut Decision); 3] = [
        |it| it.offer().cache_bytes = 0,
        |it| it.log().drain = Some(Default::default()),
        |it| _ = it.inputs.cordons.insert(the_worker()),
    ];
    for bar in bars {
        let deal = |it: &mut Decision| {
            it.deal_the_large_task();
            bar(it);
        };
        assert_eq!(audit_after(deal), Err(Violation::Misplaced(the_worker())));
    }
}
