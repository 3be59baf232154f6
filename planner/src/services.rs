//! What a planner does to the bucket for services, besides planning: it follows their directory, ends
//! their trials there, and writes the roster for gateways.

use std::collections::BTreeSet;
use std::sync::Arc;

use bucket_layout::head::Revision;
use bucket_layout::keys::services as keys;
use bucket_layout::plan::Plan;
use bucket_layout::service::{Directory, Roster};
use bucket_layout::store::When;
use bucket_layout::{BucketError, Followed, Record, next_serial};
use tokio::time::Instant;

use crate::Cell;
use crate::decide::services;
use crate::inputs::Inputs;

/// What a planner has seen of them during one term.
pub(crate) struct Watch {
    directory: Followed<Directory>,
    directory_read: Option<Instant>,
    roster: Followed<Roster>,
    roster_read: Option<Instant>,
}

impl Watch {
    pub(crate) fn new(cell: &Cell) -> Self {
        Self {
            directory: Followed::new(keys::directory(&cell.name)),
            directory_read: None,
            roster: Followed::new(keys::roster(&cell.name)),
            roster_read: None,
        }
    }

    /// None if there is none. A cell that has never had a service is asked less often.
    pub(crate) async fn read(
        &mut self,
        cell: &Cell,
    ) -> Result<Option<Arc<Directory>>, BucketError> {
        if self.directory.held().is_some() || is_due(self.directory_read, cell) {
            self.directory.look(&cell.bucket).await?;
            self.directory_read = Some(Instant::now());
        }
        Ok(self.directory.held().map(|(directory, _)| directory.clone()))
    }

    /// After the plan that goes with these inputs is published. What fails is done at the next tick.
    pub(crate) async fn carry_out(
        &mut self,
        cell: &Cell,
        revision: Revision,
        plan: &Plan,
        inputs: &Inputs,
    ) -> Result<(), BucketError> {
        let Some(directory) = &inputs.services else { return Ok(()) };
        self.write_roster(cell, revision, plan, inputs).await?;
        let ended = services::end_trials(directory, plan, inputs);
        let Some((mut next, (_, version))) = ended.zip(self.directory.held()) else {
            return Ok(());
        };
        (next.serial, next.write) = (next_serial(next.serial, inputs.now), cell.surroundings.id());
        let when = When::Unchanged(version.clone());
        cell.bucket.write(&keys::directory(&cell.name), &next, when).await.map(drop)
    }

    async fn write_roster(
        &mut self,
        cell: &Cell,
        Revision { era, epoch, .. }: Revision,
        plan: &Plan,
        inputs: &Inputs,
    ) -> Result<(), BucketError> {
        let (key, mut when) = (keys::roster(&cell.name), None);
        if is_due(self.roster_read, cell) {
            match self.roster.look(&cell.bucket).await {
                Err(error) if error.is_flaw() => {
                    let found = cell.bucket.get(&key, Roster::MAX_BYTES).await?;
                    when = Some(found.map_or(When::Absent, |it| When::Unchanged(it.version)));
                }
                looked => drop(looked?),
            }
            self.roster_read = Some(Instant::now());
        }
        let (before, version) = self.roster.held().unzip();
        let (term, workers) =
            ((era, epoch), services::members(plan, inputs, before.map(|it| &**it)));
        let stands =
            |it: &Arc<Roster>| it.term > term || (it.term == term && it.workers == workers);
        if when.is_none() && before.is_some_and(stands) {
            return Ok(());
        }
        let when = when.or(version.cloned().map(When::Unchanged)).unwrap_or(When::Absent);
        let serial = next_serial(before.map_or(0, |it| it.serial), inputs.now);
        let roster = Roster { fleet: cell.fleet, cell: cell.name.clone(), serial, term, workers };
        self.roster_read = None;
        cell.bucket.write(&key, &roster, when).await.map(drop)
    }
}

fn is_due(read: Option<Instant>, cell: &Cell) -> bool {
    read.is_none_or(|read| read.elapsed() >= cell.bucket.pace().coalesce)
}

/// Deletes what removed services have printed. The listing comes first, so each was in the directory.
pub(crate) async fn delete_strays(Cell { bucket, name, .. }: &Cell) -> Result<(), BucketError> {
    let listing = bucket.list(&keys::outputs(name)).await?;
    if !listing.is_empty()
        && let Some(directory) = bucket.directory(name).await?
    {
        let ids = BTreeSet::from_iter(directory.record.services.values().map(|it| it.id));
        for listed in listing {
            if keys::output_owner(name, &listed.key).is_some_and(|(id, _)| !ids.contains(&id)) {
                bucket.delete(&listed.key).await?;
            }
        }
    }
    Ok(())
}
