//! What is particular to a bucket in a folder.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use holdfast_bucket_layout::keys::Key;
use holdfast_bucket_layout::store::{Location, Store, StoreError, When};
use tokio::sync::Notify;

fn open(root: &Path) -> Arc<dyn Store> {
    Location::folder(root).open(&[].into()).unwrap()
}

async fn put(store: &dyn Store, key: &str) {
    store.put(&Key::new(key), "x".into(), When::Always).await.unwrap();
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Starts copies of itself, which find the bucket in a variable and add to one counter.
#[tokio::test]
async fn racing_processes_lose_no_update() {
    const BUCKET: &str = "RACING_PROCESSES_BUCKET";
    let key = Key::new("cell/counter");
    if let Some(root) = std::env::var_os(BUCKET) {
        let (store, mut added) = (open(root.as_ref()), 0);
        while added < 50 {
            let (length, when) = match store.get(&key, 1000).await.unwrap() {
                Some(old) => (old.bytes.len(), When::Unchanged(old.version)),
                None => (0, When::Absent),
            };
            match store.put(&key, vec![0; length + 1].into(), when).await {
                Ok(_) => added += 1,
                Err(error) => assert_eq!(error, StoreError::Conflict { key: key.clone() }),
            }
        }
        return;
    }

    let root = tempfile::tempdir().unwrap();
    let mut racer = Command::new(std::env::current_exe().unwrap());
    racer.args(["--exact", "racing_processes_lose_no_update", "--nocapture"]);
    racer.env(BUCKET, root.path()).stdout(Stdio::null());
    let racers = [(); 6].map(|()| racer.spawn());
    assert_eq!(racers.map(|racer| racer.unwrap().wait().unwrap().success()), [true; 6]);

    assert_eq!(open(root.path()).get(&key, 1000).await.unwrap().unwrap().bytes.len(), 300);
    assert_eq!(names(&root.path().join(".staging")), [""; 0]);
}

#[tokio::test]
async fn a_missing_root_is_an_outage_and_is_never_made_again() {
    let parent = tempfile::tempdir().unwrap();
    let root = parent.path().join("deep/bucket");
    let (location, key) = (Location::folder(&root), Key::new("a/b"));
    let store = open(&root);
    location.make_folder().unwrap();
    put(&*store, "a/b").await;
    fs::remove_dir_all(&root).unwrap();

    for error in [
        store.get(&key, 1).await.unwrap_err(),
        store.get_range(&key, 0..1).await.unwrap_err(),
        store.put(&key, "x".into(), When::Absent).await.unwrap_err(),
        store.put_file(&key, Path::new("/dev/null")).await.unwrap_err(),
        store.list(&key).await.unwrap_err(),
        store.delete(&key).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("the folder does not exist\nhelp: "), "{error}");
    }
    assert!(!root.exists());

    fs::write(&root, "").unwrap();
    assert!(store.get(&key, 1).await.unwrap_err().to_string().contains("not a folder"));
    assert!(location.make_folder().is_err());
}

#[tokio::test]
async fn deletes_leave_no_empty_folder_and_break_no_write_beside_them() {
    let root = tempfile::tempdir().unwrap();
    let store = &*open(root.path());
    join_all(["a/b/c/1", "a/b/c/2", "a/b/3", "a/4"].map(async |key| {
        for _ in 0..50 {
            put(store, key).await;
            store.list(&Key::new("a")).await.unwrap();
            store.delete(&Key::new(key)).await.unwrap();
        }
    }))
    .await;
    assert_eq!(names(root.path()), [".staging"]);
}

#[tokio::test]
async fn rapid_writes_of_one_size_all_have_their_own_change_tag() {
    let root = tempfile::tempdir().unwrap();
    let (store, mut tags) = (open(root.path()), BTreeSet::new());
    for byte in 0..100 {
        store.put(&Key::new("status/w"), vec![byte].into(), When::Always).await.unwrap();
        tags.insert(store.list(&Key::new("status")).await.unwrap().remove(0).change_tag);
    }
    assert_eq!(tags.len(), 100);
}

#[tokio::test]
async fn drafts_and_strange_files_are_not_objects() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path());
    put(&*store, "a/real").await;
    fs::write(root.path().join(".staging/draft"), "").unwrap();
    fs::write(root.path().join("a/line\nbreak"), "").unwrap();
    std::os::unix::fs::symlink(root.path(), root.path().join("a/loop")).unwrap();
    assert!(Command::new("mkfifo").arg(root.path().join("a/pipe")).status().unwrap().success());

    let listing = store.list(&Key::new("")).await.unwrap();
    assert_eq!(listing.iter().map(|each| each.key.as_str()).collect::<Vec<_>>(), ["a/real"]);
    assert!(store.get(&Key::new("a/pipe"), 1).await.unwrap().is_none());
}

#[tokio::test]
async fn a_watch_outlives_its_folder_and_may_precede_it() {
    let root = tempfile::tempdir().unwrap();
    let (store, inbox) = (open(root.path()), Key::new("cells/a/inbox"));
    let hint = Arc::new(Notify::new());
    store.watch(&inbox, &hint);

    for round in 0..20 {
        let requests = [format!("{inbox}/{round}-first"), format!("{inbox}/{round}-second")];
        for (count, request) in (1..).zip(&requests) {
            let reader = async {
                hint.notified().await;
                while store.list(&inbox).await.unwrap().len() < count {
                    hint.notified().await;
                }
            };
            let reader = tokio::time::timeout(Duration::from_secs(30), reader);
            tokio::join!(reader, put(&*store, request)).0.expect("a hint after the write");
        }
        for request in requests {
            store.delete(&Key::new(request)).await.unwrap();
        }
    }
}
