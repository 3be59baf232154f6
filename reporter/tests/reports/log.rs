//! Each number of a result log is written once, by its worker or by a seal.

use bucket_layout::Flaw;
use bucket_layout::store::When;
use holdfast_reporter::Log;

use crate::samples::{bucket, cell, id, manifest, row};

#[tokio::test]
async fn whoever_comes_second_learns_what_came_first() {
    let ((_folder, bucket), cell) = (bucket(), cell());
    let log = Log { bucket: &bucket, cell: &cell, id: id(1) };
    assert_eq!(log.create(0, manifest(1), &[row()]).await, Ok(manifest(1)));
    assert_eq!(log.create(0, manifest(2), &[]).await, Ok(manifest(1)));
    assert_eq!(log.seal(0).await, Ok(manifest(1)));
    assert_eq!(log.read_known(0).await.unwrap().rows(), Ok(vec![row()]));

    assert!(log.seal(1).await.unwrap().seal);
    assert!(log.seal(1).await.unwrap().seal, "a seal counts whoever wrote it");
    assert!(log.create(1, manifest(2), &[row()]).await.unwrap().seal);
    assert_eq!(log.read_known(1).await.unwrap().rows(), Ok(vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_and_a_seal_that_race_agree_on_who_won() {
    let (_folder, bucket) = bucket();
    for number in 0..40 {
        let racer = |seals: bool| {
            let bucket = bucket.clone();
            tokio::spawn(async move {
                let log = Log { bucket: &bucket, cell: &cell(), id: id(1) };
                match seals {
                    true => log.seal(number).await,
                    false => log.create(number, manifest(1), &[row()]).await,
                }
            })
        };
        let (first, second) = tokio::join!(racer(number % 2 == 0), racer(number % 2 == 1));

        let log = Log { bucket: &bucket, cell: &cell(), id: id(1) };
        let stored = log.read_known(number).await.unwrap();
        assert_eq!(first.unwrap().as_ref(), Ok(&stored.manifest));
        assert_eq!(second.unwrap().as_ref(), Ok(&stored.manifest));
        assert_eq!(stored.rows().unwrap().is_empty(), stored.manifest.seal);
    }
}

#[tokio::test]
async fn a_missing_segment_is_a_flaw_only_if_it_is_known_to_exist() {
    let ((_folder, bucket), cell) = (bucket(), cell());
    let log = Log { bucket: &bucket, cell: &cell, id: id(1) };
    assert!(log.read(0).await.unwrap().is_none());
    assert_eq!(log.read_known(0).await.unwrap_err(), Flaw::Missing.at(&log.key(0)));
}

#[tokio::test]
async fn a_damaged_segment_is_neither_sealed_over_nor_taken_for_a_seal() {
    let ((_folder, bucket), cell) = (bucket(), cell());
    let log = Log { bucket: &bucket, cell: &cell, id: id(1) };
    bucket.put(&log.key(0), "PAR1 and no more".into(), When::Always).await.unwrap();
    assert_eq!(log.seal(0).await, Err(Flaw::Truncated.at(&log.key(0))));
    assert_eq!(log.read(0).await.unwrap_err(), Flaw::Truncated.at(&log.key(0)));
}
