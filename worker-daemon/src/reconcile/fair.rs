//! Fair queueing on one worker, by what each contender has had of it.
//!
//! An account's service grows with its share of the worker over its weight. One that did not
//! contend for a time is lifted to the level of those that did, so it saves up no credit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// What is running counts as this much more service, so that slots that fall free together are
/// split by weight rather than all given to one.
const HORIZON_SECONDS: f64 = 60.0;

#[derive(Debug)]
pub(super) struct Accounts<K> {
    accounts: BTreeMap<K, Account>,
    /// Those that would start a task now if there were room.
    contenders: BTreeSet<K>,
    /// The least service of any contender. It never falls.
    floor: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    served: f64,
    rate: f64,
}

impl<K> Default for Accounts<K> {
    fn default() -> Self {
        Self { accounts: BTreeMap::new(), contenders: BTreeSet::new(), floor: 0.0 }
    }
}

impl<K: Ord> Accounts<K> {
    /// Charges for the time since the last call, and takes in what runs from now on.
    pub(super) fn advance(&mut self, elapsed: Duration, rates: impl IntoIterator<Item = (K, f64)>) {
        for Account { served, rate } in self.accounts.values_mut() {
            *served = served.max(self.floor) + std::mem::take(rate) * elapsed.as_secs_f64();
        }
        let least = self.contenders.iter().map(|key| self.standing(key)).reduce(f64::min);
        let all = self.accounts.values().map(|account| account.served);
        self.floor = least.unwrap_or_else(|| all.fold(self.floor, f64::max));
        self.accounts.retain(|_, account| account.served > self.floor);
        for (key, rate) in rates {
            self.accounts.entry(key).or_default().rate += rate;
        }
    }

    pub(super) fn contend(&mut self, keys: impl IntoIterator<Item = K>) {
        self.contenders = keys.into_iter().collect();
    }

    /// The lowest goes first.
    pub(super) fn standing(&self, key: &K) -> f64 {
        let Account { served, rate } = self.accounts.get(key).copied().unwrap_or_default();
        served.max(self.floor) + HORIZON_SECONDS * rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many seconds of a single slot each gets, as (weight, seconds a task), in `turns` tasks.
    fn serve(accounts: &mut Accounts<usize>, rivals: &[(f64, u64)], turns: usize) -> Vec<u64> {
        let mut seconds = vec![0; rivals.len()];
        accounts.contend(0..rivals.len());
        for _ in 0..turns {
            let order =
                |a: &usize, b: &usize| accounts.standing(a).total_cmp(&accounts.standing(b));
            let next = (0..rivals.len()).min_by(order).unwrap();
            let (weight, each) = rivals[next];
            accounts.advance(Duration::ZERO, [(next, 1.0 / weight)]);
            accounts.advance(Duration::from_secs(each), []);
            seconds[next] += each;
        }
        seconds
    }

    #[test]
    fn time_is_split_by_weight_however_long_the_tasks() {
        let seconds = serve(&mut Accounts::default(), &[(1.0, 100), (4.0, 1)], 401 * 5);
        assert_eq!(seconds, [500, 2_000]);
    }

    #[test]
    fn a_newcomer_gets_its_share_and_no_credit_for_the_past() {
        let mut accounts = Accounts::default();
        serve(&mut accounts, &[(1.0, 10)], 1_000);
        assert_eq!(serve(&mut accounts, &[(1.0, 10), (1.0, 10)], 10), [50, 50]);
    }
}
