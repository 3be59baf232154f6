//! The planner's life: stand by, lead, and stand by again when deposed.

use std::convert::Infallible;
use std::time::Duration;

use bucket_layout::head::PlanId;
use bucket_layout::{Vital, keys};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::lease::{Lease, LeaseError, Standby};
use crate::tick::{Leader, TickError, delete};
use crate::{Cell, Config, blob_sweep, reports};

/// A superseded plan stays at least this long, so that a worker that has just read the head finds
/// it. Safety does not depend on that: one that is slower reads the head again.
const PLAN_LINGER: Duration = Duration::from_secs(30);

/// A tick lists twice, and a listing costs a dozen reads. With the workers' own slowdown, this
/// delays an idle cell's first task by at most six seconds.
const IDLE_SLOWDOWN: u32 = 3;

/// The longest that a planner spends on leaving things tidy.
const FAREWELL: Duration = Duration::from_secs(3);

/// Plans for a cell, or stands by to, until `stop`. No failure ends it.
pub async fn run(cell: Cell, config: Config, stop: CancellationToken) {
    let mut standby = Standby::new(&config);
    while let Some(lease) = stop.run_until_cancelled(standby.acquire(&cell, &config)).await {
        tracing::info!("leading cell {}, epoch {}", cell.name, lease.head().revision.epoch);
        cell.surroundings.tell(Vital::Leading(true));
        let lease = Mutex::new(lease);
        let mut leader = Leader::new(&cell, &config, &lease);
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = keep_renewing(&cell, &config, &lease) => {}
            () = keep_ticking(&cell, &config, &mut leader) => {}
            never = keep_sweeping_plans(&cell, &lease) => match never {},
            never = reports::keep_compacting(&cell) => match never {},
            never = blob_sweep::keep_sweeping(&cell) => match never {},
        }
        if stop.is_cancelled() {
            let _ = timeout(FAREWELL, leave(&cell, &config, &mut leader, &lease)).await;
            return;
        }
        tracing::warn!("no longer leading cell {}", cell.name);
        cell.surroundings.tell(Vital::Leading(false));
        standby.deposed_at(lease.lock().await.head().revision);
    }
}

/// Returns when deposed.
async fn keep_renewing(cell: &Cell, config: &Config, lease: &Mutex<Lease>) {
    let mut failures = 0;
    loop {
        let due = lease.lock().await.renewal_due();
        sleep_until(due).await;
        let mut held = lease.lock().await;
        let renewed = if held.renewal_due() == due { held.renew().await } else { Ok(()) };
        drop(held);
        match renewed {
            Ok(()) => failures = 0,
            Err(LeaseError::Deposed) => return,
            Err(_) => {
                failures += 1;
                sleep(cell.surroundings.back_off(failures, config.lease / 20, config.lease / 4))
                    .await;
            }
        }
    }
}

/// Returns when deposed.
async fn keep_ticking(cell: &Cell, config: &Config, leader: &mut Leader<'_>) {
    let pace = cell.bucket.pace();
    let hint = cell.bucket.watch([&keys::inbox(&cell.name), &keys::statuses(&cell.name)]);
    let (mut failures, mut said) = (0, String::new());
    loop {
        let (began, ticked) = (Instant::now(), leader.tick().await);
        let has_published = ticked.as_ref().ok().copied();
        cell.surroundings.tell(Vital::Tick { took: began.elapsed(), has_published });
        match ticked {
            Ok(has_published) => {
                (failures, said) = (0, String::new());
                sleep(pace.rewrite).await;
                // A new plan may have decided something that the next tick carries out.
                if !(has_published && leader.has_something_to_carry_out()) {
                    let times = if leader.is_idle() { IDLE_SLOWDOWN } else { 1 };
                    let poll = config.timing(&cell.bucket, 0).when_idle(pace.poll, times);
                    let rest = cell.surroundings.jitter(poll).saturating_sub(pace.rewrite);
                    let _ = timeout(rest, hint.notified()).await;
                }
            }
            Err(TickError::Lease(LeaseError::Deposed)) => return,
            Err(error) => {
                if said != error.to_string() {
                    said = error.to_string();
                    tracing::warn!("nothing published: {said}");
                }
                if !matches!(error, TickError::Bucket(_) | TickError::Lease(_)) {
                    leader.confess(&error).await;
                }
                failures += 1;
                sleep(cell.surroundings.back_off(failures, pace.poll, config.lost_after / 4)).await;
            }
        }
    }
}

async fn keep_sweeping_plans(cell: &Cell, lease: &Mutex<Lease>) -> Infallible {
    let mut swept_below = None;
    loop {
        let current = lease.lock().await.head().plan.map(|plan| plan.base);
        sleep(PLAN_LINGER).await;
        if let Some(current) = current.filter(|_| current != swept_below)
            && sweep_plans(cell, current).await
        {
            swept_below = Some(current);
        }
    }
}

/// Deletes the objects before the chain that begins with `committed`, and returns whether there were none.
///
/// Heads only move forward, so none will name those again. A deposed planner knows only an old
/// `committed`, and so deletes less than it could, never more.
async fn sweep_plans(cell: &Cell, committed: PlanId) -> bool {
    let Ok(listing) = cell.bucket.list(&keys::plans(&cell.name)).await else { return false };
    let is_dead = |id: PlanId| {
        id != committed && (id.era, id.generation) <= (committed.era, committed.generation)
    };
    let dead = listing.into_iter().map(|listed| listed.key);
    let dead: Vec<_> =
        dead.filter(|key| keys::plan_id(&cell.name, key).is_some_and(is_dead)).collect();
    let was_clean = dead.is_empty();
    delete(cell, dead).await;
    was_clean
}

async fn leave(cell: &Cell, config: &Config, leader: &mut Leader<'_>, lease: &Mutex<Lease>) {
    // An embedded planner has no successor to finish its work, and no worker left to wait for.
    // The tick that was cut short may yet publish, and so make the next one fail.
    while config.embedded
        && !matches!(leader.tick().await, Ok(false) | Err(TickError::Lease(LeaseError::Deposed)))
    {
        sleep(cell.bucket.pace().rewrite).await;
    }
    let mut lease = lease.lock().await;
    if lease.release().await.is_ok()
        && let Some(plan) = lease.head().plan.filter(|_| config.embedded)
    {
        sweep_plans(cell, plan.base).await;
    }
    leader.demand.flush(cell).await;
}
