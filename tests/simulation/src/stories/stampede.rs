//! Promise 9: recovery is no stampede.

use tokio::time::sleep;

use crate::cell::{Setup, minutes, seconds};
use crate::node::Affliction::Mute;
use crate::people::Work;
use crate::referee::{Referee, WINDOW};

/// Unless `WORKERS` says otherwise, as `scripts/bench outage` does.
const DEFAULT_WORKERS: usize = 40;

const TASKS_A_WORKER: usize = 75;

#[test]
fn after_an_hours_outage_busy_workers_come_back_gently_and_nobody_is_lost() {
    let workers = std::env::var("WORKERS").map_or(DEFAULT_WORKERS, |count| count.parse().unwrap());
    Setup::workers(workers).run(async |cell| {
        let mut work = Work::new("job", workers * TASKS_A_WORKER, seconds(0));
        (0..).zip(&mut work.tasks).for_each(|(index, task)| task.1 = seconds(40 + index * 7 % 41));
        cell.busy_with_work(&work).await;
        let window = || cell.referee(|referee| referee.load.window_now());
        let load_since = |first: usize| cell.referee(|it| it.load.windows[first..it.load.window_now()].to_vec());
        sleep(minutes(1)).await;
        let steady = window();
        sleep(minutes(2)).await;
        let steady = load_since(steady);
        let steady = steady.iter().sum::<u64>() / steady.len() as u64;

        let (began, outage) = (window(), cell.afflict_store(Mute));
        sleep(minutes(60)).await;
        let waiting = cell.referee(Referee::unreported);
        assert!(waiting.len() >= 55 * workers, "the workers were not busy");
        drop(outage);
        let have_arrived = async || cell.referee(|referee| waiting.iter().all(|task| referee.accepted().contains_key(task)));
        let arrival = cell.until("every result", minutes(5), have_arrived).await;
        sleep(minutes(5) - arrival).await;

        let peak = load_since(began).into_iter().max().unwrap();
        let job = client::Fleet::from(cell.client.clone()).job(&work.name).await.unwrap().job;
        assert!(cell.results(&cell.client, &job).await.unwrap().len() >= waiting.len());
        println!(
            "{workers} workers: {steady} requests in {WINDOW:?} when steady, and {peak} at the peak ({:.2} times); \
             {} results were in within {arrival:.0?}; {} workers were lost",
            peak as f64 / steady as f64,
            waiting.len(),
            cell.lost()
        );
        assert!(peak <= 2 * steady && cell.lost() == 0);
    });
}

#[test]
fn an_idle_cell_polls_less_and_still_returns_a_task_within_ten_seconds() {
    Setup::workers(10).run(async |cell| {
        let run = async |name| {
            let job = Work::new(name, 1, seconds(0)).submit(&cell.client).await.unwrap();
            let has_result = async || !cell.results(&cell.client, &job).await.unwrap().is_empty();
            cell.until("its result", seconds(10), has_result).await;
        };
        // In one whole window.
        let load = async || {
            sleep(2 * WINDOW).await;
            cell.referee(|it| it.load.windows[it.load.window_now() - 1])
        };
        cell.busy_with_work(&Work::new("long", 1, minutes(2))).await;
        let busy = load().await;
        for name in ["a", "b", "c"] {
            sleep(minutes(3)).await;
            let idle = load().await;
            assert!(3 * idle < 2 * busy, "{idle} requests when idle, and {busy} with a job");
            run(name).await;
        }
    });
}
