//! Each scenario runs twice: with every rule, and with one rule's weight at zero.

use bucket_layout::plan::Reason;
use bucket_layout::{Digest, TenantName, Tier};

use super::{ANYONE, ask, size, workers};
use crate::placement::{Ask, Placer, Weights};

fn with_and_without<T>(
    rule: fn(&mut Weights) -> &mut f64,
    placer: Placer,
    scenario: impl Fn(Placer) -> T,
) -> [T; 2] {
    let mut without = placer.clone();
    *rule(&mut without.weights) = 0.0;
    [placer, without].map(scenario)
}

fn template(number: u8) -> Digest {
    Digest::from([number; _])
}

#[test]
fn a_tight_fit_keeps_room_for_a_large_sandbox() {
    let mut placer = workers(2);
    placer.occupy(0, ask(8, 16), 1);
    placer.occupy(1, ask(7, 56), 1);
    placer.weights.stranding = 0.0;
    let large = with_and_without(
        |it| &mut it.slack,
        placer,
        |mut placer| {
            placer.place(ask(2, 8));
            placer.place(ask(8, 32))
        },
    );
    assert_eq!(large, [Some(0), None]);
}

#[test]
fn cpus_are_not_stranded_by_using_up_the_memory_beside_them() {
    let mut placer = workers(2);
    placer.occupy(0, ask(1, 1), 6);
    placer.occupy(0, ask(2, 28), 1);
    placer.occupy(1, ask(1, 1), 6);
    let small_ones = with_and_without(
        |it| &mut it.stranding,
        placer,
        |mut placer| {
            placer.place(ask(2, 30));
            std::iter::from_fn(|| placer.place(ask(1, 1))).count()
        },
    );
    assert_eq!(small_ones, [16, 10]);
}

#[test]
fn an_empty_worker_stays_empty_though_it_is_the_tighter_fit() {
    let mut placer = Placer::new([size(16, 64), size(4, 16)]);
    placer.occupy(0, ask(10, 40), 1);
    placer.note_tenant(1, &ANYONE);
    placer.weights.opening_early = 0.0;
    let chosen = with_and_without(|it| &mut it.opening, placer, |mut it| it.place(ask(2, 8)));
    assert_eq!(chosen, [Some(0), Some(1)]);
}

#[test]
fn a_worker_is_opened_to_avoid_stranding_only_when_little_is_spare() {
    let beside_workers_with = |cpus_used| {
        let mut placer = workers(22);
        placer.occupy(0, ask(8, 32), 1);
        for worker in 1..21 {
            placer.occupy(worker, ask(1, 2), cpus_used);
        }
        let heavy = |placer: Placer| placer.choose(ask(2, 32), |it| it == 0 || it == 21);
        with_and_without(|it| &mut it.opening_early, placer, |it| heavy(it).unwrap().worker)
    };
    assert_eq!(beside_workers_with(12), [0, 21]);
    assert_eq!(beside_workers_with(16), [21, 21]);
}

#[test]
fn a_sandbox_goes_where_its_template_is_warm() {
    let mut placer = workers(2);
    placer.occupy(0, ask(8, 32), 1);
    placer.occupy(1, ask(4, 16), 1);
    placer.note_warm(0, template(1));
    placer.note_warm(1, template(2));
    let choices = with_and_without(
        |it| &mut it.warm,
        placer,
        |placer| {
            let choice = placer.choose(Ask { template: Some(template(2)), ..ask(1, 4) }, |_| true);
            choice.map(|it| (it.worker, it.reason.is_warm))
        },
    );
    assert_eq!(choices, [Some((1, true)), Some((0, false))]);
}

#[test]
fn every_warm_worker_of_a_large_cell_is_filled_before_a_cold_one() {
    let mut placer = workers(5_000);
    (0..5_000).step_by(50).for_each(|worker| placer.note_warm(worker + 7, template(1)));
    let warm = with_and_without(
        |it| &mut it.warm,
        placer,
        |mut placer| {
            let ask = Ask { template: Some(template(1)), ..ask(4, 16) };
            (0..400).filter(|_| placer.place(ask).unwrap() % 50 == 7).count()
        },
    );
    assert_eq!(warm, [400, 8]);
}

#[test]
fn a_tenant_returns_to_its_caches() {
    let tenant: TenantName = "ada".parse().unwrap();
    let mut placer = workers(100);
    placer.note_tenant(61, &tenant);
    let choices = with_and_without(
        |it| &mut it.near,
        placer,
        |placer| {
            let choice = placer.choose(Ask { tenant: &tenant, ..ask(1, 4) }, |_| true);
            choice.map(|it| (it.worker, it.reason.is_near_tenant))
        },
    );
    assert_eq!(choices, [Some((61, true)), Some((0, false))]);
}

#[test]
fn the_tiers_stay_apart_against_every_other_rule() {
    for (first, second) in [(Tier::Free, Tier::Paid), (Tier::Paid, Tier::Free)] {
        let of = |tier| Ask { tier: Some(tier), template: Some(template(1)), ..ask(1, 4) };
        let mut placer = workers(2);
        placer.occupy(0, of(first), 1);
        let choices = with_and_without(
            |it| &mut it.mixing,
            placer,
            |placer| placer.choose(of(second), |_| true).map(|it| (it.worker, it.reason)),
        );
        let apart = Reason { is_apart: true, ..Reason::default() };
        let mixed =
            Reason { is_packed: true, is_warm: true, is_near_tenant: true, ..Reason::default() };
        assert_eq!(choices, [Some((1, apart)), Some((0, mixed))]);
    }
}

#[test]
fn the_tiers_mix_rather_than_wait() {
    let mut placer = workers(1);
    placer.occupy(0, Ask { tier: Some(Tier::Free), ..ask(1, 4) }, 1);
    assert_eq!(placer.place(Ask { tier: Some(Tier::Paid), ..ask(1, 4) }), Some(0));
}

#[test]
fn a_resource_that_nobody_wants_opens_no_worker() {
    let mut placer = workers(10);
    let chosen: Vec<_> = (0..32).map(|_| placer.place(ask(1, 1)).unwrap()).collect();
    assert_eq!(chosen, [[0; 16], [1; 16]].concat());
}
