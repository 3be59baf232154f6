//! Measures a worker's free room: how much there is, and how much of it nothing could use.
//!
//! What is useless depends on the demand, so it is learnt from the sandboxes that the cell holds.
//! They fall into three sorts, by the resource of which they take the largest share. CPUs are
//! *stranded* if they would be left over even when the room was filled with the sort that is heavy
//! on CPUs, and likewise memory and disk.

use std::array;

use bucket_layout::{Cpus, Mebibytes, Resources};

const RESOURCES: usize = 3;

/// CPUs, memory and disk, wide enough for sums.
pub(super) type Amounts = [u64; RESOURCES];

type Shares = [f64; RESOURCES];

pub(super) fn amounts(size: Resources) -> Amounts {
    [size.cpus.0, size.memory.0, size.disk.0].map(u64::from)
}

pub(super) fn resources(amounts: Amounts) -> Resources {
    let [cpus, memory, disk] = amounts.map(|it| u32::try_from(it).unwrap_or(u32::MAX));
    Resources { cpus: Cpus(cpus), memory: Mebibytes(memory), disk: Mebibytes(disk) }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Packing {
    /// The share of a large worker that one unit of each resource is.
    unit: Shares,
    /// For each sort, the sum of its sandboxes.
    sorts: [Amounts; RESOURCES],
    /// `yields[r][s]` is how much of `r` the sort that is heavy on `r` uses for each share of `s`.
    yields: [Shares; RESOURCES],
    /// The demand for each resource, as a part of the demand for the scarcest.
    scarcity: Shares,
    price: Shares,
}

impl Packing {
    pub(super) fn new(capacities: &[Resources]) -> Self {
        let largest = capacities.iter().copied().fold(Resources::default(), Resources::most);
        let unit = amounts(largest).map(|it| 1.0 / it.max(1) as f64);
        Self { unit, ..Self::default() }
    }

    pub(super) fn account(&mut self, size: Resources, count: u64, apply: fn(u64, u64) -> u64) {
        let shares = self.shares(amounts(size));
        let heavier = |one: usize, other| if shares[other] > shares[one] { other } else { one };
        let sort = (0..RESOURCES).fold(0, heavier);
        for (sum, amount) in self.sorts[sort].iter_mut().zip(amounts(size)) {
            *sum = apply(*sum, amount * count);
        }
        let sorts = self.sorts.map(|sum| self.shares(sum));
        self.yields[sort] = sorts[sort].map(|other| sorts[sort][sort] / other);
        let demand: Shares = array::from_fn(|at| sorts.iter().map(|sum| sum[at]).sum());
        let greatest = demand.into_iter().fold(f64::MIN_POSITIVE, f64::max);
        self.scarcity = demand.map(|it| it / greatest);
        self.price = self.scarcity.map(|it| it.powi(16));
    }

    /// The mean share of a large worker that `free` is, in the resources that are in demand.
    pub(super) fn slack(&self, free: Resources) -> f64 {
        let free = self.shares(amounts(free));
        let weight: f64 = self.scarcity.iter().sum();
        if weight == 0.0 {
            return free[0];
        }
        free.iter().zip(self.scarcity).map(|(free, scarcity)| free * scarcity).sum::<f64>() / weight
    }

    /// The share of a large worker that is stranded in `free`.
    pub(super) fn stranded(&self, free: Resources) -> f64 {
        let free = self.shares(amounts(free));
        let of = |at: usize| {
            // `min` passes over the NaN that comes of a resource that the sort does not use.
            let limits = free.iter().zip(self.yields[at]).map(|(free, yields)| free * yields);
            (free[at] - limits.fold(free[at], f64::min)) * self.price[at]
        };
        (0..RESOURCES).filter(|&at| self.sorts[at][at] > 0).map(of).sum()
    }

    fn shares(&self, amounts: Amounts) -> Shares {
        array::from_fn(|at| amounts[at] as f64 * self.unit[at])
    }
}
