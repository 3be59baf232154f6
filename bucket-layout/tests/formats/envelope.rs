//! What holds for every record.

use std::fmt::Debug;

use holdfast_bucket_layout::head::Head;
use holdfast_bucket_layout::job::{FinishedJob, JobRecord, Outcome, Stage};
use holdfast_bucket_layout::live::{LiveOutput, LiveTask, Tail};
use holdfast_bucket_layout::part::PartRecord;
use holdfast_bucket_layout::plan::Plan;
use holdfast_bucket_layout::plan_object::{self, Ledger};
use holdfast_bucket_layout::report::{Manifest, NameClaim, Status};
use holdfast_bucket_layout::request::Request;
use holdfast_bucket_layout::template::{Build, Catalogue, TemplateRecord};
use holdfast_bucket_layout::tenant::TenantsRecord;
use holdfast_bucket_layout::{Digest, Flaw, FleetId, Ranges, Record};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use crate::samples::{self, id};
use crate::{every_damage, seeded};

const HEADER_BYTES: usize = 34;

/// An envelope around any body, as docs/bucket-layout.md describes it.
pub(crate) fn wrap(kind: [u8; 4], version: u16, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(body.len()).unwrap().to_le_bytes();
    let preamble = [&b"HOLDFAST"[..], &kind, &version.to_le_bytes(), &length].concat();
    let checksum: [u8; 16] = Digest::of_parts([&preamble[..], body]).shorten();
    [&preamble[..], &checksum, body].concat()
}

pub(crate) fn behaves_as_a_record<T: Record + PartialEq + Debug>(kind: &[u8; 4], record: T) {
    let stored = record.encode();
    let body = &stored[HEADER_BYTES..];
    assert_eq!(stored, wrap(*kind, 1, body));
    assert_eq!(T::decode(&stored), Ok(record));

    for damaged in every_damage(&stored) {
        assert!(T::decode(&damaged).is_err(), "{damaged:?}");
    }
    assert_eq!(T::decode(&[&stored[..], b"\n"].concat()), Err(Flaw::Checksum));
    assert_eq!(T::decode(&wrap(*b"else", 1, body)), Err(Flaw::WrongKind));
    assert_eq!(T::decode(&wrap(*kind, 2, b"?")), Err(Flaw::NewerFormat { found: 2, known: 1 }));

    // A few wrong bytes under a right checksum get further into the parser than noise does.
    let edits = prop::collection::vec(any::<(Index, u8)>(), 1..4);
    let survives = |edits: Vec<(Index, u8)>| {
        let mut body = body.to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut body) = byte);
        match T::decode(&wrap(*kind, 1, &body)) {
            Ok(other) => prop_assert_eq!(T::decode(&other.encode()), Ok(other)),
            Err(flaw) => prop_assert!(matches!(flaw, Flaw::Malformed(_)), "{flaw}"),
        }
        Ok(())
    };
    TestRunner::new(seeded(1_000)).run(&edits, survives).unwrap();
}

fn finished_job() -> FinishedJob {
    FinishedJob {
        id: id(2),
        era: 1,
        moved: (3..9).into(),
        finished_at: samples::time(),
        results: samples::results(),
        removed: false,
    }
}

fn is_malformed<T: Record>(stored: &[u8]) -> bool {
    matches!(T::decode(stored), Err(Flaw::Malformed(_)))
}

#[test]
fn what_planners_write_behaves_as_records() {
    behaves_as_a_record(b"head", samples::head());
    behaves_as_a_record(b"plan", ledger(&samples::plan([9])));
    behaves_as_a_record(b"slce", samples::slice(9));
    behaves_as_a_record(b"done", finished_job());
}

#[test]
fn what_clients_write_behaves_as_records() {
    let (job, write) = (samples::job(), id(1));
    behaves_as_a_record(
        b"job ",
        JobRecord::new((*job).clone(), id::<FleetId>(3).into(), Stage::Submitted, write),
    );
    behaves_as_a_record(b"rqst", Request::Submit(job.clone()));
    behaves_as_a_record(b"rqst", Request::Cancel(job));
    behaves_as_a_record(b"rqst", Request::ReleaseBrake([id(1), id(2)].into()));
    let (template, part) = (samples::template(), samples::part("layer"));
    let current = Some(Build { template: template.clone(), built_at: samples::time() });
    behaves_as_a_record(b"tmpl", TemplateRecord { current, staging: None, write });
    let images = [("python:3".to_owned(), template)].into();
    behaves_as_a_record(b"ctlg", Catalogue { common: None, images });
    behaves_as_a_record(b"part", PartRecord { current: Some(part), loose_since: None, write });
    behaves_as_a_record(b"tnts", TenantsRecord { tenants: samples::tenants(), write });
}

