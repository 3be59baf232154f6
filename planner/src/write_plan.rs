//! Stores a plan. It means nothing until a head names it.

use std::sync::Arc;

use bucket_layout::head::{PlanId, PlanRef};
use bucket_layout::plan::Plan;
use bucket_layout::plan_object::{self, Layout, Ledger};
use bucket_layout::store::When;
use bucket_layout::{BucketError, Flaw, Record, keys};

use crate::Cell;

/// Stores it whole.
pub(crate) async fn write_plan(
    cell: &Cell,
    era: u32,
    generation: u64,
    plan: &Plan,
) -> Result<PlanRef, BucketError> {
    Ok(write_changes(cell, era, generation, Arc::new(plan.clone()), None).await?.reference)
}

/// Stores how it differs from its parent, if that is given.
pub(crate) async fn write_changes(
    cell: &Cell,
    era: u32,
    generation: u64,
    plan: Arc<Plan>,
    parent: Option<(Arc<Plan>, Arc<Layout>)>,
) -> Result<Layout, BucketError> {
    let id = PlanId { era, generation, write: cell.surroundings.id() };
    let (fleet, name) = (cell.fleet, cell.name.clone());
    let encoded = cell.surroundings.compute(move || {
        let parent = parent.as_ref().map(|(plan, layout)| (&**plan, &**layout));
        plan_object::encode(&plan, id, (fleet, &name), parent)
    });
    let (key, (object, layout)) = (keys::plan(&cell.name, id), encoded.await);
    if layout.reference.ledger.bytes > Ledger::MAX_BYTES {
        return Err(Flaw::Oversized.at(&key));
    }
    cell.bucket.put(&key, object, When::Always).await?;
    Ok(layout)
}
