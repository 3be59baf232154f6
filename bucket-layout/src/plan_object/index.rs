//! The start of every plan object: where each log's slice is.
//!
//! ```text
//! entry: log id: 16 | its slice's place: 76 | checksum: 16
//! ```
//!
//! It is a hash table with linear probing and no wrap-around; the head gives its geometry. An empty
//! entry has length 0. Every entry's checksum covers its number and the plan's id, so that "this
//! plan has nothing for you" is as well proven as any other answer.

use std::collections::BTreeMap;
use std::ops::Range;

use super::place::{PLACE_BYTES, Packed, Place, field};
use crate::head::{PlanId, PlanRef};
use crate::{Digest, Flaw, LogId};

const FIELD_BYTES: usize = 16 + PLACE_BYTES;
const ENTRY_BYTES: usize = FIELD_BYTES + 16;

/// A table of random ids that is a fifth empty, filled in order, has probes of a few dozen at worst.
const MAX_WINDOW: u32 = 4096;

pub(super) struct Table {
    pub(super) slots: u32,
    pub(super) window: u32,
    entries: Vec<Option<LogId>>,
}

impl Table {
    pub(super) fn new(logs: impl ExactSizeIterator<Item = LogId>) -> Self {
        let slots = (logs.len() + logs.len() / 4 + 1) as u32;
        let mut homes: Vec<_> = logs.map(|log| (home_slot(log, slots) as usize, log)).collect();
        homes.sort_unstable();
        let (mut entries, mut window) = (Vec::new(), 1);
        for (home, log) in homes {
            entries.resize(entries.len().max(home), None);
            entries.push(Some(log));
            window = window.max(entries.len() - home);
        }
        entries.resize(slots as usize + window - 1, None);
        Self { slots, window: window as u32, entries }
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.len() * ENTRY_BYTES
    }

    /// Fills the zeroes that an object starts with.
    pub(super) fn write(&self, object: &mut [u8], id: PlanId, slices: &BTreeMap<LogId, Place>) {
        let entries = object.chunks_exact_mut(ENTRY_BYTES).zip(&self.entries);
        for ((entry, log), number) in entries.zip(0..) {
            let (fields, sum) = entry.split_at_mut(FIELD_BYTES);
            if let Some((log, &place)) = log.and_then(|it| slices.get_key_value(&it)) {
                fields.copy_from_slice(&[&log.as_bytes()[..], &Packed::from(place)[..]].concat());
            }
            sum.copy_from_slice(&checksum(id, number, fields));
        }
    }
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
pub fn find_slice(plan: &PlanRef, log: LogId, bytes: &[u8]) -> Result<Option<Place>, Flaw> {
    let window = window(plan, log)?;
    if (bytes.len() as u64) < window.end - window.start {
        return Err(Flaw::Truncated);
    }
    for (entry, number) in bytes.chunks_exact(ENTRY_BYTES).zip(home_slot(log, plan.slots)..) {
        let (fields, sum) = entry.split_at(FIELD_BYTES);
        if sum != checksum(plan.id, number, fields) {
            return Err(Flaw::Checksum);
        }
        let place = Place::from(Packed::new(field(fields, 16)));
        if place.section.bytes > 0 && LogId::from(field(fields, 0)) == log {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

fn home_slot(log: LogId, slots: u32) -> u64 {
    u64::from_le_bytes(field(Digest::of(log.as_bytes()).as_bytes(), 0)) % u64::from(slots)
}

fn checksum(plan: PlanId, number: u64, fields: &[u8]) -> [u8; 16] {
    Digest::of_parts([&plan.write.as_bytes()[..], &number.to_le_bytes(), fields]).shorten()
}
