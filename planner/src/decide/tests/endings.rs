//! How tasks and jobs leave a plan: results, cancels and verdicts.

use bucket_layout::Ranges;
use bucket_layout::job::{History, MAX_LOSSES, Outcome};
use bucket_layout::report::Settlement;
use bucket_layout::request::Request;

use super::cell::Cell;
use crate::decide::{self, MAX_VERDICT_TASKS};
use crate::inputs::verdict_log;

#[test]
fn a_job_knows_which_segments_hold_its_results() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit(3);
    cell.settle();
    cell.workers[0].end(Outcome::Failed, |_| true);
    cell.settle();
    let results = &cell.planned(&job).results;
    assert_eq!(results.segments, [(cell.workers[0].status.log, Ranges::from(0..2))].into());

    cell.finish();
    assert_eq!(cell.results(&job), "1 succeeded, 2 failed");
    assert!(cell.log(0).unwrap().assignments.is_empty(), "a plan keeps no history");
}

#[test]
fn a_complete_job_stays_until_its_index_is_written() {
    let mut cell = Cell::of(&[1]);
    let job = cell.submit(1);
    cell.settle();
    cell.workers[0].end(Outcome::Succeeded, |_| true);
    cell.tick();

    let mut inputs = cell.observe();
    inputs.requests.push(Request::Submit(job));
    assert!(decide::plan(&cell.plan, &inputs).jobs.is_empty(), "and a replay does not revive it");
    inputs.indexed_jobs.clear();
    assert_eq!(decide::plan(&cell.plan, &inputs), cell.plan);
}

#[test]
fn a_cancel_passes_no_verdict_on_tasks_that_a_worker_still_holds() {
    let mut cell = Cell::of(&[2]);
    let job = cell.submit(10);
    cell.settle();
    cell.wave();
    cell.cancel(&job);
    cell.tick();
    assert!(cell.planned(&job).cancelled && cell.planned(&job).verdicts.is_empty());

    // The worker reports the two that it was running, and gives back the other six.
    cell.obey();
    cell.tick();
    let verdict = &cell.planned(&job).verdicts[&0];
    assert_eq!((verdict.outcome, &verdict.positions), (Outcome::Cancelled, &Ranges::from(4..10)));
    cell.finish();
    assert_eq!(cell.results(&job), "2 succeeded, 8 cancelled");
}

#[test]
fn a_cancel_that_overtakes_its_submit_wins() {
    let mut cell = Cell::of(&[2]);
    let job = cell.job(&[(5, 1)]);
    cell.cancel(&job);
    cell.tick();
    cell.inbox.push(Request::Submit(job.clone()));
    assert_eq!(cell.finish(), 0);
    assert_eq!(cell.results(&job), "5 cancelled");
}

#[test]
fn a_verdict_counts_only_once_it_is_copied_out() {
    let mut cell = Cell::default();
    let job = cell.submit(5);
    cell.cancel(&job);
    cell.tick();
    let mut inputs = cell.observe();
    inputs.copied_verdicts.clear();
    assert_eq!(decide::plan(&cell.plan, &inputs), cell.plan);
    assert_eq!(cell.planned(&job).results.tally.total(), 0);

    cell.tick();
    let results = &cell.planned(&job).results;
    assert_eq!(results.tally.to_string(), "5 cancelled");
    assert_eq!(results.segments, [(verdict_log(job.id, 0), Ranges::from(0..1))].into());
}

#[test]
fn a_huge_cancel_is_split_into_verdicts_that_fit_in_memory() {
    let mut cell = Cell::default();
    let job = cell.submit(MAX_VERDICT_TASKS as u32 + 7);
    cell.cancel(&job);
    cell.tick();
    let sizes = cell.planned(&job).verdicts.iter().map(|(&at, it)| (at, it.positions.len()));
    assert_eq!(sizes.collect::<Vec<_>>(), [(0, MAX_VERDICT_TASKS), (1, 7)]);
}

#[test]
fn losses_that_a_worker_counted_follow_the_tasks_that_it_gives_back() {
    let mut cell = Cell::of(&[1]);
    let job = cell.submit(2);
    cell.tick();
    let id = *cell.log(0).unwrap().assignments.keys().next().unwrap();
    let mut settlement = Settlement::new(Some(id), job.id);
    settlement.given_back = (0..2).into();
    settlement.histories.note(0, History { attempts: 1, losses: 1, failures: 0 });
    settlement.histories.note(1, History { attempts: MAX_LOSSES, losses: MAX_LOSSES, failures: 0 });
    cell.workers[0].report(settlement);
    cell.settle();
    assert_eq!(
        cell.workers[0].status.running[0].history,
        History { attempts: 1, losses: 1, failures: 0 }
    );
    cell.finish();
    assert_eq!(cell.results(&job), "1 succeeded, 1 worker_lost");
}

#[test]
fn a_segment_that_contradicts_the_plan_is_not_counted_and_marks_its_log() {
    type Tell = fn(&mut Settlement);
    let lies: [(&str, Tell); 4] = [
        ("a task that it does not hold", |it| it.finished = (99..100).into()),
        ("more results than tasks", |it| it.tally.add(Outcome::Failed, 1)),
        ("a task both finished and given back", |it| it.given_back = (0..1).into()),
        ("another job", |it| it.job = [0; 16].into()),
    ];
    for (lie, tell) in lies {
        let mut cell = Cell::of(&[1]);
        let job = cell.submit(3);
        cell.settle();
        cell.workers[0].end(Outcome::Succeeded, |_| true);
        tell(&mut cell.workers[0].segments[0].settled[0]);
        cell.submit(3);
        cell.tick();
        assert!(cell.log(0).unwrap().damage.is_some(), "{lie}");
        assert_eq!(cell.planned(&job).results.tally.total(), 0, "{lie}");
        assert_eq!(cell.held(), [3], "{lie}: it keeps its work, and gets no more");
    }
}
