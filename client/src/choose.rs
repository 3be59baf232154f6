//! Which cells get which tasks: a pure function of their snapshots and a seed.
//!
//! Everything is counted in *slots*: tasks of the job's mean size. A snapshot is seconds old, so
//! clients that all took the emptiest cell would bury it. Each draws by weight instead.

#[cfg(test)]
mod tests;

use bucket_layout::capacity::{Amount, Capacity, Workers};
use bucket_layout::job::Group;
use bucket_layout::offer::Needs;
use bucket_layout::{Ranges, Resources};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Tasks that need a cell.
#[derive(Debug, Clone)]
pub(crate) struct Demand {
    pub(crate) needs: Needs,
    /// The tasks of each size.
    sizes: Vec<(Resources, Ranges)>,
    pub(crate) max_parallel: Option<u32>,
}

/// What one cell is to run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lot {
    /// Its place among the snapshots.
    pub(crate) cell: usize,
    pub(crate) positions: Ranges,
    /// The shares of all lots add up to the job's limit.
    pub(crate) max_parallel: Option<u32>,
}

/// A cell that fits.
#[derive(Debug, Clone, Copy)]
struct Candidate {
    cell: usize,
    slots: f64,
    /// What is running or waiting there. It may be far more than `slots`.
    ahead: f64,
}

/// Shares tasks out among healthy cells. The answer is empty if none could ever run them.
pub(crate) fn choose(cells: &[&Capacity], demand: &Demand, seed: [u8; 32]) -> Vec<Lot> {
    let random = &mut StdRng::from_seed(seed);
    let fitting: Vec<_> = (0..).zip(cells).filter_map(|(at, it)| demand.measure(at, it)).collect();
    if fitting.is_empty() {
        // Nothing is known of the workers that these have, or will get.
        let is_unknown = |&at: &usize| cells[at].workers == 0 || !cells[at].offers_complete;
        let unknown: Vec<_> = (0..cells.len()).filter(is_unknown).collect();
        let (positions, max_parallel) = (demand.positions(), demand.max_parallel);
        let lot = unknown.choose(random).map(|&cell| Lot { cell, positions, max_parallel });
        return Vec::from_iter(lot);
    }
    let width = demand.positions().len().min(demand.max_parallel.map_or(u64::MAX, u64::from));
    let drawn = draw_enough(fitting, width as f64, random);
    demand.divide(&level(drawn, width as f64))
}

/// As few cells as can run `width` tasks at once: one with room for all, or else several with some
/// room. Full cells join only a job that is too wide for the others even once those are empty.
fn draw_enough(mut rest: Vec<Candidate>, width: f64, random: &mut impl Rng) -> Vec<Candidate> {
    let mut draw = |is_eligible: &dyn Fn(&Candidate) -> bool| {
        let eligible: Vec<_> = (0..rest.len()).filter(|&at| is_eligible(&rest[at])).collect();
        let at = *eligible.choose_weighted(random, |&at| rest[at].weight()).ok()?;
        Some(rest.remove(at))
    };
    let mut drawn = Vec::from_iter(draw(&|it| it.room() >= width));
    while drawn.iter().map(Candidate::room).sum::<f64>() < width
        && let Some(next) = draw(&|it| it.room() >= 1.0)
    {
        drawn.push(next);
    }
    while drawn.iter().map(|it| it.slots).sum::<f64>() < width
        && let Some(next) = draw(&|_| true)
    {
        drawn.push(next);
    }
    drawn
}

/// Pours `width` tasks into the cells, so that all which get any end up equally loaded. Returns
/// each one's fraction, from the largest.
fn level(mut cells: Vec<Candidate>, width: f64) -> Vec<(usize, f64)> {
    loop {
        let sum = |of: fn(&Candidate) -> f64| cells.iter().map(of).sum::<f64>();
        let load = (sum(|it| it.ahead) + width) / sum(|it| it.slots);
        let poured = |it: &Candidate| load * it.slots - it.ahead;
        cells.sort_by(|a, b| poured(b).total_cmp(&poured(a)));
        match &cells[..] {
            [only] => return vec![(only.cell, 1.0)],
            [.., last] if poured(last) <= 0.0 => cells.pop(),
            _ => return cells.iter().map(|it| (it.cell, poured(it) / width)).collect(),
        };
    }
}

impl Candidate {
    fn room(&self) -> f64 {
        (self.slots - self.ahead).max(0.0)
    }

