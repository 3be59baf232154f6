//! What a worker makes sure of before it writes to a bucket: that it is the right one, that it
//! honours conditions, and that no live worker there has the same name.

use std::time::Duration;

use bucket_layout::report::NameClaim;
use bucket_layout::store::{ProbeError, When, probe};
use bucket_layout::{BucketError, Flaw, LogId, Record, Versioned, keys};
use reporter::read_status;
use tokio::time::{Instant, sleep};

use crate::daemon::Daemon;
use crate::state::{File, Folder, Identity};
use crate::{Config, Worker, WorkerError};

/// A worker writes its first status right after it claims its name; this allows for a slow store.
const FIRST_STATUS_WITHIN: Duration = Duration::from_secs(5);

/// Reads who the state folder belongs to. Only a new one needs the bucket for that.
pub(crate) async fn identity(worker: &Worker) -> Result<Identity, WorkerError> {
    let (folder, Config { name, cell, .. }) = (Folder(worker.disk.clone()), &worker.config);
    match folder.read::<Identity>(File::Identity)? {
        Some(identity) if identity.name == *name && identity.cell == *cell => return Ok(identity),
        Some(Identity { name, cell, .. }) => return Err(WorkerError::OtherWorkers { name, cell }),
        None => {}
    }
    let mut has_said = false;
    let fleet = loop {
        match worker.bucket.fleet().await {
            // Machines come up in any order, and a worker never sets a bucket up.
            Err(error @ BucketError::NoMarker(_)) if !has_said => {
                tracing::warn!("waiting: {}", error.cause())
            }
            Err(BucketError::NoMarker(_)) => {}
            fleet => break fleet?,
        }
        has_said = true;
        sleep(worker.surroundings.jitter(worker.bucket.pace().poll)).await;
    };
    let identity =
        Identity { fleet, cell: cell.clone(), name: name.clone(), owner: worker.surroundings.id() };
    folder.put(File::Identity, &identity.encode())?;
    Ok(identity)
}

/// Keeps trying while the bucket fails, and gives up only on a definite no.
pub(crate) async fn to_the_bucket(daemon: &Daemon) -> Result<(), WorkerError> {
    let Worker { bucket, surroundings, .. } = &daemon.worker;
    for failures in 1.. {
        let error = match confirm_bucket(daemon).await {
            Err(error) => error,
            Ok(()) => match probe(bucket.store(), &keys::probe(surroundings.id())).await {
                Err(ProbeError::Store(error)) => error.into(),
                verdict => return Ok(verdict?),
            },
        };
        if failures == 1 {
            tracing::warn!("running on the last known good plan: {}", error.cause());
        }
        daemon.back_off(failures).await;
    }
    Ok(())
}

/// Whether the bucket is still the one that this worker joined, and not a new one in its place.
pub(crate) async fn confirm_bucket(daemon: &Daemon) -> Result<(), BucketError> {
    if daemon.worker.bucket.fleet().await? == daemon.identity.fleet {
        Ok(())
    } else {
        Err(Flaw::Foreign("fleet").at(&keys::marker()))
    }
}

/// Claims the worker's name for `log`. Returns false if a live worker has it.
///
/// Work is addressed to logs, so a shared name would only confuse people; nothing rests on this.
pub(crate) async fn claim_name(daemon: &Daemon, log: LogId) -> Result<bool, BucketError> {
    let (bucket, Identity { cell, name, owner, .. }) = (&daemon.worker.bucket, &daemon.identity);
    let (key, mine) = (keys::name_claim(cell, name), NameClaim { owner: *owner, log });
    let when = match bucket.read_versioned::<NameClaim>(&key).await {
        Ok(Some(found)) if found.record == mine => return Ok(true),
        Ok(Some(Versioned { record, version })) => {
            if record.owner != *owner && is_alive(daemon, record.log).await? {
                return Ok(false);
            }
            When::Unchanged(version)
        }
        Ok(None) => When::Absent,
        Err(error) if error.is_flaw() => When::Always,
        Err(error) => return Err(error),
    };
    bucket.write(&key, &mine, when).await.map(|_| true)
}

/// Watches another worker's status for as long as a live one could leave it unchanged.
async fn is_alive(daemon: &Daemon, log: LogId) -> Result<bool, BucketError> {
    let Worker { bucket, surroundings, config, .. } = &daemon.worker;
    let read = || async {
        match read_status(bucket, &config.cell, log).await {
            Err(error) if error.is_flaw() => Ok(None),
            status => status,
        }
    };
    let (first, quiet_after) = (read().await?, daemon.state().journal().timing.quiet_after());
    let patience = match &first {
        Some(status) if status.stopped => return Ok(false),
        Some(status) => quiet_after.saturating_sub(surroundings.age(status.written_at)),
        None => FIRST_STATUS_WITHIN,
    };
    tracing::info!("another worker had the name {}; watching whether it is alive", config.name);
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        sleep(surroundings.jitter(bucket.pace().poll)).await;
        if let Some(status) = read().await?.filter(|status| Some(status) != first.as_ref()) {
            return Ok(!status.stopped);
        }
    }
    Ok(false)
}
