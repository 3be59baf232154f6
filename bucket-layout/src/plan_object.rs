//! How a plan is stored, so that a worker reads its own part in two requests however large the cell.
//!
//! ```text
//! index: 80-byte entries | one Slice record a log | the Plan record
//! entry: log id: 16 | offset: u64 | length: u64 | slice's hash: 32 | checksum: 16
//! ```
//!
//! The index is a hash table with linear probing and no wrap-around; the head gives its geometry.
//! An empty entry has length 0. Every entry's checksum covers its number and the plan's id, so that
//! "this plan has nothing for you" is as well proven as any other answer.

use std::ops::Range;

use bytes::Bytes;

use crate::head::{PlanId, PlanRef};
use crate::plan::{Plan, Slice};
use crate::task_list::Section;
use crate::{CellName, Digest, Flaw, FleetId, LogId, Record};

const FIELD_BYTES: usize = 64;
const ENTRY_BYTES: usize = FIELD_BYTES + 16;

/// A half-empty table of random ids has probes of a few dozen at worst.
const MAX_WINDOW: u32 = 4096;

/// Lays a plan out as an object, and says how to read it.
pub fn encode(plan: &Plan, id: PlanId, fleet: FleetId, cell: &CellName) -> (Bytes, PlanRef) {
    let slots = (2 * plan.logs.len() as u32).max(1);
    let mut table: Vec<Option<LogId>> = vec![None; slots as usize];
    let mut window = 1;
    for &log in plan.logs.keys() {
        let home = home_slot(log, slots) as usize;
        let probe = table[home..].iter().take_while(|slot| slot.is_some()).count();
        window = window.max(probe + 1);
        table.resize(slots as usize + window - 1, None);
        table[home + probe] = Some(log);
    }

    let mut object = vec![0; table.len() * ENTRY_BYTES];
    for (number, log) in table.into_iter().enumerate() {
        let fields = log.map_or(vec![0; FIELD_BYTES], |log| {
            let Section { offset, bytes, digest } =
                append(&mut object, &plan.slice(fleet, cell, log).encode());
            [&log.as_bytes()[..], &offset.to_le_bytes(), &bytes.to_le_bytes(), digest.as_bytes()]
                .concat()
        });
        let entry = [&fields[..], &checksum(id, number as u64, &fields)].concat();
        object[number * ENTRY_BYTES..][..ENTRY_BYTES].copy_from_slice(&entry);
    }
    let ledger = append(&mut object, &plan.encode());
    (object.into(), PlanRef { id, slots, window: window as u32, ledger })
}

/// The bytes of the index that hold a log's entry, if it has one.
pub fn window(plan: &PlanRef, log: LogId) -> Result<Range<u64>, Flaw> {
    if plan.slots == 0 || !(1..=MAX_WINDOW).contains(&plan.window) {
        return Err(Flaw::Malformed("its index has an impossible shape".to_owned()));
    }
    let first = home_slot(log, plan.slots);
    Ok(first * ENTRY_BYTES as u64..(first + u64::from(plan.window)) * ENTRY_BYTES as u64)
}

/// Finds where a log's slice is, in the bytes that [`window`] named.
pub fn find_slice(plan: &PlanRef, log: LogId, bytes: &[u8]) -> Result<Option<Section>, Flaw> {
    let window = window(plan, log)?;
    if (bytes.len() as u64) < window.end - window.start {
        return Err(Flaw::Truncated);
    }
    for (entry, number) in bytes.chunks_exact(ENTRY_BYTES).zip(home_slot(log, plan.slots)..) {
        let (fields, sum) = entry.split_at(FIELD_BYTES);
        if sum != checksum(plan.id, number, fields) {
            return Err(Flaw::Checksum);
        }
        let section = Section {
            offset: u64::from_le_bytes(field(fields, 16)),
            bytes: u64::from_le_bytes(field(fields, 24)),
            digest: field(fields, 32).into(),
        };
        if section.bytes > 0 && LogId::from(field(fields, 0)) == log {
            return Ok(Some(section));
        }
    }
    Ok(None)
}

/// A slice that has passed every check, with the bytes that it was read from.
#[derive(Debug, Clone)]
pub struct VerifiedSlice {
    slice: Slice,
    bytes: Bytes,
}

impl VerifiedSlice {
    /// Checks magic, size, checksum, version, addressee and sense.
    pub fn new(bytes: Bytes, fleet: FleetId, cell: &CellName, log: LogId) -> Result<Self, Flaw> {
        let slice = Slice::decode(&bytes)?;
        if slice.fleet != fleet {
            return Err(Flaw::Foreign("fleet"));
        } else if slice.cell != *cell {
            return Err(Flaw::Foreign("cell"));
        } else if slice.log != log {
            return Err(Flaw::Foreign("worker"));
        }
        for assignment in slice.assignments.values() {
            let job = slice.jobs.get(&assignment.job).filter(|it| it.job.id == assignment.job);
            if job.is_none_or(|it| assignment.open.last() >= Some(it.job.tasks.count())) {
                return Err(Flaw::Malformed("it assigns tasks that do not exist".to_owned()));
            }
        }
        Ok(Self { slice, bytes })
    }

    /// The slice as it is stored.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl std::ops::Deref for VerifiedSlice {
    type Target = Slice;

    fn deref(&self) -> &Slice {
        &self.slice
    }
}

fn home_slot(log: LogId, slots: u32) -> u64 {
    u64::from_le_bytes(field(Digest::of(log.as_bytes()).as_bytes(), 0)) % u64::from(slots)
}

fn checksum(plan: PlanId, number: u64, fields: &[u8]) -> [u8; 16] {
    Digest::of_parts([&plan.write.as_bytes()[..], &number.to_le_bytes(), fields]).shorten()
}

fn field<const BYTES: usize>(bytes: &[u8], offset: usize) -> [u8; BYTES] {
    std::array::from_fn(|at| bytes[offset + at])
}

fn append(object: &mut Vec<u8>, record: &[u8]) -> Section {
    let section = Section::of(record, object.len() as u64);
    object.extend_from_slice(record);
    section
}
