//! Finds the workers with the least room that is enough, without visiting the others.
//!
//! Each shelf is a treap, ordered by free CPUs and then by free memory, whose nodes are the workers.
//! A node knows the most of each resource below it, so a search skips whole subtrees that lack
//! memory or disk. A `BTreeSet` could skip only those that lack the first part of its key.

use bucket_layout::{Cpus, Mebibytes, Resources, Tier};

/// Workers are kept apart by what they hold, so that a search for one sort never wades through another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    NoTier,
    Paid,
    Free,
    BothTiers,
    Empty,
}

impl Shelf {
    pub(super) const ALL: [Self; 5] =
        [Self::NoTier, Self::Paid, Self::Free, Self::BothTiers, Self::Empty];

    /// Whether a sandbox of this tier would meet the other one here.
    pub(super) fn mixes(self, tier: Option<Tier>) -> bool {
        matches!(
            (tier, self),
            (Some(_), Self::BothTiers)
                | (Some(Tier::Paid), Self::Free)
                | (Some(Tier::Free), Self::Paid)
        )
    }
}

/// A subtree, by the worker at its root.
type Tree = Option<u32>;

#[derive(Debug, Clone)]
pub(super) struct Index {
    nodes: Vec<Node>,
    roots: [Tree; Shelf::ALL.len()],
}

#[derive(Debug, Clone, Copy)]
struct Node {
    shelf: Shelf,
    free: Resources,
    /// The most of each resource that a worker of this subtree has free.
    most: Resources,
    left: Tree,
    right: Tree,
}

impl Index {
    pub(super) fn new(capacities: &[Resources]) -> Self {
        let leaf = |&free| Node { shelf: Shelf::Empty, free, most: free, left: None, right: None };
        let mut index = Self { nodes: capacities.iter().map(leaf).collect(), roots: [None; _] };
        (0..).take(capacities.len()).for_each(|worker| index.shelve(worker));
        index
    }

    pub(super) fn free(&self, worker: usize) -> Resources {
        self.nodes[worker].free
    }

    pub(super) fn set(&mut self, worker: usize, shelf: Shelf, free: Resources) {
        let old = self.nodes[worker];
        if (old.shelf, old.free) != (shelf, free) {
            let root = self.roots[old.shelf as usize];
            self.roots[old.shelf as usize] = self.remove(root, worker as u32);
            self.nodes[worker] = Node { shelf, free, ..old };
            self.shelve(worker as u32);
        }
    }

    /// Visits up to `count` allowed workers that fit `size`, the tightest first, and only one of
    /// those that have the same CPUs and memory free.
    pub(super) fn tightest(
        &self,
        shelf: Shelf,
        size: Resources,
        count: usize,
        allows: impl Fn(usize) -> bool,
        visit: impl FnMut(usize),
    ) {
        let mut search = Search { size, wanted: count, last: None, allows, visit };
        search.descend(&self.nodes, self.roots[shelf as usize]);
    }

    fn shelve(&mut self, worker: u32) {
        let shelf = self.node(worker).shelf as usize;
        self.roots[shelf] = self.insert(self.roots[shelf], worker);
    }

    fn node(&self, worker: u32) -> &Node {
        &self.nodes[worker as usize]
    }

    fn precedes(&self, one: u32, other: u32) -> bool {
        (rank(self.node(one).free), one) < (rank(self.node(other).free), other)
    }

    fn join(&mut self, left: Tree, root: u32, right: Tree) -> Tree {
        let most_in = |tree: Tree| tree.map_or(Resources::default(), |it| self.node(it).most);
        let most = self.node(root).free.most(most_in(left)).most(most_in(right));
        let node = &mut self.nodes[root as usize];
        (node.left, node.right, node.most) = (left, right, most);
        Some(root)
    }

    fn insert(&mut self, tree: Tree, worker: u32) -> Tree {
        match tree {
            Some(root) if priority(root) > priority(worker) => {
                self.toward(root, worker, Self::insert)
            }
            _ => {
                let (left, right) = self.split(tree, worker);
                self.join(left, worker, right)
            }
        }
    }

    fn remove(&mut self, tree: Tree, worker: u32) -> Tree {
        match tree? {
            root if root == worker => self.merge(self.node(root).left, self.node(root).right),
            root => self.toward(root, worker, Self::remove),
        }
    }

    /// Changes the side of `root` on which `worker` belongs.
    fn toward(
        &mut self,
        root: u32,
        worker: u32,
        change: impl Fn(&mut Self, Tree, u32) -> Tree,
    ) -> Tree {
        let Node { mut left, mut right, .. } = *self.node(root);
        let side = if self.precedes(worker, root) { &mut left } else { &mut right };
        *side = change(self, *side, worker);
        self.join(left, root, right)
    }

    /// Into those before `worker` and those after it.
    fn split(&mut self, tree: Tree, worker: u32) -> (Tree, Tree) {
        let Some(root) = tree else { return (None, None) };
        let Node { left, right, .. } = *self.node(root);
        if self.precedes(root, worker) {
            let (before, after) = self.split(right, worker);
            (self.join(left, root, before), after)
        } else {
            let (before, after) = self.split(left, worker);
            (before, self.join(after, root, right))
        }
    }

    fn merge(&mut self, before: Tree, after: Tree) -> Tree {
        let (Some(first), Some(second)) = (before, after) else { return before.or(after) };
        if priority(first) > priority(second) {
            let right = self.merge(self.node(first).right, after);
            self.join(self.node(first).left, first, right)
        } else {
            let left = self.merge(before, self.node(second).left);
            self.join(left, second, self.node(second).right)
        }
    }
}

fn rank(free: Resources) -> (Cpus, Mebibytes) {
    (free.cpus, free.memory)
}

/// Scatters the workers, which balances the trees without a generator.
fn priority(worker: u32) -> u32 {
    let scattered = worker.wrapping_mul(0x9e37_79b9);
    (scattered ^ (scattered >> 15)).wrapping_mul(0x85eb_ca6b)
}

struct Search<A, V> {
    size: Resources,
    wanted: usize,
    /// The rank of the last worker that was visited.
    last: Option<(Cpus, Mebibytes)>,
    allows: A,
    visit: V,
}

impl<A: Fn(usize) -> bool, V: FnMut(usize)> Search<A, V> {
    fn descend(&mut self, nodes: &[Node], mut tree: Tree) {
        while let Some(worker) = tree.map(|it| it as usize)
            && let node = &nodes[worker]
            && self.is_promising(node.most)
        {
            if Some(rank(node.free)) > self.last && node.free.cpus >= self.size.cpus {
                self.descend(nodes, node.left);
                if self.is_promising(node.free) && (self.allows)(worker) {
                    (self.visit)(worker);
                    (self.wanted, self.last) = (self.wanted - 1, Some(rank(node.free)));
                }
            }
            tree = node.right;
        }
    }

    fn is_promising(&self, room: Resources) -> bool {
        self.wanted > 0 && self.size.fits_in(room) && Some(rank(room)) > self.last
    }
}
