//! Promises 2 and 3: neither an outage of the bucket nor a restart stops or loses anything.

use tokio::time::sleep;

use crate::cell::{Setup, minutes, seconds};
use crate::node::Affliction::{DiskFull, Mute};

#[test]
fn with_no_bucket_and_no_planner_a_restarted_worker_runs_its_whole_queue() {
    Setup::workers(2).run(async |cell| {
        let job = cell.busy_with(40, seconds(20)).await;
        let (_dead, outage) = (cell.planners[0].kill(), cell.afflict_store(Mute));
        for _ in 0..10 {
            sleep(seconds(45)).await;
            drop((cell.workers[0].kill(), cell.workers[1].terminate()));
        }
        sleep(minutes(2)).await;
        assert_eq!((cell.starts(), cell.sandboxes(), cell.accepted()), (40, 0, 0));

        drop(outage);
        cell.finishes_cleanly(&job, minutes(2)).await;
    });
}

#[test]
fn a_daemon_that_crashes_at_any_step_costs_no_task_an_attempt() {
    for step in 0..120 {
        Setup::workers(1).run(async |cell| {
            let job = cell.busy_with(6, seconds(4)).await;
            drop(cell.workers[0].kill_after(step));
            cell.finishes_cleanly(&job, minutes(2)).await;
            assert_eq!(cell.lost(), 0);
        });
    }
}

#[test]
fn a_power_cut_loses_no_spooled_result_and_reports_the_vm_as_lost() {
    Setup::workers(1).run(async |cell| {
        let job = cell.busy_with(10, seconds(10)).await;
        let outage = cell.afflict_store(Mute);
        cell.until("five results", minutes(2), async || cell.starts() == 6).await;
        drop((cell.workers[0].cut_power(), outage));

        let rows = cell.finish(&job, minutes(3)).await;
        let again: Vec<_> =
            rows.iter().filter(|row| row.attempt > 1).map(|row| row.task_index).collect();
        assert_eq!((cell.starts(), again), (11, vec![5]));
    });
}

#[test]
fn a_full_spool_stops_starts_and_drops_nothing() {
    Setup { max_spool_bytes: 20 << 10, ..Setup::workers(1) }.run(async |cell| {
        let job = cell.busy_with(30, seconds(5)).await;
        let outage = cell.afflict_store(Mute);
        sleep(minutes(10)).await;
        // Five entries fill it: a result each, and the start of each task that a reading met.
        assert!((3..=5).contains(&cell.starts()), "{}", cell.starts());

        drop(outage);
        cell.finishes_cleanly(&job, minutes(5)).await;
    });
}

#[test]
fn a_full_disk_stops_starts_drops_nothing_and_shows_in_health() {
    Setup::workers(1).run(async |cell| {
        let job = cell.busy_with(30, seconds(5)).await;
        let full = cell.workers[0].afflict(DiskFull);
        cell.until_it_suffers("full_spool").await;
        sleep(minutes(10)).await;
        assert_eq!((cell.starts(), cell.lost()), (1, 0));

        drop(full);
        cell.finishes_cleanly(&job, minutes(5)).await;
    });
}