    /// Its room, times the fraction of it that is free. Among full cells, a short queue counts.
    fn weight(&self) -> f64 {
        match self.room() {
            room if room >= 1.0 => room * room / self.slots,
            _ => self.slots / (self.ahead / self.slots).max(1.0).powi(2),
        }
    }
}

impl Demand {
    pub(crate) fn new(
        needs: Needs,
        groups: &[Group],
        positions: &Ranges,
        max_parallel: Option<u32>,
    ) -> Self {
        let sizes =
            groups.iter().map(|it| (it.resources, positions & &it.positions.clone().into()));
        Self { needs, sizes: sizes.filter(|(_, tasks)| !tasks.is_empty()).collect(), max_parallel }
    }

    pub(crate) fn positions(&self) -> Ranges {
        self.sizes.iter().fold(Ranges::default(), |all, (_, tasks)| &all | tasks)
    }

    /// A size of task that none of a cell's workers could run.
    pub(crate) fn misfit(&self, cell: &Capacity) -> Option<Resources> {
        let mut sizes = self.sizes.iter().map(|&(size, _)| size);
        sizes.find(|&size| !cell.offers.iter().any(|kind| self.suits(kind, size)))
    }

    fn suits(&self, kind: &Workers, size: Resources) -> bool {
        kind.workers > 0 && kind.offer().misfit(&self.needs, size).is_none()
    }

    fn mean_size(&self) -> Resources {
        let (mut sum, count) = (Amount::default(), self.positions().len().max(1));
        self.sizes.iter().for_each(|(size, tasks)| sum += Amount::of(*size, tasks.len()));
        let [cpus, memory_mib, disk_mib] =
            [sum.cpus, sum.memory_mib, sum.disk_mib].map(|total| total / count);
        Amount { cpus, memory_mib, disk_mib }.into()
    }

    fn measure(&self, at: usize, cell: &Capacity) -> Option<Candidate> {
        if self.sizes.is_empty() || self.misfit(cell).is_some() {
            return None;
        }
        let (size, mut slots, mut free) = (self.mean_size(), 0.0, 0.0);
        for kind in &cell.offers {
            if self.sizes.iter().any(|&(size, _)| self.suits(kind, size)) {
                let all = kind.workers as f64 * f64::from(size.slots_in(kind.each.into()).max(1));
                slots += all;
                free += all.min(size.slots_in(kind.free.into()).into());
            }
        }
        let waiting = f64::max(
            cell.backlog.cpus as f64 / f64::from(size.cpus.0.max(1)),
            cell.backlog.memory_mib as f64 / f64::from(size.memory.0.max(1)),
        );
        Some(Candidate { cell: at, slots, ahead: slots - free + waiting })
    }

    /// Gives each cell its fraction of every size, so that all get the same mix.
    fn divide(&self, fractions: &[(usize, f64)]) -> Vec<Lot> {
        let lot = |&(cell, _): &_| Lot { cell, positions: Ranges::default(), max_parallel: None };
        let (mut lots, mut so_far): (Vec<_>, _) = (fractions.iter().map(lot).collect(), 0);
        for (_, tasks) in &self.sizes {
            let mut rest = tasks.clone();
            so_far += tasks.len();
            for (lot, due) in
                lots.iter_mut().zip(apportion(so_far, fractions.iter().map(|it| it.1)))
            {
                let taken = rest.lowest(due.saturating_sub(lot.positions.len()));
                lot.positions |= &taken;
                rest -= &taken;
            }
        }
        lots.retain(|lot| !lot.positions.is_empty());

        // No more cells were drawn than the limit, so each can have one to begin with.
        let spare = self.max_parallel.map_or(0, u64::from).saturating_sub(lots.len() as u64);
        let shares =
            apportion(spare, lots.iter().map(|it| it.positions.len() as f64 / so_far as f64));
        for (lot, share) in lots.iter_mut().zip(shares) {
            lot.max_parallel = self.max_parallel.map(|_| 1 + share as u32);
        }
        lots
    }
}

/// Whole numbers in these proportions, which add up to `total` exactly.
fn apportion(total: u64, fractions: impl ExactSizeIterator<Item = f64>) -> Vec<u64> {
    let (count, mut reached, mut given) = (fractions.len(), 0.0, 0);
    let share = |(number, fraction)| {
        reached += fraction;
        let due = if number == count { total } else { (total as f64 * reached).round() as u64 };
        let share = due.clamp(given, total) - given;
        given += share;
        share
    };
    (1..).zip(fractions).map(share).collect()
}
