//! The body of the fuzz target `plan_reader`.
//!
//! An input's first byte says what the rest is. The rest is given correct checksums, which no fuzzer
//! would find, so that it reaches the code behind them.

use std::hint::black_box;

use holdfast_bucket_layout::head::{Head, PlanRef};
use holdfast_bucket_layout::plan::{Assignment, Plan, Slice, VerifiedSlice};
use holdfast_bucket_layout::plan_object::{self, Ledger, Place};
use holdfast_bucket_layout::{Digest, LogId, Record};

use crate::samples::{self, cell, fleet, id};

const HEAD: u8 = 0;
const WINDOW: u8 = 1;
const SLICE: u8 = 2;
const LEDGER: u8 = 3;
const STORED_SLICE: u8 = 4;
const UNCHECKSUMMED: u8 = 5;

/// The preamble and the checksum before a record's body.
const ENVELOPE_BYTES: usize = 34;

/// An index entry without its checksum, and with it.
const FIELD_BYTES: usize = 92;
const ENTRY_BYTES: usize = 108;

/// The reader's own log.
const LOG: u64 = 9;

/// A valid input of each kind.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let plan = samples::plan([LOG, LOG + 1]);
    let (object, reference) = encode(&plan);
    let window = plan_object::window(&reference, id(LOG)).unwrap();
    let entries = object[window.start as usize..window.end as usize].chunks(ENTRY_BYTES);
    let shape = [reference.slots, reference.window].map(u32::to_le_bytes).concat();
    let fields = entries.flat_map(|entry| &entry[..FIELD_BYTES]).copied();
    let stored = place(&object, &reference, id(LOG)).section;
    let stored = &object[stored.offset as usize..][..stored.bytes as usize];
    let seed = |kind, rest: &[u8]| [&[kind], rest].concat();
    vec![
        seed(HEAD, &samples::head().encode()[ENVELOPE_BYTES..]),
        seed(WINDOW, &shape.into_iter().chain(fields).collect::<Vec<_>>()),
        seed(SLICE, &samples::slice(LOG).encode()[ENVELOPE_BYTES..]),
        seed(LEDGER, &object[reference.ledger.offset as usize + ENVELOPE_BYTES..]),
        seed(STORED_SLICE, &stored[ENVELOPE_BYTES..]),
        seed(UNCHECKSUMMED, &samples::head().encode()),
    ]
}

/// Reads and uses an input as a worker or a planner would. `None` if it is rejected.
pub(crate) fn read(input: &[u8]) -> Option<()> {
    let (kind, rest) = input.split_first()?;
    match kind % (UNCHECKSUMMED + 1) {
        HEAD => read_head(&wrap::<Head>(rest)),
        WINDOW => read_window(rest),
        SLICE => read_slice(wrap::<Slice>(rest)),
        LEDGER => read_ledger(&wrap::<Ledger>(rest)),
        STORED_SLICE => Slice::<Place>::decode(&wrap::<Slice<Place>>(rest)).ok().map(drop),
        _ => read_head(rest),
    }
}

fn encode(plan: &Plan) -> (Vec<u8>, PlanRef) {
    let (object, layout) = plan_object::encode(plan, samples::plan_id(), (fleet(), &cell()), None);
    (object.into(), layout.reference)
}

fn place(object: &[u8], plan: &PlanRef, log: LogId) -> Place {
    let window = plan_object::window(plan, log).unwrap();
    let entries = &object[window.start as usize..window.end as usize];
    plan_object::find_slice(plan, log, entries).unwrap().unwrap()
}

fn wrap<T: Record>(body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u32).to_le_bytes();
    let preamble = [&b"HOLDFAST"[..], &T::KIND, &T::VERSION.to_le_bytes(), &length].concat();
    let checksum: [u8; 16] = Digest::of_parts([&preamble[..], body]).shorten();
    [&preamble[..], &checksum, body].concat()
}

fn read_head(bytes: &[u8]) -> Option<()> {
    let mut head = Head::decode(bytes).ok()?;
    assert_eq!(Head::decode(&head.encode()).as_ref(), Ok(&head));
    let seen = head.revision;
    head.begin_term(id(0));
    assert!(head.follows(&seen));
    plan_object::window(&head.plan?, id(LOG)).ok().map(drop)
}

/// The index's shape, then the fields of each entry.
fn read_window(input: &[u8]) -> Option<()> {
    let (slots, input) = input.split_first_chunk()?;
    let (window, input) = input.split_first_chunk()?;
    let [slots, window] = [*slots, *window].map(u32::from_le_bytes);
    let plan = PlanRef { slots, window, ..samples::head().plan? };
    let first = plan_object::window(&plan, id(LOG)).ok()?.start / ENTRY_BYTES as u64;
    let entries = input.chunks(FIELD_BYTES).zip(first..).flat_map(|(fields, number)| {
        let parts = [&plan.id.write.as_bytes()[..], &number.to_le_bytes(), fields];
        [fields, &Digest::of_parts(parts).shorten::<[u8; 16]>()].concat()
    });
    let place = plan_object::find_slice(&plan, id(LOG), &entries.collect::<Vec<_>>()).ok()??;
    assert!(place.section.bytes > 0);
    Some(())
}

fn read_slice(bytes: Vec<u8>) -> Option<()> {
    let slice = VerifiedSlice::new(bytes.into(), fleet(), &cell(), id(LOG)).ok()?;
    assert_eq!(<Slice>::decode(&slice.encode()).as_ref(), Ok(&*slice));
    for assignment in slice.assignments.values() {
        let tasks = slice.jobs[&assignment.job].job.tasks.positions();
        assert!((&assignment.open - &tasks).is_empty(), "it assigns a task that does not exist");
        split(assignment);
    }
    Some(())
}

fn read_ledger(bytes: &[u8]) -> Option<()> {
    let plan = Ledger::decode(bytes).ok()?.apply(samples::plan([LOG])).ok()?;
    for job in plan.jobs.values() {
        black_box((job.is_complete(), job.histories.lost_too_often(), job.job.tasks.positions()));
    }
    plan.logs.values().flat_map(|log| log.assignments.values()).for_each(split);

    // A planner publishes what it has read, and each worker must then find its part.
    let (object, reference) = encode(&plan);
    let ledger = Ledger::decode(&object[reference.ledger.offset as usize..]).unwrap();
    assert_eq!(ledger.apply(Plan::default()).as_ref(), Ok(&plan));
    for &log in plan.logs.keys() {
        let at = place(&object, &reference, log).section;
        assert_eq!(at.check(&object[at.offset as usize..][..at.bytes as usize]), Ok(()));
    }
    Some(())
}

/// As when half of a queue is recalled.
fn split(Assignment { open, histories, .. }: &Assignment) {
    let tail = open.highest(open.len() / 2);
    assert_eq!(&open.lowest(open.len() - tail.len()) | &tail, *open);
    black_box(histories.within(&tail));
}

#[test]
fn each_seed_is_read_and_no_changed_byte_panics() {
    for seed in seeds() {
        assert_eq!(read(&seed), Some(()), "seed of kind {}", seed[0]);
        for at in 0..seed.len() {
            let mut changed = seed.clone();
            changed[at] ^= 1 << (at % 8);
            read(&changed);
        }
    }
}
