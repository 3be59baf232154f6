//! The probe refuses stores that ignore conditions, and accuses no other.
#![allow(clippy::unwrap_used)]

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use holdfast_bucket_layout::keys::Key;
use holdfast_bucket_layout::store::{
    Condition, Listed, Location, Object, Pace, ProbeError, Store, StoreError, Version, When, probe,
};
use tokio::time::Instant;

#[derive(Clone, Copy)]
enum Flaw {
    IgnoresAbsent,
    IgnoresUnchanged,
    /// Every first reply is lost, and the client retries.
    RepeatsWrites,
    /// Every reply is lost.
    NeverAnswersWrites,
}

/// A folder store with one flaw, that also insists on its pace.
struct Flawed {
    folder: Arc<dyn Store>,
    flaw: Flaw,
    last_write: Mutex<Option<Instant>>,
}

#[async_trait]
impl Store for Flawed {
    async fn put(&self, key: &Key, bytes: Bytes, when: When) -> Result<Version, StoreError> {
        let last_write = self.last_write.lock().unwrap().replace(Instant::now());
        assert!(last_write.is_none_or(|last| last.elapsed() >= self.pace().rewrite));
        match (self.flaw, &when) {
            (Flaw::IgnoresAbsent, When::Absent) | (Flaw::IgnoresUnchanged, When::Unchanged(_)) => {
                self.folder.put(key, bytes, When::Always).await
            }
            (Flaw::RepeatsWrites, _) => {
                self.folder.put(key, bytes.clone(), when.clone()).await.ok();
                self.folder.put(key, bytes, when).await
            }
            (Flaw::NeverAnswersWrites, _) => {
                self.folder.put(key, bytes, when).await.ok();
                let [bucket, cause, help] = ["flawed", "timed out", "wait"].map(String::from);
                Err(StoreError::Unavailable { bucket, cause, help })
            }
            _ => self.folder.put(key, bytes, when).await,
        }
    }

    async fn get(&self, key: &Key, max_bytes: u64) -> Result<Option<Object>, StoreError> {
        self.folder.get(key, max_bytes).await
    }

    async fn get_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        self.folder.get_range(key, range).await
    }

    async fn put_file(&self, key: &Key, file: &Path) -> Result<(), StoreError> {
        self.folder.put_file(key, file).await
    }

    async fn list(&self, prefix: &Key) -> Result<Vec<Listed>, StoreError> {
        self.folder.list(prefix).await
    }

    async fn delete(&self, key: &Key) -> Result<(), StoreError> {
        self.folder.delete(key).await
    }

    fn pace(&self) -> Pace {
        self.folder.pace()
    }
}

impl fmt::Display for Flawed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("flawed")
    }
}

async fn verdict(store: &dyn Store) -> Result<(), ProbeError> {
    let verdict = probe(store, &Key::new("probes/1")).await;
    assert_eq!(store.list(&Key::new("")).await, Ok(Vec::new()), "the probe cleans up");
    verdict
}

async fn verdict_on(flaw: Flaw) -> Result<(), ProbeError> {
    let root = tempfile::tempdir().unwrap();
    let folder = Location::folder(root.path()).open(&[].into()).unwrap();
    verdict(&Flawed { folder, flaw, last_write: Mutex::default() }).await
}

#[tokio::test(start_paused = true)]
async fn either_ignored_condition_is_found() {
    for (flaw, condition) in [
        (Flaw::IgnoresAbsent, Condition::CreateIfAbsent),
        (Flaw::IgnoresUnchanged, Condition::CompareAndSwap),
    ] {
        let expected = ProbeError::IgnoresConditions { bucket: "flawed".into(), condition };
        assert_eq!(verdict_on(flaw).await, Err(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn lost_replies_are_no_evidence() {
    assert_eq!(verdict_on(Flaw::RepeatsWrites).await, Ok(()));
    assert!(matches!(verdict_on(Flaw::NeverAnswersWrites).await, Err(ProbeError::Store(_))));
}

#[tokio::test]
async fn garage_is_refused_with_the_reason() {
    let Some(garage) = rig::Garage::start() else { return };
    let env = garage.env().into_iter().collect();
    let store = garage.url().parse::<Location>().unwrap().open(&env).unwrap();

    let error = verdict(&*store).await.unwrap_err().to_string();

    assert!(error.contains("ignores conditional writes: a create-if-absent replaced"), "{error}");
}
