//! A head shows whether it descends from what a reader has seen.

use holdfast_bucket_layout::Record;
use holdfast_bucket_layout::head::{Head, Revision};
use proptest::prelude::*;

use crate::samples::{self, id};
use crate::seeded;

/// Publishes for each `true`, and begins a term for each `false`. Returns each revision on the way.
fn live(head: &mut Head, steps: &[bool], first_term: u64) -> Vec<Revision> {
    let step = |(&publishes, term): (&bool, u64)| {
        if publishes {
            head.revision.generation += 1;
        } else {
            head.begin_term(id(term));
        }
        head.revision
    };
    steps.iter().zip(first_term..).map(step).collect()
}

fn steps(most: usize) -> impl Strategy<Value = Vec<bool>> {
    prop::collection::vec(any::<bool>(), 1..=most)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_head_follows_all_of_its_past_and_none_of_its_future(steps in steps(80)) {
        let (mut head, first) = (samples::head(), samples::head());
        for seen in live(&mut head, &steps, 100) {
            prop_assert!(head.follows(&seen) && !first.follows(&seen));
        }
        prop_assert!(head.follows(&first.revision));
    }

    #[test]
    fn a_restored_head_never_catches_up_with_what_was_lost(lost in steps(15), since in steps(15)) {
        let lost = live(&mut samples::head(), &lost, 100);
        let mut restored = samples::head();
        restored.begin_term(id(200));
        live(&mut restored, &since, 300);
        prop_assert!(!lost.iter().any(|seen| restored.follows(seen)));
    }
}

#[test]
fn a_later_era_overrules_everything_before_it() {
    let head = samples::head();
    let far_ahead = Revision { era: 0, epoch: 99, term: id(99), generation: 99 };
    assert!(head.follows(&far_ahead));
    assert!(!head.follows(&Revision { era: 2, ..head.revision }));
}

#[test]
fn a_head_stays_readable_after_any_number_of_terms() {
    let mut head = samples::head();
    live(&mut head, &[false; 1_000], 100);
    assert_eq!(Head::decode(&head.encode()), Ok(head));
}
