//! Deletes the plans that no head will name again.

use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::head::PlanId;
use bucket_layout::keys;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::Cell;
use crate::lease::Lease;

/// A superseded plan stays at least this long, so that a worker that has just read the head finds
/// it. Safety does not depend on that: one that is slower reads the head again.
const PLAN_LINGER: Duration = Duration::from_secs(30);

pub(crate) async fn keep_sweeping(cell: &Cell, lease: &Mutex<Lease>) -> Infallible {
    let mut swept_below = None;
    loop {
        let current = lease.lock().await.head().plan.map(|plan| plan.base);
        sleep(PLAN_LINGER).await;
        if let Some(current) = current.filter(|_| current != swept_below)
            && sweep(cell, current).await
        {
            swept_below = Some(current);
        }
    }
}

/// Deletes the objects before the chain that begins with `committed`, and returns whether there were none.
///
/// Heads only move forward, so none will name those again. A deposed planner knows only an old
/// `committed`, and so deletes less than it could, never more.
pub(crate) async fn sweep(cell: &Cell, committed: PlanId) -> bool {
    let Ok(listing) = cell.bucket.list(&keys::plans(&cell.name)).await else { return false };
    let is_dead = |id: PlanId| {
        id != committed && (id.era, id.generation) <= (committed.era, committed.generation)
    };
    let dead = listing.into_iter().map(|listed| listed.key);
    let dead: Vec<_> =
        dead.filter(|key| keys::plan_id(&cell.name, key).is_some_and(is_dead)).collect();
    let was_clean = dead.is_empty();
    cell.discard(dead).await;
    was_clean
}
