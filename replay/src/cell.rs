//! The imagined workers, and which VM is on which. A VM is known by its position in the trace.

use std::collections::BTreeSet;

use bucket_layout::Resources;
use planner::placement::{Movable, Move, Placer};

use crate::{Seconds, Setup, Trace};

pub(crate) struct Cell<'a> {
    trace: &'a Trace,
    capacity: Resources,
    placer: Placer,
    vms_on: Vec<BTreeSet<usize>>,
    /// It means something only while that VM runs.
    worker_of: Vec<u32>,
    busy: u64,
    cpus: u64,
    mebibytes: u64,
}

impl<'a> Cell<'a> {
    pub(crate) fn new(trace: &'a Trace, setup: &Setup) -> Self {
        let workers = setup.workers as usize;
        Self {
            trace,
            capacity: setup.capacity,
            placer: Placer::new(vec![setup.capacity; workers]),
            vms_on: vec![BTreeSet::new(); workers],
            worker_of: vec![0; trace.vms.len()],
            busy: 0,
            cpus: 0,
            mebibytes: 0,
        }
    }

    /// How many workers hold anything.
    pub(crate) fn busy(&self) -> u64 {
        self.busy
    }

    /// The fewest that could hold it all, if VMs could be cut up.
    pub(crate) fn bound(&self) -> u64 {
        let workers = |total: u64, each: u32| total.div_ceil(each.max(1).into());
        workers(self.cpus, self.capacity.cpus.0)
            .max(workers(self.mebibytes, self.capacity.memory.0))
    }

    /// Gives its worker, unless it is refused.
    pub(crate) fn arrive(&mut self, vm: usize) -> Option<usize> {
        let ask = self.trace.ask(vm);
        let worker = self.placer.choose(ask, |_| true)?.worker;
        self.placer.occupy(worker, ask, 1);
        self.cpus += u64::from(ask.size.cpus.0);
        self.mebibytes += u64::from(ask.size.memory.0);
        self.put(vm, worker);
        Some(worker)
    }

    pub(crate) fn leave(&mut self, vm: usize) {
        let (ask, worker) = (self.trace.ask(vm), self.take(vm));
        self.placer.release(worker, ask, 1);
        self.cpus -= u64::from(ask.size.cpus.0);
        self.mebibytes -= u64::from(ask.size.memory.0);
    }

    /// Any VM may move, except in the instant that it arrives.
    pub(crate) fn consolidate(&mut self, budget: u64, now: Seconds) -> Vec<Move<usize>> {
        let movable_on = |worker: usize| {
            let settled =
                self.vms_on[worker].iter().filter(|&&vm| self.trace.vms[vm].arrives < now);
            settled.map(|&id| Movable { id, ask: self.trace.ask(id) }).collect()
        };
        let moves = self.placer.consolidate(budget, movable_on, |_, _| true);
        for step in &moves {
            self.take(step.id);
            self.put(step.id, step.to);
        }
        moves
    }

    fn put(&mut self, vm: usize, worker: usize) {
        self.busy += u64::from(self.vms_on[worker].is_empty());
        self.vms_on[worker].insert(vm);
        self.worker_of[vm] = worker as u32;
    }

    fn take(&mut self, vm: usize) -> usize {
        let worker = self.worker_of[vm] as usize;
        self.vms_on[worker].remove(&vm);
        self.busy -= u64::from(self.vms_on[worker].is_empty());
        worker
    }
}
