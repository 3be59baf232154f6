//! Promises 6 and 7: a lost worker's tasks run elsewhere, and mass silence is not acted on.

use bucket_layout::job::Outcome;
use bucket_layout::keys::Key;
use planner::BRAKE_HOLD;
use tokio::time::sleep;

use super::count;
use crate::cell::{Cell, Setup, minutes, seconds};
use crate::node::Affliction::{Broken, Frozen, Mute};
use crate::node::Spell;
use crate::people::Work;
use crate::referee::Referee;

#[test]
fn a_worker_that_returns_after_it_was_lost_changes_no_result() {
    Setup::workers(3).run(async |cell| {
        let job = cell.busy_with(12, seconds(20)).await;
        let frozen = cell.workers[0].afflict(Frozen);
        cell.until_it_suffers("silent_worker").await;
        let rows = cell.finish(&job, minutes(10)).await;

        drop(frozen);
        cell.until("its superseded result", minutes(1), async || {
            cell.keys_below(&Key::new("reports/attempts")) > 0
        })
        .await;
        cell.until_healthy().await;
        assert_eq!((cell.results(&cell.client, &job).await.unwrap(), cell.lost()), (rows, 1));
    });
}

#[test]
fn a_task_that_was_running_on_three_lost_workers_ends_as_worker_lost() {
    Setup::workers(9).run(async |cell| {
        let job = cell.busy_with(1, minutes(60)).await;
        let mut victims = Vec::new();
        for start in 1..=3 {
            cell.until("the task to start", minutes(5), async || cell.starts() == start).await;
            sleep(seconds(15)).await;
            let is_victim = |it: &&crate::cell::Machine| {
                !it.is_dead() && it.host.lock().unwrap().sandboxes() > 0
            };
            victims.push(cell.workers.iter().find(is_victim).unwrap().cut_power());
        }
        let rows = cell.finish(&job, minutes(5)).await;
        assert_eq!((rows[0].outcome, rows[0].attempt, cell.starts()), (Outcome::WorkerLost, 3, 3));
    });
}

#[test]
fn a_worker_that_fails_every_start_is_benched_and_burns_no_task() {
    Setup::workers(2).run(async |cell| {
        let _broken = cell.workers[0].afflict(Broken);
        sleep(seconds(10)).await;
        let job = Work::new("job", 40, seconds(5)).submit(&cell.client).await.unwrap();
        cell.until_it_suffers("benched_worker").await;
        cell.finishes_cleanly(&job, minutes(10)).await;
    });
}

#[test]
fn a_planner_that_is_new_or_was_cut_off_watches_a_full_period_first() {
    let absences: [fn(&Cell) -> Spell; 3] = [
        |cell| cell.planners[0].kill(),
        |cell| cell.planners[0].afflict(Frozen),
        |cell| cell.planners[0].afflict(Mute),
    ];
    for absence in absences {
        Setup::workers(4).run(async |cell| {
            cell.busy_with(4, minutes(60)).await;
            let _silent = cell.workers[0].kill();
            sleep(seconds(60)).await;
            let away = absence(&cell);
            sleep(minutes(10)).await;
            drop(away);
            assert!(
                cell.until("the loss", minutes(3), async || cell.lost() == 1).await
                    >= cell.setup.lost_after
            );
        });
    }
}

/// Four of nine workers lose the bucket, one after another over half a minute.
async fn partition(cell: &Cell) -> Vec<Spell> {
    let mut cut_off = Vec::new();
    for worker in &cell.workers[..4] {
        cut_off.push(worker.afflict(Mute));
        sleep(seconds(10)).await;
    }
    cell.until("the brake", minutes(3), async || cell.referee(Referee::held) == 4).await;
    assert!(cell.suffers("brake").await);
    assert_eq!(cell.lost(), 0);
    cut_off
}

#[test]
fn the_brake_holds_the_silent_workers_tasks_and_the_rest_go_on() {
    Setup::workers(9).run(async |cell| {
        let job = cell.busy_with(45, seconds(30)).await;
        let cut_off = partition(&cell).await;
        let other = Work::new("other", 10, seconds(5)).submit(&cell.client).await.unwrap();
        cell.finish(&other, minutes(2)).await;

        drop(cut_off);
        cell.finish(&job, minutes(2)).await;
        cell.until_healthy().await;
        assert_eq!((cell.starts(), cell.lost()), (55, 0));
    });
}

#[test]
fn an_operator_releases_the_brake_and_time_does_too() {
    for is_released in [true, false] {
        Setup::workers(9).run(async |cell| {
            let job = cell.busy_with(45, seconds(30)).await;
            let _gone = partition(&cell).await;
            if is_released {
                cell.release_brake(&cell.client).await.unwrap();
            }
            let took = cell.until("the losses", 2 * BRAKE_HOLD, async || cell.lost() == 4).await;
            assert_eq!(took < BRAKE_HOLD / 2, is_released);
            assert_eq!(count(&cell.finish(&job, minutes(5)).await, Outcome::Succeeded), 45);
        });
    }
}
