//! A job that is split is submitted once, and never looks whole before it is.

use super::*;

#[test]
fn a_split_submit_that_is_killed_at_any_write_and_repeated_runs_each_task_once() {
    for images in [0, 1] {
        at_every_write(async |regions, crash| {
            let submit =
                async |fleet: &Fleet| submit(fleet, &work(images), Bounds::default()).await.is_ok();
            let has_crashed = regions.crashing(crash, submit, async || regions.sweep().await).await;
            regions.sweep().await;
            regions.finish().await;
            assert_eq!(regions.starts(), [TASKS / 2; 2]);
            has_crashed
        });
    }
}

#[test]
fn rival_submitters_with_different_homes_make_one_job() {
    for seed in 0..20 {
        in_two_regions(seed, async |regions| {
            let submit_in = async |region: &str| {
                sleep(seconds(seed) / 12 * u32::from(region == "east")).await;
                let bounds = Bounds { regions: vec![region.parse().unwrap()], cells: Vec::new() };
                submit(&regions.fleet().await, &work(0), bounds).await.map(|it| it.job.id).ok()
            };
            let ids = futures::join!(submit_in("east"), submit_in("west"));
            let id = Some(regions.finish().await.job.id);
            assert!([ids.0, ids.1].iter().all(|it| it.is_none() || *it == id));
            assert_eq!(regions.starts().iter().sum::<usize>(), TASKS);
        });
    }
}

#[test]
fn an_outage_of_a_jobs_home_neither_frees_its_name_nor_makes_it_look_whole() {
    in_two_regions(0, async |regions| {
        let record = submit(&regions.fleet().await, &work(1), Bounds::default()).await.unwrap();
        let home = regions.0.into_iter().find(|it| it.client.fleet == record.home().fleet).unwrap();
        sleep(seconds(30)).await;
        let outage = home.afflict_store(Mute);
        sleep(minutes(10)).await;

        let fleet = regions.fleet().await;
        let seen = fleet.look(&fleet.job(&name()).await.unwrap()).await.unwrap();
        assert_eq!((seen.tally().total(), seen.is_complete()), (TASKS as u64 / 2, false));
        let again = submit(&fleet, &work(1), Bounds::default()).await;
        assert!(again.unwrap_err().to_string().contains("may exist"));

        drop(outage);
        regions.finish().await;
        assert_eq!(regions.starts(), [TASKS / 2; 2]);
    });
}
