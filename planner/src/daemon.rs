//! The planner's life: stand by, lead, and stand by again when deposed.

use std::time::Duration;

use bucket_layout::{Vital, keys};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::lease::{Lease, LeaseError, Standby};
use crate::tick::{Leader, TickError};
use crate::{Cell, Config, blob_sweep, plan_sweep, reports};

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
            never = plan_sweep::keep_sweeping(&cell, &lease) => match never {},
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
                    let timing = config.timing(&cell.bucket, 0);
                    let poll = if leader.is_idle() { timing.idle_tick() } else { timing.poll };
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
                    leader.bulletin.confess(&error).await;
                }
                failures += 1;
                sleep(cell.surroundings.back_off(failures, pace.poll, config.lost_after / 4)).await;
            }
        }
    }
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
        plan_sweep::sweep(cell, plan.base).await;
    }
    leader.bulletin.flush().await;
}
