use bucket_layout::{Arch, Digest, Terms};
use rand::RngExt;

use super::*;

const SMALL: Resources = Resources::new(1, 1024);

/// Workers of 8 CPUs and 8 GiB, with so many small tasks running or waiting.
fn cell(workers: u64, tasks: u64) -> Capacity {
    let running = tasks.min(8 * workers);
    let kind = Workers {
        workers,
        arch: Arch::HOST,
        labels: Default::default(),
        each: Amount::of(SMALL, 8),
        host_cpus: 8,
        cache_bytes: u64::MAX,
        secrets: Default::default(),
        free: Amount::of(SMALL, 8 * workers - running),
    };
    Capacity {
        workers,
        backlog: Amount::of(SMALL, tasks - running),
        offers: Vec::from_iter((workers > 0).then_some(kind)),
        ..Capacity::empty(Default::default())
    }
}

fn demand(sizes: &[(Resources, u32)], max_parallel: Option<u32>) -> Demand {
    let mut end = 0;
    let group = |&(resources, count): &(Resources, u32)| {
        end += count;
        Group { resources, positions: end - count..end }
    };
    let groups: Vec<_> = sizes.iter().map(group).collect();
    let needs = Needs::new(Arch::HOST, 0, &Terms::default());
    Demand::new(needs, &groups, &(0..end).into(), max_parallel)
}

fn lots(cells: &[Capacity], demand: &Demand, seed: u64) -> Vec<Lot> {
    choose(&Vec::from_iter(cells), demand, *Digest::of(&seed.to_le_bytes()).as_bytes())
}

/// How many tasks each cell gets from so many clients, who all see the same snapshots.
fn burst(cells: &[Capacity], demand: &Demand, clients: u64) -> Vec<u64> {
    let mut counts = vec![0; cells.len()];
    for lot in (0..clients).flat_map(|seed| lots(cells, demand, seed)) {
        counts[lot.cell] += lot.positions.len();
    }
    counts
}

#[test]
fn a_small_job_goes_whole_to_a_cell_with_room_and_mostly_to_the_emptiest() {
    let (cells, job) = ([cell(10, 80), cell(10, 64), cell(10, 8)], demand(&[(SMALL, 4)], None));
    assert!((0..100).all(|seed| lots(&cells, &job, seed).len() == 1));
    let counts = burst(&cells, &job, 1_000);
    assert!(counts[0] == 0 && counts[2] > 3_700, "{counts:?}");
}

#[test]
fn a_burst_of_clients_buries_neither_the_emptiest_cell_nor_a_tiny_one() {
    let job = demand(&[(SMALL, 1)], None);
    let counts = burst(&[cell(100, 0), cell(100, 10), cell(100, 20)], &job, 900);
    assert!(counts.iter().all(|count| (250..350).contains(count)), "{counts:?}");
    let counts = burst(&[cell(1, 0), cell(100, 300)], &job, 300);
    assert!(counts[0] <= 16, "{counts:?}");
    let counts = burst(&[cell(10, 80), cell(10, 90), cell(10, 800)], &job, 900);
    assert!(counts[0] > 400 && counts[1] > 300 && counts[2] < 15, "{counts:?}");
}

#[test]
fn a_large_job_is_split_so_that_its_cells_finish_together() {
    let counts =
        burst(&[cell(10, 0), cell(30, 400), cell(1, 90_000)], &demand(&[(SMALL, 2_800)], None), 1);
    assert_eq!(counts, [800, 2_000, 0]);
}

#[test]
fn a_job_is_split_no_further_than_it_can_use() {
    let cells = vec![cell(10, 0); 6];
    assert_eq!(lots(&cells, &demand(&[(SMALL, 100)], None), 0).len(), 2);
    let limited = lots(&cells, &demand(&[(SMALL, 100_000)], Some(50)), 0);
    assert_eq!(Vec::from_iter(limited.iter().map(|lot| lot.max_parallel)), [Some(50)]);
}

#[test]
fn a_cell_must_fit_every_size_and_every_need() {
    let mut wide = cell(1, 100);
    (wide.offers[0].each, wide.offers[0].host_cpus) = (Amount::of(SMALL, 64), 64);
    let mixed = demand(&[(SMALL, 500), (Resources::new(16, 1024), 1)], None);
    assert_eq!(burst(&[cell(100, 0), wide], &mixed, 10), [0, 5_010]);

    let (mut labelled, mut job) = (cell(1, 100), demand(&[(SMALL, 1)], None));
    job.needs.labels.insert("gpu".into(), "yes".into());
    labelled.offers[0].labels = job.needs.labels.clone();
    assert_eq!(burst(&[cell(100, 0), labelled], &job, 10), [0, 10]);
    assert_eq!(lots(&[cell(100, 0)], &job, 0), []);
}

#[test]
fn a_cell_with_no_workers_gets_work_only_if_no_other_fits() {
    let cells = [cell(0, 0), cell(1, 1_000)];
    assert_eq!(burst(&cells, &demand(&[(SMALL, 50)], None), 10), [0, 500]);
    assert_eq!(burst(&cells, &demand(&[(Resources::new(16, 1024), 50)], None), 10), [500, 0]);
}

#[test]
fn every_task_goes_to_exactly_one_cell_and_the_shares_add_up_to_the_limit() {
    for seed in 0..2_000 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let mut up_to =
            |most: u64| (dice.random_range(1..=most) >> dice.random_range(0..10)).max(1);
        let cells: Vec<_> = (0..up_to(40)).map(|_| cell(up_to(50), up_to(3_000) - 1)).collect();
        let sizes: Vec<_> = (1..=up_to(8) as u32)
            .map(|cpus| (Resources::new(cpus, 512), up_to(5_000) as u32))
            .collect();
        let job = demand(&sizes, Some(up_to(600) as u32).filter(|_| seed % 2 == 0));

        let lots = lots(&cells, &job, seed);

        let given = lots.iter().fold(Ranges::default(), |all, lot| &all | &lot.positions);
        let count: u64 = lots.iter().map(|lot| lot.positions.len()).sum();
        assert_eq!((count, given), (job.positions().len(), job.positions()), "seed {seed}");
        assert!(lots.iter().all(|it| !it.positions.is_empty() && it.max_parallel != Some(0)));
        let shares: Option<u32> = lots.iter().map(|lot| lot.max_parallel).sum();
        assert_eq!(shares, job.max_parallel, "seed {seed}");
    }
}

#[test]
fn an_absurd_snapshot_loses_no_task() {
    let mut absurd = cell(1, 0);
    absurd.offers[0].workers = u64::MAX;
    absurd.backlog = Amount { cpus: u64::MAX, memory_mib: u64::MAX, disk_mib: u64::MAX };
    let counts = burst(&[absurd.clone(), cell(1, 0), absurd], &demand(&[(SMALL, 100)], None), 20);
    assert_eq!(counts.iter().sum::<u64>(), 2_000);
}
