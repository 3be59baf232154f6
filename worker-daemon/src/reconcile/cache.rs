//! Which parts a worker keeps. It decides only, and touches no file.
//!
//! Tasks ask for room in the order that they will start, until one does not fit. Their parts, and
//! those in use, are the [`Window`]. Anything else goes, from the least recently used, when its
//! room is needed. So the cache never exceeds its limit, and never drops what is about to be used.

use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::Blob;
use bucket_layout::part::Part;

/// One large layer must not hold up every other, nor a hundred swamp the link.
const MAX_CONCURRENT_FETCHES: usize = 4;

#[derive(Debug)]
pub(super) struct Cache {
    max_bytes: u64,
    /// With when each was last used, as a count of uses.
    present: BTreeMap<Blob, u64>,
    uses: u64,
    fetching: BTreeSet<Blob>,
}

/// The parts that are to stay.
#[derive(Debug, Default)]
pub(super) struct Window {
    kept: BTreeSet<Blob>,
    bytes: u64,
    /// Those to fetch, in order.
    missing: Vec<Part>,
}

/// What the cache says to one task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Present,
    Coming,
    /// Not until earlier tasks are done with theirs.
    NoRoom,
    /// It needs this much, which even an empty cache does not hold.
    TooLarge(u64),
}

/// What to do, in this order.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Moves {
    pub(super) evict: Vec<Blob>,
    pub(super) fetch: Vec<Part>,
}

impl Cache {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, present: BTreeMap::new(), uses: 0, fetching: BTreeSet::new() }
    }

    /// Takes in what is really on the disk, from the least recently used.
    pub(super) fn find(&mut self, present: Vec<Blob>) {
        self.present.clear();
        present.into_iter().for_each(|blob| self.touch(blob));
    }

    pub(super) fn has(&self, blob: Blob) -> bool {
        self.present.contains_key(&blob)
    }

    pub(super) fn touch(&mut self, blob: Blob) {
        self.uses += 1;
        self.present.insert(blob, self.uses);
    }

    pub(super) fn end_fetch(&mut self, blob: Blob, has_arrived: bool) {
        self.fetching.remove(&blob);
        if has_arrived {
            self.touch(blob);
        }
    }

    pub(super) fn window(&self, in_use: impl Iterator<Item = Blob>) -> Window {
        let in_use = in_use.filter(|blob| self.present.contains_key(blob));
        let kept: BTreeSet<_> = in_use.chain(self.fetching.iter().copied()).collect();
        Window { bytes: bytes(&kept), kept, missing: Vec::new() }
    }

    pub(super) fn ask(&self, window: &mut Window, parts: &[Part]) -> Answer {
        let blobs: BTreeSet<_> = parts.iter().map(|part| part.blob).collect();
        let with_it = window.bytes.saturating_add(bytes(blobs.difference(&window.kept)));
        if bytes(&blobs) > self.max_bytes {
            return Answer::TooLarge(bytes(&blobs));
        } else if with_it > self.max_bytes {
            return Answer::NoRoom;
        }
        window.bytes = with_it;
        let is_present = |blob: &Blob| self.present.contains_key(blob);
        let new = parts.iter().filter(|part| window.kept.insert(part.blob));
        window.missing.extend(new.filter(|part| !is_present(&part.blob)));
        if blobs.iter().all(is_present) { Answer::Present } else { Answer::Coming }
    }

    /// The caller must make these moves, and report each fetch to [`Self::end_fetch`].
    pub(super) fn moves(&mut self, Window { kept, mut missing, .. }: Window) -> Moves {
        missing.truncate(MAX_CONCURRENT_FETCHES.saturating_sub(self.fetching.len()));
        self.fetching.extend(missing.iter().map(|part| part.blob));
        let taken = bytes(self.present.keys().chain(&self.fetching));
        let (mut excess, mut evict) = (taken.saturating_sub(self.max_bytes), Vec::new());
        if excess > 0 {
            let mut spare: Vec<_> =
                self.present.iter().filter(|(it, _)| !kept.contains(it)).collect();
            spare.sort_by_key(|(_, used)| std::cmp::Reverse(**used));
            while let Some((&blob, _)) = spare.pop().filter(|_| excess > 0) {
                excess = excess.saturating_sub(blob.bytes);
                evict.push(blob);
            }
        }
        evict.iter().for_each(|blob| _ = self.present.remove(blob));
        Moves { evict, fetch: missing }
    }
}

fn bytes<'a>(blobs: impl IntoIterator<Item = &'a Blob>) -> u64 {
    blobs.into_iter().fold(0, |sum, blob| sum.saturating_add(blob.bytes))
}

#[cfg(test)]
mod tests {
    use bucket_layout::Digest;

    use super::*;

    /// Of ten bytes each.
    fn parts(names: &str) -> Vec<Part> {
        let part = |name: u8| {
            let blob = Blob { digest: Digest::of(&[name]), bytes: 10 };
            Part { id: blob.digest, copy: [0; 16].into(), blob }
        };
        names.bytes().map(part).collect()
    }

    fn blobs(names: &str) -> Vec<Blob> {
        parts(names).into_iter().map(|part| part.blob).collect()
    }

    fn holding(names: &str, max_bytes: u64) -> Cache {
        let mut cache = Cache::new(max_bytes);
        cache.find(blobs(names));
        cache
    }

    #[test]
    fn the_least_recently_used_goes_unless_it_is_in_use_or_about_to_be() {
        let mut cache = holding("abcde", 50);
        let mut window = cache.window(blobs("a").into_iter());
        assert_eq!(cache.ask(&mut window, &parts("bx")), Answer::Coming);
        assert_eq!(cache.moves(window), Moves { evict: blobs("c"), fetch: parts("x") });
    }

    #[test]
    fn a_shared_layer_takes_room_and_is_fetched_once() {
        let mut cache = holding("", 30);
        let mut window = cache.window([].into_iter());
        let answers = ["ax", "ay", "az", "abcd"].map(|it| cache.ask(&mut window, &parts(it)));
        assert_eq!(answers, [Answer::Coming, Answer::Coming, Answer::NoRoom, Answer::TooLarge(40)]);
        assert_eq!(cache.moves(window).fetch, parts("axy"));
    }

    #[test]
    fn what_is_on_its_way_has_its_room() {
        let mut cache = holding("", 20);
        let mut window = cache.window([].into_iter());
        cache.ask(&mut window, &parts("ab"));
        cache.moves(window);
        assert_eq!(cache.ask(&mut cache.window([].into_iter()), &parts("c")), Answer::NoRoom);
    }

    #[test]
    fn a_lowered_limit_is_met_as_soon_as_tasks_allow() {
        let mut cache = holding("abc", 10);
        assert_eq!(cache.moves(cache.window(blobs("ab").into_iter())).evict, blobs("c"));
        assert_eq!(cache.moves(cache.window([].into_iter())).evict, blobs("a"));
    }
}
