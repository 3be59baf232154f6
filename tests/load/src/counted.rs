//! A store that counts the requests that pass through it, and may delay each.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::keys::Key;
use bucket_layout::store::{Listed, Object, Pace, Store, StoreError, Version, When};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// S3 lists so many keys a request.
const LIST_PAGE: usize = 1_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Requests {
    pub(crate) gets: AtomicU64,
    pub(crate) puts: AtomicU64,
    pub(crate) lists: AtomicU64,
    pub(crate) deletes: AtomicU64,
    pub(crate) bytes_put: AtomicU64,
}

pub(crate) struct Counted {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) latency: Duration,
}

impl Requests {
    /// At S3's prices, where deleting is free.
    pub(crate) fn dollars(&self) -> f64 {
        let [gets, puts, lists] =
            [&self.gets, &self.puts, &self.lists].map(|it| it.load(Ordering::Relaxed) as f64);
        (gets * 0.4 + (puts + lists) * 5.0) / 1e6
    }
}

impl Counted {
    async fn delayed(&self) -> &dyn Store {
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        &*self.store
    }
}

fn add(counter: &AtomicU64, count: usize) {
    counter.fetch_add(count as u64, Ordering::Relaxed);
}

#[async_trait]
impl Store for Counted {
    async fn get(&self, key: &Key, max_bytes: u64) -> Result<Option<Object>, StoreError> {
        add(&self.requests.gets, 1);
        self.delayed().await.get(key, max_bytes).await
    }

    async fn get_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        add(&self.requests.gets, 1);
        self.delayed().await.get_range(key, range).await
    }

    async fn put(&self, key: &Key, bytes: Bytes, when: When) -> Result<Version, StoreError> {
        add(&self.requests.puts, 1);
        add(&self.requests.bytes_put, bytes.len());
        self.delayed().await.put(key, bytes, when).await
    }

    async fn put_file(&self, key: &Key, file: &Path) -> Result<(), StoreError> {
        add(&self.requests.puts, 1);
        self.delayed().await.put_file(key, file).await
    }

    async fn list(&self, prefix: &Key) -> Result<Vec<Listed>, StoreError> {
        let listing = self.delayed().await.list(prefix).await;
        add(
            &self.requests.lists,
            listing.as_ref().map_or(1, |it| it.len().div_ceil(LIST_PAGE).max(1)),
        );
        listing
    }

    async fn delete(&self, key: &Key) -> Result<(), StoreError> {
        add(&self.requests.deletes, 1);
        self.delayed().await.delete(key).await
    }

    fn pace(&self) -> Pace {
        self.store.pace()
    }
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