#[test]
fn what_workers_write_behaves_as_records() {
    behaves_as_a_record(b"mnfs", samples::manifest());
    behaves_as_a_record(b"stat", samples::status());
    behaves_as_a_record(b"name", NameClaim { owner: id(1), log: id(2) });
    let streams = [Tail { offset: 7, bytes: "out".into() }, Tail::default()];
    let tasks = vec![LiveTask { job: id(2), position: 3, sandbox: id(4), streams }];
    behaves_as_a_record(b"live", LiveOutput { tasks });
}

#[test]
fn each_flaw_is_called_by_its_name() {
    let stored = samples::head().encode();
    assert_eq!(Head::decode(b""), Err(Flaw::Empty));
    assert_eq!(Head::decode(b"HOLD"), Err(Flaw::Truncated));
    assert_eq!(Head::decode(&stored[..stored.len() - 1]), Err(Flaw::Truncated));
    assert_eq!(Head::decode(b"<html>"), Err(Flaw::WrongKind));
    assert_eq!(Head::decode(&wrap(Head::KIND, 1, &[0; 16 << 10])), Err(Flaw::Oversized));
    assert_eq!(
        Head::decode(&wrap(Head::KIND, 3, b"")).unwrap_err().to_string(),
        "has format version 3, and this Holdfast reads up to 1: upgrade it"
    );
}

/// An empty manifest with one more field, which has this MessagePack value.
fn manifest_with_a_new_field(value: &[u8]) -> Vec<u8> {
    let mut body = [&Manifest::default().encode()[HEADER_BYTES..], b"\xa3new", value].concat();
    body[0] += 1;
    wrap(Manifest::KIND, 1, &body)
}

#[test]
fn a_field_that_a_later_release_added_is_skipped() {
    assert_eq!(Manifest::decode(&manifest_with_a_new_field(b"\x91\x07")), Ok(Manifest::default()));
}

#[test]
fn endless_nesting_and_false_lengths_are_refused() {
    assert!(is_malformed::<Manifest>(&manifest_with_a_new_field(&[0x91; 100_000])));
    let four_billion_settlements = b"\x81\xa7settled\xdd\xff\xff\xff\xff";
    assert!(is_malformed::<Manifest>(&wrap(Manifest::KIND, 1, four_billion_settlements)));
}

#[test]
fn a_flaw_is_short_enough_to_log_whatever_it_quotes() {
    let unknown_variant = rmp_serde::to_vec(&"é".repeat(100_000)).unwrap();
    let flaw = Request::decode(&wrap(Request::KIND, 1, &unknown_variant)).unwrap_err();
    assert!(flaw.to_string().len() < 1_000);
}

/// Readers fetch every segment that these name, and ten bytes can name four billion.
#[test]
fn more_segments_than_there_can_be_results_are_refused() {
    let every_segment = || Ranges::from(0..u32::MAX);

    let mut finished = finished_job();
    finished.results.segments.insert(id(7), every_segment());
    assert!(is_malformed::<FinishedJob>(&finished.encode()));
    finished.results.tally.add(Outcome::Failed, u32::MAX);
    assert!(is_malformed::<FinishedJob>(&finished.encode()));

    let mut plan = samples::plan([]);
    plan.jobs.values_mut().for_each(|job| job.results = finished.results.clone());
    assert!(matches!(ledger(&plan).apply(Plan::default()), Err(Flaw::Malformed(_))));

    let mut status = samples::status();
    status.jobs.values_mut().for_each(|job| job.segments = every_segment());
    assert!(is_malformed::<Status>(&status.encode()));
    status.next_segment = u32::MAX;
    assert!(is_malformed::<Status>(&status.encode()));
}

fn ledger(plan: &Plan) -> Ledger {
    let to = (samples::fleet(), &samples::cell());
    let (object, layout) = plan_object::encode(plan, samples::plan_id(), to, None);
    Ledger::decode(&object[layout.reference.ledger.offset as usize..]).unwrap()
}
