//! Who may do what in a bucket. Every cloud's policies are made from this.

use std::collections::BTreeSet;

use serde::Serialize;

use super::reports::{self, TableName};
use super::residents::{checkpoints, signers};
use super::*;

/// What a set of credentials is for. An operator's have no limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// `planner` and `autoscale`.
    Planner,
    /// `worker`.
    Worker,
    /// Builds templates, edits configuration, submits and steers jobs, creates sandboxes, and deploys
    /// services.
    Submitter,
    /// Anything that only reads.
    Dashboard,
}

/// What a role may do with which keys. Each may also list the bucket.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "each is a verb of a store")]
pub struct Grants {
    pub read: Prefixes,
    pub write: Prefixes,
    pub delete: Prefixes,
}

/// The beginnings of keys.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Prefixes(BTreeSet<String>);

impl Prefixes {
    /// Whether a key begins with one of them.
    pub fn cover(&self, key: &Key) -> bool {
        self.0.iter().any(|prefix| key.as_str().starts_with(prefix))
    }

    fn everything() -> Self {
        Self([String::new()].into())
    }

    fn below(folders: impl IntoIterator<Item = Key>) -> Self {
        Self::default().and_below(folders)
    }

    fn and_below(self, folders: impl IntoIterator<Item = Key>) -> Self {
        self.and(folders.into_iter().map(|folder| folder.join("")))
    }

    fn and(mut self, objects: impl IntoIterator<Item = Key>) -> Self {
        self.0.extend(objects.into_iter().map(|key| key.0));
        self
    }
}

impl Role {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Planner, Self::Worker, Self::Submitter, Self::Dashboard];

    /// For its work in one cell.
    pub fn grants(self, cell: &CellName) -> Grants {
        match self {
            Self::Planner => of_planner(cell),
            Self::Worker => of_worker(cell),
            Self::Submitter => of_submitter(cell),
            Self::Dashboard => Grants { read: Prefixes::everything(), ..Grants::default() },
        }
    }
}

/// It also compacts its cell's reports, and sweeps the whole bucket for blobs that nothing uses.
fn of_planner(name: &CellName) -> Grants {
    let own = Prefixes::below([cell(name), reports::catalogs(name), probes()])
        .and_below(TableName::ALL.map(|table| reports::table(table, name)));
    Grants {
        read: Prefixes::below([cells(), reports::all(), probes()])
            .and_below([jobs(), templates(), parts(), blobs(), checkpoints(name)])
            .and([marker(), tenants(), reports::retention()]),
        write: (own.clone().and_below([jobs(), parts(), damaged()]))
            .and_below(TableName::ALL.map(reports::unowned))
            .and([marker(), reports::status_placeholder(), reports::catalog_placeholder()]),
        delete: own.and_below([statuses(name), blobs(), all_outputs(), checkpoints(name)]),
    }
}

fn of_worker(name: &CellName) -> Grants {
    use TableName::{Attempts, Capacity, Events, Results, Usage};
    Grants {
        read: Prefixes::below([cell(name), blobs(), config::namespaces(), probes()])
            .and_below([statuses(name), results(name), reports::catalogs(name), config::reports()])
            .and_below([checkpoints(name)])
            .and([marker(), signers()]),
        write: Prefixes::below([name_claims(name), statuses(name), config::reports(), probes()])
            .and_below(
                [Results, Attempts, Events, Usage, Capacity].map(|it| reports::table(it, name)),
            )
            .and_below([all_outputs(), checkpoints(name), services::outputs(name)]),
        delete: Prefixes::below([config::reports(), probes()]),
    }
}

fn of_submitter(name: &CellName) -> Grants {
    Grants {
        read: Prefixes::everything(),
        write: Prefixes::below([jobs(), templates(), parts(), blobs(), inbox(name)])
            .and_below([config::namespaces(), residents::names(), probes()])
            .and([marker(), signers(), services::directory(name)]),
        delete: Prefixes::below([blobs(), probes()]),
    }
}
