//! `Ranges` against a plain set.

use std::collections::BTreeSet;

use holdfast_bucket_layout::Ranges;
use proptest::prelude::*;

use crate::seeded;

/// Pairs as a bucket might hold them: unsorted, overlapping, backward, and at either end of `u32`.
fn stored() -> impl Strategy<Value = (Ranges, BTreeSet<u32>)> {
    let pair = (prop_oneof![Just(0), Just(u32::MAX - 29)], 0..30u32, 0..30u32)
        .prop_map(|(base, first, last)| (base + first, base + last));
    prop::collection::vec(pair, 0..6).prop_map(|pairs| {
        let ranges = rmp_serde::from_slice(&rmp_serde::to_vec(&pairs).unwrap()).unwrap();
        (ranges, pairs.into_iter().flat_map(|(first, last)| first..=last).collect())
    })
}

fn set(ranges: &Ranges) -> BTreeSet<u32> {
    ranges.iter().collect()
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn ranges_answer_as_a_set_does((ranges, model) in stored(), number in 0..40u32) {
        prop_assert_eq!(&set(&ranges), &model);
        prop_assert_eq!((ranges.len(), ranges.is_empty()), (model.len() as u64, model.is_empty()));
        prop_assert_eq!(ranges.first(), model.first().copied());
        prop_assert_eq!(ranges.last(), model.last().copied());
        prop_assert_eq!(ranges.contains(number), model.contains(&number));
        let (count, numbers) = (number as usize, model.iter().copied());
        prop_assert_eq!(ranges.lowest(number.into()), numbers.clone().take(count).collect());
        prop_assert_eq!(ranges.highest(number.into()), numbers.rev().take(count).collect());
    }

    #[test]
    fn ranges_combine_as_sets_do((mut one, model) in stored(), (other, others) in stored()) {
        prop_assert_eq!(set(&(&one | &other)), &model | &others);
        prop_assert_eq!(set(&(&one & &other)), &model & &others);
        prop_assert_eq!(set(&(&one - &other)), &model - &others);
        prop_assert_eq!(one.overlaps(&other), !model.is_disjoint(&others));
        one |= &other;
        prop_assert_eq!(set(&one), &model | &others);
        one -= &other;
        prop_assert_eq!(set(&one), &model - &others);
    }

    #[test]
    fn equal_sets_are_stored_alike((ranges, model) in stored()) {
        let one_by_one = rmp_serde::to_vec(&Ranges::from_iter(model)).unwrap();
        prop_assert_eq!(rmp_serde::to_vec(&ranges).unwrap(), one_by_one);
    }

    #[test]
    fn a_half_open_range_converts_even_if_it_is_empty(start in 0..5u32, end in 0..5u32) {
        prop_assert_eq!(set(&(start..end).into()), (start..end).collect());
    }
}

#[test]
fn the_set_of_all_numbers_is_as_cheap_as_any() {
    let all = Ranges::from(vec![(0, u32::MAX)]);
    assert_eq!(all.len(), 1 << 32);
    assert_eq!((all.lowest(u64::MAX), all.highest(u64::MAX)), (all.clone(), all.clone()));
    assert_eq!(Vec::from(all.highest(1)), [(u32::MAX, u32::MAX)]);
    assert!((&all - &all).is_empty());
}
