//! Which worker gets a service's next request. It decides only.
//!
//! Requests fill the first worker in the service's order until that is busy, then the second, and so on.
//! No request is sent to a worker that would have to start the service while another has it running:
//! that worker is *warmed* first, off the request's path.

use std::collections::BTreeMap;
use std::time::Duration;

use bucket_layout::WorkerName;
use bucket_layout::service::{Limits, share};
use tokio::time::Instant;
use worker_api::serving::BUSY;

/// A worker's word on its load, which counts other gateways' requests too, is good for so long.
const LOAD_LASTS: Duration = Duration::from_secs(1);

/// A worker that cannot run a service is not asked again for so long.
const SHUN_FOR: Duration = Duration::from_secs(2);

/// What one gateway knows of one service on each worker.
#[derive(Default)]
pub(crate) struct Lanes(BTreeMap<WorkerName, Lane>);

#[derive(Default)]
struct Lane {
    under_way: u32,
    /// Its last answer, and the load that came with that.
    heard: Option<(Instant, u32)>,
    shunned_at: Option<Instant>,
    is_warming: bool,
}

/// A worker, by its place among the candidates, and how many instances it may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pick {
    pub(crate) at: usize,
    pub(crate) share: u32,
}

impl Lanes {
    /// Where a request goes, and which worker to warm meanwhile. `candidates` are those that answer, in
    /// order. The caller must report the end of both.
    pub(crate) fn pick(
        &mut self,
        candidates: &[&WorkerName],
        limits: &Limits,
    ) -> Option<(Pick, Option<Pick>)> {
        let is_shunned = |at: &usize| {
            self.0
                .get(candidates[*at])
                .and_then(|it| it.shunned_at)
                .is_some_and(|it| it.elapsed() < SHUN_FOR)
        };
        let mut open = Vec::from_iter((0..candidates.len()).filter(|at| !is_shunned(at)));
        if open.is_empty() {
            open.extend(0..candidates.len());
        }
        let picks = (0..).zip(&open).map(|(rank, &at)| Pick {
            at,
            share: share(limits.max_instances, rank, open.len() as u32),
        });
        let load = |pick: &Pick| self.0.get(candidates[pick.at])?.load(pick.share, limits);

        let (mut best, mut cold) = (None::<(u32, Pick)>, None);
        for pick in picks.clone().take_while(|it| it.share > 0) {
            match load(&pick) {
                Some(load) if best.is_none_or(|(least, _)| load < least) => {
                    best = Some((load, pick))
                }
                Some(_) => {}
                None => cold = cold.or(Some(pick)),
            }
            if best.is_some_and(|(load, _)| load < BUSY) {
                break;
            }
        }
        // One that has been passed by a newcomer serves until that one can.
        let stand_in =
            || picks.clone().map(|it| Pick { share: 1, ..it }).find(|it| load(it).is_some());
        let (chosen, cold) = match best.map(|(_, pick)| pick).or_else(stand_in) {
            Some(warm) => (warm, cold),
            None => (cold?, None),
        };
        self.lane(candidates[chosen.at]).under_way += 1;
        let cold = cold
            .filter(|it| !std::mem::replace(&mut self.lane(candidates[it.at]).is_warming, true));
        Some((chosen, cold))
    }

    /// A request has left a worker, one way or another.
    pub(crate) fn end_request(&mut self, worker: &WorkerName) {
        self.lane(worker).under_way -= 1;
    }

    pub(crate) fn end_warming(&mut self, worker: &WorkerName) {
        self.lane(worker).is_warming = false;
    }

    /// The worker has an instance.
    pub(crate) fn hear(&mut self, worker: &WorkerName, load: u32) {
        self.lane(worker).heard = Some((Instant::now(), load));
    }

    pub(crate) fn shun(&mut self, worker: &WorkerName) {
        let lane = self.lane(worker);
        (lane.heard, lane.shunned_at) = (None, Some(Instant::now()));
    }

    fn lane(&mut self, worker: &WorkerName) -> &mut Lane {
        if !self.0.contains_key(worker) {
            self.0.insert(worker.clone(), Lane::default());
        }
        self.0.get_mut(worker).expect("it is there now")
    }
}

impl Lane {
    /// In percent. None unless the service is likely to be running there.
    fn load(&self, share: u32, limits: &Limits) -> Option<u32> {
        let (at, told) =
            self.heard.filter(|(at, _)| self.under_way > 0 || at.elapsed() < limits.idle)?;
        let own = self.under_way * 100 / share.saturating_mul(limits.max_connections).max(1);
        Some(if at.elapsed() < LOAD_LASTS { own.max(told) } else { own })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> [WorkerName; 3] {
        ["a", "b", "c"].map(|it| it.parse().unwrap())
    }

    fn pick(lanes: &mut Lanes, max_instances: u32) -> (usize, Option<usize>) {
        let limits = Limits { max_instances, max_connections: 4, ..Limits::default() };
        let (chosen, cold) = lanes.pick(&names().each_ref(), &limits).unwrap();
        (chosen.at, cold.map(|it| it.at))
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_spreads_only_when_busy_and_only_to_a_worker_that_has_been_warmed() {
        let ([a, b, _], mut lanes) = (names(), Lanes::default());
        assert_eq!(pick(&mut lanes, 2), (0, None));
        lanes.hear(&a, 0);
        let picks = [(); 4].map(|()| pick(&mut lanes, 2));
        assert_eq!(picks, [(0, None), (0, None), (0, Some(1)), (0, None)]);
        lanes.hear(&b, 0);
        assert_eq!(pick(&mut lanes, 2), (1, None));
        // The third has no share, however busy the others are.
        assert!((0..50).all(|_| matches!(pick(&mut lanes, 2), (0 | 1, None))));
    }

    #[tokio::test(start_paused = true)]
    async fn other_gateways_load_counts_while_it_is_fresh() {
        let ([a, b, _], mut lanes) = (names(), Lanes::default());
        lanes.hear(&a, 90);
        lanes.hear(&b, 0);
        assert_eq!(pick(&mut lanes, 2), (1, None));
        tokio::time::advance(LOAD_LASTS).await;
        assert_eq!(pick(&mut lanes, 2), (0, None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_goes_back_to_its_first_worker_without_a_wait() {
        let ([a, b, _], mut lanes) = (names(), Lanes::default());
        lanes.shun(&a);
        assert_eq!(pick(&mut lanes, 1), (1, None));
        lanes.hear(&b, 0);
        tokio::time::advance(SHUN_FOR).await;
        assert_eq!(pick(&mut lanes, 1), (1, Some(0)));
        lanes.hear(&a, 0);
        assert_eq!(pick(&mut lanes, 1), (0, None));
    }
}
