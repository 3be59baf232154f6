//! The two JSON documents, and the checks that a bucket makes as it reads.

use std::time::Duration;

use holdfast_bucket_layout::capacity::Capacity;
use holdfast_bucket_layout::head::Head;
use holdfast_bucket_layout::keys::{self, Key};
use holdfast_bucket_layout::store::{Location, When};
use holdfast_bucket_layout::task_list::Section;
use holdfast_bucket_layout::{Bucket, BucketError, Digest, Flaw, Surroundings};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::samples::{self, cell, fleet, id};

fn bucket() -> (TempDir, Bucket) {
    let folder = TempDir::new().unwrap();
    let store = Location::folder(folder.path()).open(&[].into()).unwrap();
    (folder, Bucket::new(store))
}

async fn put(bucket: &Bucket, key: &Key, text: impl ToString) {
    bucket.put(key, text.to_string().into(), When::Always).await.unwrap();
}

async fn get(bucket: &Bucket, key: &Key) -> Value {
    serde_json::from_slice(&bucket.get(key, 1 << 20).await.unwrap().unwrap().bytes).unwrap()
}

#[tokio::test]
async fn the_marker_is_written_once() {
    let (_folder, bucket) = bucket();
    let surroundings = Surroundings::seeded(1, samples::time);
    assert!(matches!(bucket.fleet().await, Err(BucketError::NoMarker(_))));
    let fleet = bucket.found_fleet(&surroundings).await.unwrap();
    assert_eq!(bucket.found_fleet(&surroundings).await, Ok(fleet));
    assert_eq!(get(&bucket, &keys::marker()).await, json!({ "format": 1, "fleet": fleet }));
}

#[tokio::test]
async fn capacity_has_its_documented_fields_and_may_gain_more() {
    let (_folder, bucket) = bucket();
    let (key, total) = (keys::capacity(&cell()), samples::size(512).into());
    let capacity = Capacity { written_at: samples::time(), total, ..Capacity::empty(cell()) };
    bucket.write_capacity(&capacity).await.unwrap();
    let nothing = json!({ "cpus": 0, "memory_mib": 0, "disk_mib": 0 });
    let mut document = json!({
        "format": 1,
        "cell": "default",
        "written_at": "2025-03-04T05:06:07.123456789Z",
        "generation": 0,
        "healthy": false,
        "trouble": null,
        "workers": 0,
        "idle_workers": 0,
        "unavailable_workers": 0,
        "wanted_workers": 0,
        "total": { "cpus": 1, "memory_mib": 512, "disk_mib": 0 },
        "used": nothing,
        "free": nothing,
        "largest_fit": nothing,
        "running_tasks": 0,
        "backlog_tasks": 0,
        "backlog": nothing,
        "offers": [],
        "offers_complete": true,
        "warm_templates": [],
    });
    assert_eq!(get(&bucket, &key).await, document);

    document["gpus"] = json!(8);
    put(&bucket, &key, document).await;
    assert_eq!(bucket.capacity(&cell()).await, Ok(Some(capacity)));
}

#[tokio::test]
async fn a_newer_document_is_refused_as_newer_whatever_its_shape() {
    let (_folder, bucket) = bucket();
    let (marker, capacity) = (keys::marker(), keys::capacity(&cell()));
    put(&bucket, &marker, json!({ "format": 2 })).await;
    put(&bucket, &capacity, json!({ "format": 2 })).await;
    let newer = || Flaw::NewerFormat { found: 2, known: 1 };
    assert_eq!(bucket.fleet().await, Err(newer().at(&marker)));
    assert_eq!(bucket.capacity(&cell()).await, Err(newer().at(&capacity)));
}

#[tokio::test]
async fn a_damaged_marker_is_refused_and_never_replaced() {
    let (_folder, bucket) = bucket();
    for text in ["", r#"{"format": 1, "fle"#, r#"{"format": 1}"#, &"[".repeat(100_000)] {
        put(&bucket, &keys::marker(), text).await;
        let founded = bucket.found_fleet(&Surroundings::seeded(1, samples::time)).await;
        assert!(founded.unwrap_err().is_flaw());
    }
}

#[tokio::test]
async fn a_head_from_elsewhere_or_with_absurd_periods_is_refused() {
    let (_folder, bucket) = bucket();
    let key = keys::head(&cell());
    let read = async |change: fn(&mut Head)| {
        let mut head = samples::head();
        change(&mut head);
        bucket.write(&key, &head, When::Always).await.unwrap();
        bucket.head(fleet(), &cell()).await.map(|found| found.unwrap().record)
    };
    assert_eq!(read(|_| ()).await, Ok(samples::head()));
    assert_eq!(read(|it| it.fleet = id(99)).await, Err(Flaw::Foreign("fleet").at(&key)));
    let moved = read(|it| it.cell = "other".parse().unwrap()).await;
    assert_eq!(moved, Err(Flaw::Foreign("cell").at(&key)));
    assert!(read(|it| it.timing.poll = Duration::ZERO).await.unwrap_err().is_flaw());
    assert!(read(|it| it.timing.lost_after = Duration::MAX).await.unwrap_err().is_flaw());
}

#[tokio::test]
async fn a_section_that_points_outside_its_object_is_refused() {
    let (_folder, bucket) = bucket();
    let key = keys::plan(&cell(), samples::plan_id());
    put(&bucket, &key, "abcdef").await;
    let read = async |offset, bytes| {
        bucket.section(&key, Section { offset, bytes, digest: Digest::of(b"cd") }, 100).await
    };
    assert_eq!(read(2, 2).await, Ok("cd".into()));
    assert_eq!(read(3, 2).await, Err(Flaw::Checksum.at(&key)));
    assert_eq!(read(5, 2).await, Err(Flaw::Truncated.at(&key)));
    assert_eq!(read(u64::MAX - 2, 2).await, Err(Flaw::Truncated.at(&key)));
    assert_eq!(read(u64::MAX, 2).await, Err(Flaw::Oversized.at(&key)));
    assert_eq!(read(0, 101).await, Err(Flaw::Oversized.at(&key)));
}
