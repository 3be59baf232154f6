//! A publish stores what has changed, and every reader still finds the whole.

use std::sync::Arc;

use holdfast_bucket_layout::head::{Head, PlanId};
use holdfast_bucket_layout::job::Job;
use holdfast_bucket_layout::plan::{Plan, PlannedJob, Slice};
use holdfast_bucket_layout::plan_object::{self, Layout};
use holdfast_bucket_layout::store::{Location, When};
use holdfast_bucket_layout::{Bucket, Flaw, Ranges, keys};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::samples::{self, cell, fleet, id};

/// A planner, as far as storing goes.
struct Publisher {
    bucket: Bucket,
    last: Option<(Plan, Layout)>,
    generation: u64,
    _folder: TempDir,
}

impl Publisher {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let bucket =
            Bucket::new(Location::folder(folder.path()).open(&Default::default()).unwrap());
        Self { bucket, last: None, generation: 0, _folder: folder }
    }

    /// Returns the head, and how many bytes were uploaded.
    async fn publish(&mut self, plan: &Plan) -> (Head, usize) {
        self.generation += 1;
        let plan_id = PlanId { era: 0, generation: self.generation, write: id(self.generation) };
        let parent = self.last.as_ref().map(|(plan, layout)| (plan, layout));
        let (object, layout) = plan_object::encode(plan, plan_id, (fleet(), &cell()), parent);
        let (head, bytes) =
            (Head { plan: Some(layout.reference), ..samples::head() }, object.len());
        self.bucket.put(&keys::plan(&cell(), plan_id), object, When::Always).await.unwrap();
        self.last = Some((plan.clone(), layout));
        (head, bytes)
    }

    async fn slice(&self, head: &Head, log: u64, held: Option<&Slice>) -> (PlanId, Slice) {
        let place = self.bucket.slice_place(&cell(), &head.plan.unwrap(), id(log)).await;
        let place = place.unwrap().unwrap();
        (place.plan, self.bucket.slice(&cell(), place, held).await.unwrap())
    }
}

#[tokio::test]
async fn a_change_to_one_worker_uploads_and_downloads_only_its_slice() {
    let (mut publisher, mut plan) = (Publisher::new(), samples::plan(0..200));
    let (first, whole) = publisher.publish(&plan).await;
    let held = publisher.slice(&first, 7, None).await.1;
    plan.logs.get_mut(&id(7)).unwrap().make_way = None;
    let (second, bytes) = publisher.publish(&plan).await;
    assert!(bytes < whole / 5, "{bytes} of {whole}");
    assert_eq!(
        publisher.slice(&second, 8, None).await,
        (first.plan.unwrap().id, samples::slice(8))
    );

    // The job is in the first object, which a worker that holds it does not need.
    let base = keys::plan(&cell(), first.plan.unwrap().id);
    publisher.bucket.delete(&base).await.unwrap();
    let expected = Slice { make_way: None, ..samples::slice(7) };
    assert_eq!(publisher.slice(&second, 7, Some(&held)).await, (second.plan.unwrap().id, expected));
    assert_eq!(publisher.bucket.plan(&second).await, Err(Flaw::Missing.at(&base)));
}

#[tokio::test]
async fn a_worker_is_not_told_what_it_has_itself_reported() {
    let (mut publisher, mut plan) = (Publisher::new(), samples::plan([1, 2]));
    let first = publisher.publish(&plan).await.0.plan.unwrap().id;
    let assignments = &mut plan.logs.get_mut(&id(1)).unwrap().assignments;
    assignments.values_mut().for_each(|it| it.open -= &Ranges::from(1..3));
    let head = publisher.publish(&plan).await.0;
    assert_eq!(publisher.slice(&head, 1, None).await.0, first);
    assert_eq!(publisher.bucket.plan(&head).await, Ok(plan));
}

fn change(plan: &mut Plan, dice: &mut StdRng) {
    let (log, other_job) = (dice.random_range(0..30), id(dice.random_range(20..23)));
    let (job, held) = (plan.jobs.get_mut(&id(2)).unwrap(), plan.logs.get_mut(&id(log)));
    match (dice.random_range(0..9), held) {
        (0, _) => job.cancelled ^= true,
        (1, _) => job.results.add(id(log), dice.random_range(0..9), &samples::results().tally),
        (2, _) if plan.tenants.is_empty() => plan.tenants = samples::tenants(),
        (2, _) => plan.tenants.clear(),
        (3, _) => {
            let new = Arc::new(Job { id: other_job, ..Job::clone(&samples::job()) });
            if plan.jobs.remove(&other_job).is_none() {
                plan.jobs.insert(other_job, PlannedJob::new(new, id(8)));
            }
        }
        (_, None) => plan.logs.extend(samples::plan([log]).logs),
        (4, _) => drop(plan.logs.remove(&id(log))),
        (5, Some(held)) => held.assignments.clear(),
        (6, Some(held)) => {
            held.assignments.values_mut().for_each(|it| it.recalled = it.open.clone())
        }
        (7, Some(held)) => held.drain = None,
        (_, Some(held)) => held.shares.serial += 1,
    }
}

#[tokio::test]
async fn after_any_changes_every_reader_finds_what_a_whole_copy_would_hold() {
    let (mut publisher, mut plan) = (Publisher::new(), samples::plan(0..30));
    let (mut dice, mut known, mut bases) = (StdRng::seed_from_u64(1), None, Vec::new());
    for _ in 0..120 {
        change(&mut plan, &mut dice);
        let (head, _) = publisher.publish(&plan).await;
        let reference = head.plan.unwrap();
        if bases.last() != Some(&reference.base) {
            bases.push(reference.base);
            for listed in publisher.bucket.list(&keys::plans(&cell())).await.unwrap() {
                if keys::plan_id(&cell(), &listed.key) < Some(reference.base) {
                    publisher.bucket.delete(&listed.key).await.unwrap();
                }
            }
        }
        let since = known.as_ref().map(|(id, plan)| (*id, plan));
        assert_eq!(publisher.bucket.plan_since(&head, since).await.as_ref(), Ok(&plan));
        known = known.filter(|_| dice.random_bool(0.5)).or(Some((reference.id, plan.clone())));

        let mut afresh = Publisher::new();
        let whole = afresh.publish(&plan).await.0;
        for log in (0..30).filter(|&log| plan.logs.contains_key(&id(log)) && dice.random_bool(0.2))
        {
            let found = publisher.slice(&head, log, None).await.1;
            assert_eq!(found, afresh.slice(&whole, log, None).await.1);
        }
    }
    assert!((2..60).contains(&bases.len()), "{} chains", bases.len());
}
