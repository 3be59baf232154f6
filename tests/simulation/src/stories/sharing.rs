//! Several jobs and tenants on the same workers.

use std::num::NonZeroU32;

use bucket_layout::tenant::Tenant;
use bucket_layout::{Terms, keys};
use tokio::time::{Instant, sleep};

use crate::cell::{Cell, Setup, minutes, seconds, size};
use crate::node::Affliction::Mute;
use crate::people::{PART_BYTES, Work};

fn on(terms: Terms, work: Work) -> Work {
    Work { terms, ..work }
}

fn urgent() -> Terms {
    Terms { priority: 1, ..Terms::default() }
}

fn done(cell: &Cell, job: &str) -> usize {
    cell.referee(|referee| referee.accepted().keys().filter(|(of, _)| of.as_str() == job).count())
}

#[test]
fn an_urgent_task_starts_at_the_cells_next_free_slot() {
    for quick in 0..3 {
        Setup::workers(3).run(async |cell| {
            // Each worker is dealt a third. All are busy for an hour, but for one.
            let mut bulk = Work::new("bulk", 30_000, minutes(60));
            bulk.tasks[quick * 10_000].1 = minutes(2);
            cell.busy_with_work(&bulk).await;
            let began = Instant::now();
            let job = on(urgent(), Work::new("urgent", 1, seconds(1))).submit(&cell.client).await;
            cell.finish(&job.unwrap(), minutes(3)).await;
            assert!(began.elapsed() > minutes(1), "it displaced a running task");
        });
    }
}

#[test]
fn a_worker_that_makes_way_for_a_dead_planner_soon_goes_on() {
    Setup::workers(2).run(async |cell| {
        let mut bulk = Work::new("bulk", 40, seconds(30));
        [0, 20].into_iter().for_each(|first| bulk.tasks[first].1 = minutes(2));
        let job = cell.busy_with_work(&bulk).await;
        on(urgent(), Work::new("urgent", 1, seconds(1))).submit(&cell.client).await.unwrap();
        sleep(seconds(30)).await;
        let _dead = cell.planners[0].kill();
        cell.finish(&job, minutes(12)).await;
    });
}

#[test]
fn tenants_get_time_by_their_weights_however_many_jobs_they_have() {
    Setup { workers: vec![2, 2], ..Setup::workers(0) }.run(async |cell| {
        cell.set_tenant(
            "heavy",
            Tenant { weight: NonZeroU32::new(3).unwrap(), ..Tenant::default() },
        )
        .await;
        let of = |tenant: &str, job| {
            on(
                Terms { tenant: tenant.parse().unwrap(), ..Terms::default() },
                Work::new(job, 2_000, seconds(10)),
            )
        };
        cell.busy_with_work(&of("light", "first")).await;
        for work in [of("light", "second"), of("heavy", "third")] {
            work.submit(&cell.client).await.unwrap();
        }
        sleep(minutes(20)).await;
        let [first, second, third] = ["first", "second", "third"].map(|job| done(&cell, job));
        let is_near = |count: usize, fair: usize| count.abs_diff(fair) <= 12;
        assert!(
            is_near(first, 60) && is_near(second, 60) && is_near(third, 360),
            "{first} {second} {third}"
        );
    });
}

#[test]
fn a_large_task_is_not_starved_by_small_ones() {
    Setup { workers: vec![4], ..Setup::workers(0) }.run(async |cell| {
        let mut small = Work::new("small", 5_000, seconds(10));
        (0..).zip(&mut small.tasks).for_each(|(at, task)| task.1 += seconds(at % 7));
        cell.busy_with_work(&small).await;
        let large =
            Work { tasks: vec![(size(4), seconds(1), 0)], ..Work::new("large", 0, seconds(0)) };
        cell.finish(&large.submit(&cell.client).await.unwrap(), minutes(1)).await;
    });
}

#[test]
fn a_limited_job_keeps_its_limit_and_finishes_with_no_planner_and_no_bucket() {
    Setup { workers: vec![4; 3], ..Setup::workers(0) }.run(async |cell| {
        let terms = Terms { max_parallel: Some(4), retries: 2, ..Terms::default() };
        let mut work = Work { images: 5, ..on(terms, Work::new("job", 40, seconds(10))) };
        work.tasks[7].2 = 1;
        let job = cell.busy_with_work(&work).await;
        sleep(seconds(5)).await;
        let (_dead, outage) = (cell.planners[0].kill(), cell.afflict_store(Mute));
        cell.until("every attempt", minutes(3), async || cell.starts() == 42).await;
        drop(outage);
        let rows = cell.finish(&job, minutes(3)).await;
        assert_eq!(rows.iter().map(|row| row.attempt).sum::<u32>(), 42);
    });
}

#[test]
fn a_paused_job_starts_nothing_and_loses_nothing() {
    Setup::workers(2).run(async |cell| {
        let job = cell.busy_with(10, seconds(30)).await;
        client::Fleet::from(cell.client.clone()).set_paused(&job.name, true).await.unwrap();
        sleep(minutes(10)).await;
        assert_eq!([cell.starts(), cell.accepted()], [2, 2]);
        client::Fleet::from(cell.client.clone()).set_paused(&job.name, false).await.unwrap();
        cell.finishes_cleanly(&job, minutes(3)).await;
    });
}

#[test]
fn two_jobs_whose_images_never_fit_together_both_get_their_turns() {
    Setup { workers: vec![2], max_cache_bytes: 2 * PART_BYTES, ..Setup::workers(0) }.run(
        async |cell| {
            cell.busy_with(5_000, seconds(7)).await;
            let other = Work { images: 6, ..Work::new("other", 6, seconds(5)) };
            cell.finish(&other.submit(&cell.client).await.unwrap(), minutes(3)).await;
        },
    );
}

#[test]
fn a_job_that_nobody_can_fetch_is_not_passed_round_and_round() {
    Setup::workers(3).run(async |cell| {
        cell.world.lock().objects.retain(|key, _| keys::part_copy(key).is_none());
        Work::new("job", 3, seconds(1)).submit(&cell.client).await.unwrap();
        cell.until_it_suffers("stalled_backlog").await;
        for _ in 0..60 {
            sleep(seconds(5)).await;
            assert!(cell.suffers("stalled_backlog").await);
        }
        let plans = cell.referee(|referee| referee.head().unwrap().revision.generation);
        assert!(plans < 40, "{plans} plans in five minutes");
    });
}
