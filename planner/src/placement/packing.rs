//! Measures a worker's free room: how much there is, and how much of it nothing could use.
//!
//! What is useless depends on the demand, so it is learnt from the sandboxes that the cell holds.
//! Only the *scarcest* resource matters, since that one sets the number of workers. Say it is CPUs.
//! A worker's are *stranded* if they would be left over even when its room was filled with the
//! sandboxes that are heaviest on CPUs, because memory or disk ran out first.

use std::array;

use bucket_layout::{Cpus, Mebibytes, Resources};

const RESOURCES: usize = 3;

/// CPUs, memory and disk, wide enough for sums.
pub(super) type Amounts = [u64; RESOURCES];

/// Adds, or subtracts.
pub(super) type Apply = fn(u64, u64) -> u64;

/// Of the cell's largest worker.
type Shares = [f64; RESOURCES];

fn amounts(size: Resources) -> Amounts {
    [size.cpus.0, size.memory.0, size.disk.0].map(u64::from)
}

pub(super) fn resources(amounts: Amounts) -> Resources {
    let [cpus, memory, disk] = amounts.map(|it| u32::try_from(it).unwrap_or(u32::MAX));
    Resources { cpus: Cpus(cpus), memory: Mebibytes(memory), disk: Mebibytes(disk) }
}

pub(super) fn tally(sum: &mut Amounts, size: Resources, count: u64, apply: Apply) {
    for (sum, amount) in sum.iter_mut().zip(amounts(size)) {
        *sum = apply(*sum, amount * count);
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Packing {
    /// What one CPU or mebibyte is.
    unit: Shares,
    /// The capacity of the workers that hold anything.
    in_use: Amounts,
    /// What they hold.
    demand: Amounts,
    /// The same, split by the resource of which a sandbox takes the largest share.
    heavy_on: [Amounts; RESOURCES],
    scarcest: usize,
    /// How much of the scarcest resource those that are heavy on it use for a share of each.
    yields: Shares,
    /// Each resource's part of the demand.
    importance: Shares,
}

impl Packing {
    pub(super) fn new(capacities: &[Resources]) -> Self {
        let largest = capacities.iter().copied().fold(Resources::default(), Resources::most);
        let unit = amounts(largest).map(|it| 1.0 / it.max(1) as f64);
        let mut packing = Self { unit, ..Self::default() };
        packing.learn();
        packing
    }

    /// A worker came into use, or became empty.
    pub(super) fn account_worker(&mut self, capacity: Resources, apply: Apply) {
        tally(&mut self.in_use, capacity, 1, apply);
    }

    pub(super) fn account_sandboxes(&mut self, size: Resources, count: u64, apply: Apply) {
        let heaviest = greatest(self.shares(amounts(size)));
        tally(&mut self.heavy_on[heaviest], size, count, apply);
        tally(&mut self.demand, size, count, apply);
        self.learn();
    }

    /// How much of a worker `free` is, in the resources that are in demand.
    pub(super) fn slack(&self, free: Resources) -> f64 {
        self.shares(amounts(free)).iter().zip(self.importance).map(|(free, part)| free * part).sum()
    }

    /// How much of a worker is stranded in `free`.
    pub(super) fn stranded(&self, free: Resources) -> f64 {
        let free = self.shares(amounts(free));
        // A resource that those sandboxes do without gives infinity or NaN, and `min` skips both.
        let limits = free.iter().zip(self.yields).map(|(free, yields)| free * yields);
        free[self.scarcest] - limits.fold(free[self.scarcest], f64::min)
    }

    /// The share of the workers in use that is free, in the resource that fills them most.
    pub(super) fn spare(&self) -> f64 {
        self.spare_without(Resources::default())
    }

    /// What that would be if the others took over from a worker of this capacity.
    pub(super) fn spare_without(&self, capacity: Resources) -> f64 {
        let mut in_use = self.in_use;
        tally(&mut in_use, capacity, 1, u64::saturating_sub);
        let fills = self.demand.iter().zip(in_use).map(|(&it, of)| it as f64 / of.max(1) as f64);
        (1.0 - fills.fold(0.0, f64::max)).max(0.0)
    }

    fn learn(&mut self) {
        let demand = self.shares(self.demand);
        self.scarcest = greatest(demand);
        let heavy = self.shares(self.heavy_on[self.scarcest]);
        self.yields = heavy.map(|it| heavy[self.scarcest] / it);
        let total: f64 = demand.iter().sum();
        self.importance = if total > 0.0 { demand.map(|it| it / total) } else { [0.5, 0.5, 0.0] };
    }

    fn shares(&self, amounts: Amounts) -> Shares {
        array::from_fn(|at| amounts[at] as f64 * self.unit[at])
    }
}

/// The first wins a tie.
fn greatest(shares: Shares) -> usize {
    (1..RESOURCES).fold(0, |best, at| if shares[at] > shares[best] { at } else { best })
}
