//! Which workers have a template warm, or a tenant's caches.

use std::collections::HashMap;
use std::hash::Hash;

/// A choice looks at this many of a template's or a tenant's workers, however many there are.
const LEADS: usize = 32;

/// The map is only ever looked up, so its order decides nothing.
#[derive(Debug, Clone)]
pub(super) struct Affinity<K>(HashMap<K, Holders>);

#[derive(Debug, Clone, Default)]
pub(super) struct Holders {
    /// Sorted.
    all: Vec<usize>,
    /// Those that may have room, the latest last.
    leads: Vec<usize>,
}

impl<K> Default for Affinity<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash> Affinity<K> {
    pub(super) fn holders(&self, key: &K) -> Option<&Holders> {
        self.0.get(key)
    }

    /// Leads for which `has_room` is false make way for earlier ones.
    pub(super) fn note(&mut self, key: &K, worker: usize, has_room: impl Fn(usize) -> bool) {
        match self.0.get_mut(key) {
            Some(holders) => holders.note(worker, has_room),
            None => self.0.entry(key.clone()).or_default().note(worker, has_room),
        }
    }
}

impl Holders {
    pub(super) fn contains(&self, worker: usize) -> bool {
        self.all.binary_search(&worker).is_ok()
    }

    /// The latest first.
    pub(super) fn leads(&self) -> impl Iterator<Item = usize> {
        self.leads.iter().rev().take(LEADS).copied()
    }

    fn note(&mut self, worker: usize, has_room: impl Fn(usize) -> bool) {
        if let Err(at) = self.all.binary_search(&worker) {
            self.all.insert(at, worker);
        }
        // The lengths bound the list, which may already have this worker further back.
        let may_be_missing = self.leads.len() < self.all.len();
        if may_be_missing && has_room(worker) && !self.leads().any(|it| it == worker) {
            self.leads.push(worker);
        }
        while self.leads.len() > LEADS && self.leads.pop_if(|&mut it| !has_room(it)).is_some() {}
    }
}
