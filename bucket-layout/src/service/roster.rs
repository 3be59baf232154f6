//! The workers that take requests, and the order in which each service tries them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Deployment;
use crate::offer::Offer;
use crate::resident::Door;
use crate::{CellName, Digest, FleetId, Record, ServiceName, WorkerName};

/// What a planner tells gateways. It changes it by compare-and-swap, and never over a later term's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The bucket that it was written for.
    pub fleet: FleetId,
    /// The cell that it was written for.
    pub cell: CellName,
    /// See [`next_serial`](crate::next_serial).
    pub serial: u64,
    /// The era and the epoch of its writer.
    pub term: (u32, u64),
    /// Silent ones too, until they are declared lost.
    pub workers: BTreeMap<WorkerName, Member>,
}

impl Record for Roster {
    const KIND: [u8; 4] = *b"rstr";
    const MAX_BYTES: u64 = 64 << 20;
}

/// One worker in a [`Roster`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Where it is.
    pub door: Door,
    /// What it has.
    pub offer: Offer,
}

impl Roster {
    /// The workers that could run a deployment, from its first choice.
    ///
    /// This is rendezvous hashing: each pair of names has a score that depends on nothing else. So a
    /// worker that joins or leaves moves only the services for which it is first.
    pub fn rank<'a>(
        workers: &'a BTreeMap<WorkerName, Member>,
        service: &ServiceName,
        deployment: &Deployment,
    ) -> Vec<&'a WorkerName> {
        let Deployment { needs, resources, .. } = deployment;
        let fit = workers.iter().filter(|(_, it)| it.offer.misfit(needs, *resources).is_none());
        let mut names = Vec::from_iter(fit.map(|(name, _)| name));
        names.sort_by_cached_key(|worker| Reverse(score(service, worker)));
        names
    }
}

/// Gateways of different releases agree only as long as this stays as it is.
fn score(service: &ServiceName, worker: &WorkerName) -> Digest {
    Digest::of_parts([service.as_str().as_bytes(), worker.as_str().as_bytes()])
}

/// How many of a service's instances the worker at `rank` may have, among so many that answer.
pub fn share(max_instances: u32, rank: u32, workers: u32) -> u32 {
    let width = workers.clamp(1, max_instances.max(1));
    if rank < width { max_instances / width + u32::from(rank < max_instances % width) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eleventh_worker_is_first_for_one_service_in_eleven() {
        let workers: [WorkerName; 11] = std::array::from_fn(|at| format!("w{at}").parse().unwrap());
        let mut counts = BTreeMap::<_, u32>::new();
        for service in (0..11_000).map(|at| format!("s{at}").parse().unwrap()) {
            *counts.entry(workers.iter().max_by_key(|it| score(&service, it))).or_default() += 1;
        }
        assert!(counts.values().all(|it| (900..1100).contains(it)), "{counts:?}");
    }

    #[test]
    fn the_shares_add_up_to_the_limit() {
        for (most, workers) in (1..20).flat_map(|most| (1..20).map(move |it| (most, it))) {
            assert_eq!((0..workers).map(|rank| share(most, rank, workers)).sum::<u32>(), most);
        }
    }
}
