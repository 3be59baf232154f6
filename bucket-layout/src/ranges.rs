//! Sets of task positions or segment numbers, whose size follows their gaps and not their count.

use std::ops::{BitAnd, BitOr, BitOrAssign, Range, Sub, SubAssign};

use range_set_blaze::RangeSetBlaze;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

/// A set of numbers, stored as inclusive `[first, last]` pairs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<(u32, u32)>")]
pub struct Ranges(RangeSetBlaze<u32>);

impl Ranges {
    /// How many numbers it holds.
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it holds this number.
    pub fn contains(&self, number: u32) -> bool {
        self.0.contains(number)
    }

    /// Whether it shares a number with `other`.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// Whether it holds every number of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.is_empty() || self.0.is_superset(&other.0)
    }

    /// Each unbroken run, as its first and last number.
    pub fn runs(&self) -> impl Iterator<Item = (u32, u32)> + '_ {
        self.0.ranges().map(|range| range.into_inner())
    }

    /// The lowest number.
    pub fn first(&self) -> Option<u32> {
        self.0.first()
    }

    /// The highest number.
    pub fn last(&self) -> Option<u32> {
        self.0.last()
    }

    /// Adds one number.
    pub fn insert(&mut self, number: u32) {
        self.0.insert(number);
    }

    /// Every number, from the lowest.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter()
    }

    /// The `count` lowest numbers, or all if there are fewer.
    pub fn lowest(&self, mut count: u64) -> Self {
        let mut lowest = RangeSetBlaze::new();
        for range in self.0.ranges() {
            let Some(more) = count.checked_sub(1) else { break };
            let (first, last) = range.into_inner();
            let last = last.min(first.saturating_add(more.try_into().unwrap_or(u32::MAX)));
            lowest.ranges_insert(first..=last);
            count = more - u64::from(last - first);
        }
        Self(lowest)
    }

    /// The `count` highest numbers, or all if there are fewer.
    pub fn highest(&self, count: u64) -> Self {
        self - &self.lowest(self.len().saturating_sub(count))
    }
}

impl Serialize for Ranges {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut runs = to.serialize_seq(Some(self.0.ranges_len()))?;
        self.runs().try_for_each(|run| runs.serialize_element(&run))?;
        runs.end()
    }
}

impl From<Range<u32>> for Ranges {
    fn from(range: Range<u32>) -> Self {
        let last = range.end.checked_sub(1);
        Self(last.map(|last| range.start..=last).into_iter().collect())
    }
}

impl FromIterator<u32> for Ranges {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        Self(numbers.into_iter().collect())
    }
}

impl From<Vec<(u32, u32)>> for Ranges {
    fn from(pairs: Vec<(u32, u32)>) -> Self {
        Self(pairs.into_iter().map(|(first, last)| first..=last).collect())
    }
}

impl From<Ranges> for Vec<(u32, u32)> {
    fn from(ranges: Ranges) -> Self {
        ranges.runs().collect()
    }
}

impl BitOr for &Ranges {
    type Output = Ranges;

    fn bitor(self, other: Self) -> Ranges {
        Ranges(&self.0 | &other.0)
    }
}

impl BitAnd for &Ranges {
    type Output = Ranges;

    fn bitand(self, other: Self) -> Ranges {
        Ranges(&self.0 & &other.0)
    }
}

impl Sub for &Ranges {
    type Output = Ranges;

    fn sub(self, other: Self) -> Ranges {
        Ranges(&self.0 - &other.0)
    }
}

impl BitOrAssign<&Ranges> for Ranges {
    fn bitor_assign(&mut self, other: &Ranges) {
        self.0 |= &other.0;
    }
}

impl SubAssign<&Ranges> for Ranges {
    fn sub_assign(&mut self, other: &Ranges) {
        *self = &*self - other;
    }
}
