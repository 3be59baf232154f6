//! Follows the public keys whose tokens the worker accepts, and keeps the last known good ones.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::time::Duration;

use bucket_layout::signers::{self, Signer};
use bucket_layout::{KeyId, Record, keys};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::Worker;
use crate::daemon::Daemon;
use crate::state::{File, Folder};

/// A revoked key is refused within this.
const POLL: Duration = Duration::from_secs(60);

/// However many tokens name keys that do not exist.
const REST: Duration = Duration::from_millis(500);

/// How long a token of a new key waits for the bucket.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Signers {
    /// It is marked as changed at every try to read them.
    known: watch::Sender<Option<signers::Signers>>,
    hint: Notify,
}

impl Signers {
    pub(crate) fn open(worker: &Worker) -> io::Result<Self> {
        let known = Folder(worker.disk.clone()).read(File::Signers)?;
        Ok(Self { known: watch::Sender::new(known), hint: Notify::new() })
    }

    pub(crate) fn poll_now(&self) {
        self.hint.notify_one();
    }

    pub(crate) fn is_revoked(&self, id: KeyId) -> bool {
        self.known.borrow().as_ref().and_then(|it| it.keys.get(&id)).is_some_and(|it| it.is_revoked)
    }

    /// A key that is known costs no request. One that is not means "poll now".
    pub(crate) async fn find(&self, id: KeyId) -> Option<Signer> {
        let mut known = self.known.subscribe();
        // The first read may have begun before the key was added.
        for _ in 0..2 {
            if let Some(signer) = known.borrow_and_update().as_ref().and_then(|it| it.keys.get(&id))
            {
                return Some(signer.clone());
            }
            self.poll_now();
            timeout(PATIENCE, known.changed()).await.ok()?.ok()?;
        }
        known.borrow().as_ref()?.keys.get(&id).cloned()
    }

    /// A record that is missing or damaged is not an empty one.
    pub(crate) async fn keep_reading(&self, daemon: &Daemon) -> Infallible {
        let worker = &daemon.worker;
        if worker.lodging.is_none() {
            return pending().await;
        }
        loop {
            let read = worker.bucket.read(&keys::residents::signers()).await;
            let news =
                read.ok().flatten().filter(|read| Some(read) != self.known.borrow().as_ref());
            if let Some(news) = &news {
                // The lock keeps other writers from the folder. If it fails, a restart reads them anew.
                let _state = daemon.state();
                let _ = Folder(worker.disk.clone()).put(File::Signers, &news.encode());
            }
            self.known.send_modify(|known| *known = news.or(known.take()));
            sleep(REST).await;
            let _ = timeout(worker.surroundings.jitter(POLL), self.hint.notified()).await;
        }
    }
}
