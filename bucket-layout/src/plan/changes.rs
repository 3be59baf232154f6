//! How two plans' maps differ.

use std::collections::BTreeMap;

/// Each key whose value differs, with what it was and what it is, in one pass over both.
pub fn changes<'a, K: Ord + Copy, V: PartialEq>(
    before: &'a BTreeMap<K, V>,
    after: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (K, Option<&'a V>, Option<&'a V>)> {
    let (mut before, mut after) = (before.iter().peekable(), after.iter().peekable());
    let pairs = std::iter::from_fn(move || {
        let key = *before.peek().into_iter().chain(after.peek()).map(|(key, _)| *key).min()?;
        let [old, new] = [&mut before, &mut after].map(|it| it.next_if(|(at, _)| **at == key));
        Some((key, old.map(|(_, old)| old), new.map(|(_, new)| new)))
    });
    pairs.filter(|(_, old, new)| old != new)
}
