//! A move gives each task one result, whatever befalls the mover or the cell.

use bucket_layout::Ranges;
use bucket_layout::job::Job;
use client::Region;
use planner::HandOverError;

use super::*;

async fn hand_over(Region { client, .. }: &Region, job: Job) -> Result<Option<Ranges>, Error> {
    let (bucket, surroundings) = (client.bucket.clone(), client.surroundings.clone());
    let cell = planner::Cell { bucket, fleet: client.fleet, name: cell_name(), surroundings };
    match planner::hand_over(&cell, job).await {
        Err(HandOverError::PlannerAlive) => Ok(None),
        moved => moved.map(Some).map_err(|error| Error::Unable(error.to_string())),
    }
}

/// What `holdfast move` does. False if it was refused.
async fn move_from(fleet: &Fleet, region: usize) -> Result<bool, Error> {
    let from = format!("{}/default", NAMES[region]).parse().unwrap();
    Ok(fleet.plan_move(&name(), &from, None).await?.make(hand_over).await?.is_some())
}

/// The east has some results in its log that no planner has read, and more in its worker's spool.
async fn strand_in_the_east(regions: &Regions<'_>, bounds: Bounds) -> [Spell; 2] {
    submit(&regions.fleet().await, &work(0), bounds).await.unwrap();
    sleep(seconds(15)).await;
    let dead = regions.0[0].planners[0].kill();
    sleep(seconds(40)).await;
    let spells = regions.cut_off(0);
    drop(dead);
    sleep(minutes(2)).await;
    spells
}

fn only_the_east() -> Bounds {
    Bounds { regions: Vec::new(), cells: vec!["east/default".parse().unwrap()] }
}

#[test]
fn a_move_that_is_killed_at_any_write_gives_each_task_one_result_whatever_the_cell_does_next() {
    for (comes_back, is_recovered) in [(false, false), (true, false), (true, true)] {
        at_every_write(async |regions, crash| {
            let bounds = if comes_back { only_the_east() } else { Bounds::default() };
            let spells = Counter::new(Some(strand_in_the_east(&regions, bounds).await));
            let meanwhile = async || {
                if is_recovered {
                    regions.lose_head_and_recover(0).await;
                }
                if comes_back {
                    drop(spells.take());
                    sleep(minutes(1)).await;
                    regions.0[0].build_template(&regions.0[0].client, "third").await.unwrap();
                }
                regions.sweep().await;
            };
            let make = async |fleet: &Fleet| move_from(fleet, 0).await.is_ok();
            let has_crashed = regions.crashing(crash, make, meanwhile).await;
            drop(spells);
            regions.finish().await;
            has_crashed
        });
    }
}

#[test]
fn a_cell_that_is_recovered_after_a_move_leaves_the_moved_tasks_alone_and_may_get_them_back() {
    in_two_regions(0, async |regions| {
        let spells = strand_in_the_east(&regions, only_the_east()).await;
        assert!(move_from(&regions.fleet().await, 0).await.unwrap());
        let id = regions.fleet().await.job(&name()).await.unwrap().job.id;
        sleep(seconds(30)).await;
        let west = regions.cut_off(1);
        regions.0[0].world.lock().objects.remove(&keys::finished_job(&cell_name(), id));
        regions.lose_head_and_recover(0).await;
        drop(spells);
        sleep(minutes(10)).await;

        assert!(move_from(&regions.fleet().await, 0).await.unwrap(), "a repeat changes nothing");
        assert!(move_from(&regions.fleet().await, 1).await.unwrap());
        drop(west);
        assert_eq!(regions.finish().await.portions.len(), 3);

        regions.0.iter().for_each(|it| it.world.lock().referee.sees_removal(&name()));
        assert!(regions.fleet().await.remove(&name()).await.unwrap());
        assert_eq!(regions.0.map(|it| it.keys_below(&keys::job_blobs())), [0, 0]);
    });
}

#[test]
fn a_mover_that_sleeps_through_a_recovery_may_still_deliver_what_was_handed_over() {
    in_two_regions(0, async |regions| {
        let spells = Counter::new(Some(strand_in_the_east(&regions, only_the_east()).await));
        let slowly = async |region: &Region, job: Job| {
            let index = keys::finished_job(&cell_name(), job.id);
            let moved = hand_over(region, job).await;
            regions.0[0].world.lock().objects.remove(&index);
            regions.lose_head_and_recover(0).await;
            drop(spells.take());
            sleep(minutes(10)).await;
            moved
        };
        let (fleet, from) = (regions.fleet().await, "east/default".parse().unwrap());
        fleet.plan_move(&name(), &from, None).await.unwrap().make(slowly).await.unwrap();
        regions.finish().await;
    });
}

#[test]
fn a_move_is_refused_while_a_planner_lives() {
    in_two_regions(0, async |regions| {
        submit(&regions.fleet().await, &work(0), only_the_east()).await.unwrap();
        assert!(!move_from(&regions.fleet().await, 0).await.unwrap());
        regions.finish().await;
        assert_eq!(regions.starts(), [TASKS, 0]);
    });
}

#[test]
fn lost_replies_and_late_writes_double_neither_a_submit_nor_two_moves_at_once() {
    for seed in 0..8 {
        in_two_regions(seed, async |regions| {
            let work = Work::new("job", TASKS, minutes(1));
            regions
                .struggling(async |fleet| submit(fleet, &work, only_the_east()).await.is_ok())
                .await;
            let spells = regions.cut_off(0);
            sleep(minutes(2)).await;
            let make = async |fleet: &Fleet| move_from(fleet, 0).await.is_ok_and(|is_made| is_made);
            futures::join!(regions.struggling(make), regions.struggling(make));
            drop(spells);
            regions.finish().await;
        });
    }
}
