//! Promises 1 and 5: the planner's death stops nothing, and one planner writes a cell.

use bucket_layout::job::Outcome;
use bucket_layout::keys;
use bucket_layout::store::When;
use tokio::time::sleep;

use super::count;
use crate::cell::{Cell, Setup, cell_name, minutes, seconds};
use crate::node::Affliction::{Deaf, Flaky, Frozen};
use crate::people::Work;

fn epoch(cell: &Cell) -> u64 {
    cell.referee(|referee| referee.head().map_or(0, |head| head.revision.epoch))
}

/// Makes the first planner the leader, and the second a standby.
async fn let_the_first_lead(cell: &Cell) {
    let _later = cell.planners[1].kill();
    cell.until("a leader", minutes(1), async || epoch(cell) == 1).await;
}

#[test]
fn with_no_planner_queued_tasks_start_time_outs_fire_and_results_are_read() {
    Setup::workers(3).run(async |cell| {
        let mut work = Work { timeout: seconds(30), ..Work::new("job", 60, seconds(10)) };
        work.tasks[59].1 = minutes(600);
        let job = cell.busy_with_work(&work).await;
        let _dead = cell.planners[0].kill();

        let rows = cell.finish(&job, minutes(5)).await;
        assert_eq!(
            [Outcome::Succeeded, Outcome::TimedOut].map(|outcome| count(&rows, outcome)),
            [59, 1]
        );
        assert!(cell.suffers("dead_planner").await);
    });
}

#[test]
fn a_standby_takes_over_within_the_lease_and_not_while_the_leader_lives() {
    for seed in 0..20 {
        Setup { seed, planners: 2, ..Setup::workers(1) }.run(async |cell| {
            let_the_first_lead(&cell).await;
            sleep(minutes(2) + seconds(seed) / 4).await;
            assert_eq!(epoch(&cell), 1);

            let _dead = cell.planners[0].kill();
            sleep(cell.setup.lease).await;
            assert_eq!(epoch(&cell), 2);
        });
    }
}

#[test]
fn a_planner_that_was_paused_for_an_hour_can_neither_publish_nor_delete() {
    // Each seed pauses it at another point of its tick.
    for seed in 0..8 {
        Setup { seed, planners: 2, ..Setup::workers(2) }.run(async |cell| {
            let_the_first_lead(&cell).await;
            let job = cell.busy_with(260, seconds(30)).await;
            sleep(seconds(30) + seconds(seed) / 8).await;
            let paused = cell.planners[0].afflict(Frozen);
            sleep(minutes(60)).await;
            drop(paused);

            cell.finishes_cleanly(&job, minutes(10)).await;
            assert_eq!((epoch(&cell), cell.lost()), (2, 0));
        });
    }
}

#[test]
#[should_panic(expected = "promise 5: the head went from")]
fn the_referee_would_notice_a_deposed_planners_write() {
    Setup { planners: 2, ..Setup::workers(1) }.run(async |cell| {
        let_the_first_lead(&cell).await;
        let stale = cell.referee(|referee| referee.head().unwrap());
        let _dead = cell.planners[0].kill();
        cell.until("the takeover", minutes(1), async || epoch(&cell) == 2).await;
        cell.client.bucket.write(&keys::head(&cell_name()), &stale, When::Always).await.unwrap();
    });
}

#[test]
fn a_write_whose_reply_was_lost_is_not_a_lost_lease() {
    Setup::workers(2).run(async |cell| {
        let job = cell.busy_with(40, seconds(10)).await;
        let deaf = cell.planners[0].afflict(Deaf);
        sleep(seconds(30)).await;
        drop(deaf);
        let flaky = cell.planners[0].afflict(Flaky);
        cell.finishes_cleanly(&job, minutes(10)).await;
        drop(flaky);
        assert_eq!(epoch(&cell), 1);
    });
}
