//! A worker finds its own part of a plan, or proof that it has none, by range.

use std::ops::Range;

use bytes::Bytes;
use holdfast_bucket_layout::head::{PlanId, PlanRef};
use holdfast_bucket_layout::job::Job;
use holdfast_bucket_layout::plan::{Plan, Slice, VerifiedSlice};
use holdfast_bucket_layout::plan_object::{self, Ledger, Place};
use holdfast_bucket_layout::task_list::Section;
use holdfast_bucket_layout::{Flaw, Record};
use proptest::prelude::*;

use crate::samples::{self, cell, fleet, id, plan_id};
use crate::{every_damage, seeded};

fn encode(plan: &Plan) -> (Bytes, PlanRef) {
    let (object, layout) = plan_object::encode(plan, plan_id(), (fleet(), &cell()), None);
    (object, layout.reference)
}

/// As a store answers: short, where the object ends sooner.
fn range(object: &[u8], range: Range<u64>) -> &[u8] {
    let clamp = |at: u64| object.len().min(at as usize);
    &object[clamp(range.start)..clamp(range.end)]
}

fn section(object: &[u8], at: Section) -> Result<&[u8], Flaw> {
    let bytes = range(object, at.offset..at.offset + at.bytes);
    at.check(bytes).map(|()| bytes)
}

fn read(object: &[u8], plan: &PlanRef, log: u64) -> Result<Option<Slice>, Flaw> {
    let window = range(object, plan_object::window(plan, id(log))?);
    let Some(at) = plan_object::find_slice(plan, id(log), window)? else { return Ok(None) };
    let slice = Slice::<Place>::decode(section(object, at.section)?)?;
    let jobs =
        slice.jobs.values().map(|it| Ok(Job::decode(section(object, it.job.section)?)?.into()));
    let jobs = jobs.collect::<Result<_, Flaw>>()?;
    let bytes = slice.with_jobs(jobs).encode();
    Ok(Some(Slice::clone(&*VerifiedSlice::new(bytes, fleet(), &cell(), id(log))?)))
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn every_log_finds_its_slice_and_no_other_finds_any(
        logs in prop::collection::btree_set(0..60u64, 0..40),
    ) {
        let plan = samples::plan(logs.clone());
        let (object, reference) = encode(&plan);
        for log in 0..60 {
            let expected = logs.contains(&log).then(|| samples::slice(log));
            prop_assert_eq!(read(&object, &reference, log), Ok(expected));
        }
        let ledger = section(&object, reference.ledger).and_then(Ledger::decode).unwrap();
        prop_assert_eq!(ledger.apply(Plan::default()), Ok(plan));
    }

    #[test]
    fn a_head_with_the_wrong_geometry_finds_nothing_to_believe(slots: u32, window in 0..9u32) {
        let (object, reference) = encode(&samples::plan([1]));
        let wrong = PlanRef { slots, window, ..reference };
        prop_assert!(read(&object, &wrong, 1).is_err());
    }
}

#[test]
fn an_index_of_impossible_shape_is_never_read() {
    let (_, reference) = encode(&samples::plan([1]));
    for (slots, window) in [(0, 1), (2, 0), (u32::MAX, u32::MAX)] {
        assert!(plan_object::window(&PlanRef { slots, window, ..reference }, id(1)).is_err());
    }
}

#[test]
fn a_worker_of_thousands_reads_a_few_kilobytes_of_the_index() {
    let mut plan = samples::plan(0..5_000);
    plan.logs.values_mut().for_each(|log| log.assignments.clear());
    let window = plan_object::window(&encode(&plan).1, id(0)).unwrap();
    assert!(window.end - window.start <= 4 << 10, "{window:?}");
}

#[test]
fn damage_never_passes_for_another_slice_or_for_absence() {
    let (object, reference) = encode(&samples::plan([1]));
    let slice = samples::slice(1);
    let mut refused = 0;
    for damaged in every_damage(&object[..reference.ledger.offset as usize]) {
        match read(&damaged, &reference, 1) {
            Ok(found) => assert_eq!(found.as_ref(), Some(&slice), "the damage was elsewhere"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 9 * slice.encode().len());
}

#[test]
fn neither_zeroes_nor_another_plans_index_prove_absence() {
    let (object, reference) = encode(&Plan::default());
    assert_eq!(read(&object, &reference, 1), Ok(None));
    assert_eq!(read(&vec![0; object.len()], &reference, 1), Err(Flaw::Checksum));
    let other = PlanRef { id: PlanId { write: id(99), ..reference.id }, ..reference };
    assert_eq!(read(&object, &other, 1), Err(Flaw::Checksum));
}

#[test]
fn a_slice_for_someone_else_or_of_tasks_that_do_not_exist_is_refused() {
    let flaw = |change: fn(&mut Slice)| {
        let mut slice = samples::slice(1);
        change(&mut slice);
        VerifiedSlice::new(slice.encode(), fleet(), &cell(), id(1)).unwrap_err()
    };
    assert_eq!(flaw(|it| it.fleet = id(99)), Flaw::Foreign("fleet"));
    assert_eq!(flaw(|it| it.cell = "other".parse().unwrap()), Flaw::Foreign("cell"));
    assert_eq!(flaw(|it| it.log = id(99)), Flaw::Foreign("worker"));
    assert!(matches!(flaw(|it| it.jobs.clear()), Flaw::Malformed(_)));
    let past_the_end = flaw(|it| it.assignments.values_mut().for_each(|it| it.open.insert(10)));
    assert!(matches!(past_the_end, Flaw::Malformed(_)));
}
