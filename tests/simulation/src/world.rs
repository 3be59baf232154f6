//! All that is outside the processes.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bucket_layout::Digest;
use bucket_layout::keys::Key;
use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::Instant;

use crate::fakes::store::Provider;
use crate::node::Affliction;
use crate::referee::Referee;

pub(crate) type Objects = BTreeMap<Key, Stored>;

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) bytes: Bytes,
    /// As in S3, equal bytes have equal tags.
    pub(crate) etag: String,
    pub(crate) written: Instant,
}

impl Stored {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { etag: Digest::of(&bytes).to_string(), bytes, written: Instant::now() }
    }
}

pub(crate) struct World {
    pub(crate) dice: StdRng,
    pub(crate) provider: Provider,
    pub(crate) objects: Objects,
    /// Those of the store itself, and so of every node's way to it.
    pub(crate) afflictions: Vec<Affliction>,
    pub(crate) referee: Referee,
    /// The hash of everything that has happened.
    pub(crate) history: Digest,
    began: Instant,
}

impl World {
    pub(crate) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn note(&mut self, event: Arguments<'_>) {
        tracing::debug!("{event}");
        let event = format!("{:?} {event}", self.age());
        self.history = Digest::of_parts([&self.history.as_bytes()[..], event.as_bytes()]);
    }
}

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(crate) fn new(seed: u64, provider: Provider, referee: Referee) -> Self {
        let (dice, history, began) = (StdRng::seed_from_u64(seed), Digest::of(b""), Instant::now());
        let (objects, afflictions) = Default::default();
        Self(Arc::new(Mutex::new(World {
            dice,
            provider,
            objects,
            afflictions,
            referee,
            history,
            began,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }
}
