//! Where a record of a plan is.
//!
//! ```text
//! era: u32 | generation: u64 | write id: 16 | offset: u64 | length: u64 | hash: 32
//! ```

use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;

use crate::head::PlanId;
use crate::task_list::Section;

/// In the current plan's object, or in an earlier one of its chain. There is one in every index
/// entry and for every job of every slice, so it is stored packed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
pub struct Place {
    /// The object.
    pub plan: PlanId,
    /// The part of it.
    pub section: Section,
}

pub(super) const PLACE_BYTES: usize = 76;

pub(super) type Packed = ByteArray<PLACE_BYTES>;

impl From<Place> for Packed {
    fn from(Place { plan, section }: Place) -> Self {
        let fields: [&[u8]; 6] = [
            &plan.era.to_le_bytes(),
            &plan.generation.to_le_bytes(),
            plan.write.as_bytes(),
            &section.offset.to_le_bytes(),
            &section.bytes.to_le_bytes(),
            section.digest.as_bytes(),
        ];
        Self::new(field(&fields.concat(), 0))
    }
}

impl From<Packed> for Place {
    fn from(packed: Packed) -> Self {
        let (bytes, number) = (&packed[..], |at| u64::from_le_bytes(field(&packed[..], at)));
        let (era, write) = (u32::from_le_bytes(field(bytes, 0)), field(bytes, 12).into());
        let section =
            Section { offset: number(28), bytes: number(36), digest: field(bytes, 44).into() };
        Self { plan: PlanId { era, generation: number(4), write }, section }
    }
}

pub(super) fn field<const BYTES: usize>(bytes: &[u8], offset: usize) -> [u8; BYTES] {
    std::array::from_fn(|at| bytes[offset + at])
}
