//! The index and the moves, against plain sums.

use std::cell::Cell;
use std::collections::BTreeSet;

use bucket_layout::{Digest, Mebibytes, Resources, Tier};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{ask, size, workers};
use crate::placement::{Ask, Movable, Placer};

fn sizes(scale: u32) -> impl Strategy<Value = Resources> {
    (1..=4 * scale, 1..=16 * scale, 0..=3 * scale)
        .prop_map(|(cpus, memory, disk)| Resources { disk: Mebibytes(disk), ..size(cpus, memory) })
}

fn asks() -> impl Strategy<Value = Ask<'static>> {
    (sizes(1), 0..3u8, 0..3usize).prop_map(|(size, template, tier)| Ask {
        size,
        template: Some(Digest::from([template; _])),
        tier: [None, Some(Tier::Paid), Some(Tier::Free)][tier],
        ..ask(0, 0)
    })
}

fn free(capacities: &[Resources], held: &[(usize, Ask)]) -> Vec<Resources> {
    let mut free = capacities.to_vec();
    held.iter().for_each(|&(worker, ask)| free[worker] = free[worker].minus(ask.size));
    free
}

proptest! {
    #[test]
    fn a_sandbox_is_refused_only_if_no_allowed_worker_has_room(
        capacities in vec(sizes(4), 0..60),
        steps in vec((asks(), any::<u64>(), 0..400usize), 0..200),
    ) {
        let (mut placer, mut held) = (Placer::new(capacities.clone()), Vec::new());
        for (ask, allowed, leaving) in steps {
            if leaving < held.len() {
                let (worker, ask) = held.swap_remove(leaving);
                placer.release(worker, ask, 1);
            }
            let (free, allows) = (free(&capacities, &held), |it: usize| allowed >> it & 1 == 1);
            let is_possible = |worker: usize| allows(worker) && ask.size.fits_in(free[worker]);
            let Some(choice) = placer.choose(ask, allows) else {
                prop_assert!(!(0..free.len()).any(is_possible));
                continue;
            };
            prop_assert!(is_possible(choice.worker));
            prop_assert_eq!(placer.free(choice.worker), free[choice.worker]);
            placer.occupy(choice.worker, ask, 1);
            held.push((choice.worker, ask));
        }
    }

    #[test]
    fn each_move_fits_and_helps_to_empty_a_worker(
        capacities in vec(sizes(8), 20),
        wishes in vec((0..20usize, asks()), 0..80),
        budget in 0..40u64,
    ) {
        let (mut placer, mut held) = (Placer::new(capacities.clone()), Vec::new());
        for (worker, ask) in wishes {
            if ask.size.fits_in(placer.free(worker)) {
                placer.occupy(worker, ask, 1);
                held.push((worker, ask));
            }
        }
        let movable_on = |worker| {
            let here = held.iter().enumerate().filter(|&(id, it)| it.0 == worker && id % 9 > 0);
            here.map(|(id, &(_, ask))| Movable { id, ask }).collect()
        };
        let allows = |id: usize, worker: usize| !(id + worker).is_multiple_of(4);
        let moves = placer.consolidate(budget, movable_on, allows);

        prop_assert!(moves.len() as u64 <= budget);
        for step in &moves {
            let (worker, ask) = held[step.id];
            prop_assert!(worker == step.from && allows(step.id, step.to));
            prop_assert!(ask.size.fits_in(free(&capacities, &held)[step.to]));
            held[step.id].0 = step.to;
        }
        let busy: BTreeSet<_> = held.iter().map(|&(worker, _)| worker).collect();
        prop_assert!(moves.iter().all(|step| !busy.contains(&step.from)));
        prop_assert_eq!((0..20).map(|it| placer.free(it)).collect::<Vec<_>>(), free(&capacities, &held));
    }
}

#[test]
fn a_queue_may_exceed_the_worker_and_be_released_again() {
    let mut placer = workers(1);
    placer.occupy(0, ask(4, 16), u32::MAX);
    assert_eq!((placer.free(0), placer.choose(ask(1, 1), |_| true)), (size(0, 0), None));
    placer.release(0, ask(4, 16), u32::MAX - 1);
    assert_eq!(placer.free(0), size(12, 48));
}

#[test]
fn a_choice_looks_at_few_of_many_workers() {
    let mut placer = workers(10_000);
    for worker in 0..9_000 {
        placer.occupy(worker, ask(1 + worker as u32 % 16, 1 + worker as u32 % 61), 1);
    }
    let looks = Cell::new(0);
    placer.choose(ask(2, 8), |_| looks.replace(looks.get() + 1) < u32::MAX).unwrap();
    assert!(looks.get() < 50, "{looks:?}");
}
