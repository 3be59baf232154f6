//! Keys are spelt as documented, and a listed key leads back to what it names.

use holdfast_bucket_layout::head::PlanId;
use holdfast_bucket_layout::keys::{self, Key};
use holdfast_bucket_layout::{Digest, LogId};
use proptest::prelude::*;

use crate::samples::{self, cell, id};
use crate::seeded;

fn plan_id() -> impl Strategy<Value = PlanId> {
    (0..10_000u32, 0..1_000_000_000_000u64, any::<u64>())
        .prop_map(|(era, generation, write)| PlanId { era, generation, write: id(write) })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn plans_parse_back_and_list_in_order(one in plan_id(), other in plan_id()) {
        let key = keys::plan(&cell(), one);
        prop_assert_eq!(keys::plan_id(&cell(), &key), Some(one));
        prop_assert_eq!(key.cmp(&keys::plan(&cell(), other)), one.cmp(&other));
    }

    #[test]
    fn reports_parse_back_and_list_in_order(log: u64, number: u32, other in 0..100_000u32) {
        let (cell, log) = (cell(), id(log));
        let key = keys::segment(&cell, log, number);
        prop_assert_eq!(keys::segment_id(&cell, &key), Some((log, number)));
        prop_assert_eq!(key.cmp(&keys::segment(&cell, log, other)), number.cmp(&other));
        prop_assert_eq!(keys::status_log(&cell, &keys::status(&cell, log)), Some(log));
    }
}

#[test]
fn a_blob_leads_back_to_its_owner() {
    let (job, part) = (samples::job(), samples::part("layer"));
    let (list, layer) = (keys::task_list(&job), keys::part_blob(part.id, part.copy));
    assert_eq!(keys::job_blob_owner(&list), Some((job.name.clone(), job.id)));
    assert_eq!(keys::part_copy(&layer), Some((part.id, part.copy)));
    assert_eq!((keys::job_blob_owner(&layer), keys::part_copy(&list)), (None, None));
}

#[test]
fn a_key_that_holdfast_would_spell_otherwise_names_nothing() {
    let (log, upper) = ("ab".repeat(16), "AB".repeat(16));
    for stray in [
        format!("cells/default/plans/1-7-{log}"),
        format!("cells/default/plans/0001-000000000007-{log}-copy"),
        format!("cells/default-2/plans/0001-000000000007-{log}"),
        format!("reports/status/default/{upper}.parquet"),
        format!("reports/status/default/old/{log}.parquet"),
        format!("reports/results/default/{log}/20250304.parquet"),
        format!("reports/results/default/{log}/9999999999.parquet"),
        format!("reports/results/default/{log}/0000000001.parquet.bak"),
        "reports/results/default".to_owned(),
    ] {
        let (cell, key) = (cell(), Key::new(stray));
        assert_eq!(keys::plan_id(&cell, &key), None);
        assert_eq!(keys::status_log(&cell, &key), None);
        assert_eq!(keys::segment_id(&cell, &key), None);
    }
}

/// Buckets outlive releases, and users' queries and access policies spell these too.
#[test]
fn keys_keep_their_spelling() {
    let (cell, job) = (cell(), samples::job());
    let (bytes, digest) = ([0xab; 16], Digest::from([0xcd; 32]));
    let (log, id) = (LogId::from(bytes), "ab".repeat(16));
    let plan = PlanId { era: 1, generation: 7, write: bytes.into() };
    for (key, text) in [
        (keys::marker(), "holdfast.json".to_owned()),
        (keys::probe(bytes.into()), format!("probes/{id}")),
        (keys::template(&"python".parse().unwrap()), "templates/python".to_owned()),
        (keys::job(&job.name), "jobs/eval".to_owned()),
        (keys::tenants(), "tenants".to_owned()),
        (keys::part(digest), format!("parts/{digest}")),
        (keys::part_blob(digest, bytes.into()), format!("blobs/parts/{digest}/{id}")),
        (keys::live_output(&cell, log), format!("outputs/running/default/{id}")),
        (keys::task_list(&job), format!("blobs/jobs/eval/{}/{}", job.id, job.tasks.blob.digest)),
        (keys::output(bytes.into(), digest), format!("outputs/{id}/{digest}")),
        (keys::head(&cell), "cells/default/head".to_owned()),
        (keys::capacity(&cell), "cells/default/capacity.json".to_owned()),
        (keys::plan(&cell, plan), format!("cells/default/plans/0001-000000000007-{id}")),
        (keys::request(&cell, bytes.into()), format!("cells/default/inbox/{id}")),
        (keys::finished_job(&cell, bytes.into()), format!("cells/default/finished/{id}")),
        (keys::name_claim(&cell, &"w1".parse().unwrap()), "cells/default/names/w1".to_owned()),
        (keys::status(&cell, log), format!("reports/status/default/{id}.parquet")),
        (keys::segment(&cell, log, 5), format!("reports/results/default/{id}/0000000005.parquet")),
        (
            keys::attempts(&cell, bytes.into(), digest),
            format!("reports/attempts/default/{id}/{}.parquet", "cd".repeat(16)),
        ),
        (keys::damaged_segment(&cell, log, 5), format!("damaged/default/{id}/5")),
    ] {
        assert_eq!(key.as_str(), text);
    }
}
