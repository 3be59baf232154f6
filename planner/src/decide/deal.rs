//! Deals every pool out: first what can start now, where the placer would have it, then the rest
//! as queues.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::job::Job;
use bucket_layout::plan::{Assignment, Plan, Reason};
use bucket_layout::{Digest, Ranges, Resources};

use super::kind::{Classes, Kind};
use super::level::level;
use super::seat::Seat;
use crate::inputs::Inputs;
use crate::placement::{Ask, Choice, Placer};

/// Tasks that must queue are levelled over at least so many workers, and over enough that they add
/// at most a quarter of a wave to each. So a small job costs little in a large cell.
const MIN_QUEUES: usize = 32;
const SLOTS_PER_QUEUED_TASK: u64 = 4;

/// How many tasks each seat gets, and why.
type Hands = BTreeMap<usize, (u64, Reason)>;

struct Dealer<'a, 's> {
    seats: &'s mut [Seat<'a>],
    placer: Placer,
    /// Dealing only takes room away, so neither answer changes within a tick.
    has_no_room: BTreeSet<Kind<'a>>,
    has_no_taker: BTreeSet<Kind<'a>>,
    /// Where the search for queues goes on, so that every worker has its turn.
    cursor: usize,
}

pub(super) fn deal<'a>(
    plan: &mut Plan,
    seats: &mut [Seat<'a>],
    inputs: &Inputs,
    classes: &'a Classes,
) {
    if plan.jobs.values().all(|planned| planned.pool.is_empty() || planned.pause.is_on()) {
        return;
    }
    let placer = placer(plan, seats);
    let (has_no_room, has_no_taker) = Default::default();
    let cursor = if seats.len() > MIN_QUEUES { inputs.draw(seats.len()) } else { 0 };
    let mut dealer = Dealer { seats, placer, has_no_room, has_no_taker, cursor };

    let jobs = plan.jobs.values_mut().filter(|it| !it.pool.is_empty() && !it.pause.is_on());
    let mut jobs: Vec<_> = jobs.collect();
    jobs.sort_by_key(|planned| (Reverse(planned.job.terms.priority), planned.job.submitted_at));
    let mut serial = 0u64;
    for planned in jobs {
        let Some(class) = classes.get(&planned.job.id) else { continue };
        let template = Some(planned.job.templates.digest());
        // The largest first: small tasks fit the gaps that large ones leave, but not the reverse.
        for group in planned.job.tasks.groups.iter().rev() {
            let mut undealt = &planned.pool & &group.positions.clone().into();
            let (kind, ask) = (
                Kind { class, size: group.resources },
                ask(&planned.job, group.resources, template),
            );
            planned.pool -= &undealt;
            for (at, (count, reason)) in dealer.hands(kind, ask, undealt.len()) {
                let seat = &mut dealer.seats[at];
                let Some(log) = plan.logs.get_mut(&seat.log) else { continue };
                let open = undealt.lowest(count);
                undealt -= &open;
                serial += 1;
                let id = Digest::of_parts([&inputs.seed.as_bytes()[..], &serial.to_le_bytes()])
                    .shorten();
                seat.lanes.entry(kind).or_default().waiting.push((id, open.clone()));
                let assignment = Assignment {
                    job: planned.job.id,
                    resources: group.resources,
                    histories: planned.histories.within(&open),
                    recalled: Ranges::default(),
                    open,
                    reason,
                };
                log.assignments.insert(id, assignment);
            }
            planned.pool |= &undealt;
        }
        planned.histories = planned.histories.within(&planned.pool);
    }
}

fn ask(job: &Job, size: Resources, template: Option<Digest>) -> Ask<'_> {
    Ask { size, template, tenant: &job.terms.tenant, tier: job.terms.tier }
}

/// Tells a placer what each seat holds, and what it has lately run. Whole queues count, as they do
/// in [`Seat::crowded`], so that a task which is recalled is never placed straight back.
fn placer(plan: &Plan, seats: &[Seat]) -> Placer {
    let mut placer = Placer::new(seats.iter().map(|seat| seat.capacity.minus(seat.strays)));
    for (at, seat) in seats.iter().enumerate() {
        for warmth in &seat.status.warm {
            placer.note_warm(at, warmth.digest);
            placer.note_tenant(at, &warmth.tenant);
        }
        for &(job, size, tasks) in &seat.holds {
            let Some(planned) = plan.jobs.get(&job) else { continue };
            placer.occupy(at, ask(&planned.job, size, None), tasks as u32);
        }
    }
    placer
}

impl<'a> Dealer<'a, '_> {
    fn hands(&mut self, kind: Kind<'a>, ask: Ask, tasks: u64) -> Hands {
        let mut hands = Hands::new();
        if !self.has_no_taker.contains(&kind) {
            let left = self.place(kind, ask, tasks, &mut hands);
            if left > 0 {
                self.queue(kind, ask, left, &mut hands);
            }
        }
        hands
    }

    /// Fills the best worker, then the next. Returns how many tasks found no room.
    fn place(&mut self, kind: Kind<'a>, ask: Ask, mut tasks: u64, hands: &mut Hands) -> u64 {
        while tasks > 0 && !self.has_no_room.contains(&kind) {
            let allows =
                |at: usize| self.seats[at].suits(kind) && self.seats[at].share_left(kind) > 0;
            let Some(Choice { worker, reason }) = self.placer.choose(ask, allows) else {
                self.has_no_room.insert(kind);
                break;
            };
            let room = u64::from(kind.size.slots_in(self.placer.free(worker))).max(1);
            let count = tasks.min(room).min(self.seats[worker].share_left(kind));
            self.give(worker, kind, ask, count);
            hands.entry(worker).or_insert((0, reason)).0 += count;
            tasks -= count;
        }
        tasks
    }

    fn queue(&mut self, kind: Kind<'a>, ask: Ask, tasks: u64, hands: &mut Hands) {
        let (mut takers, mut slots) = (Vec::new(), 0);
        for at in (self.cursor..self.seats.len()).chain(0..self.cursor) {
            if takers.len() >= MIN_QUEUES && slots >= tasks * SLOTS_PER_QUEUED_TASK {
                self.cursor = at;
                break;
            } else if self.seats[at].takes(kind) {
                slots += self.seats[at].slots(kind);
                takers.push(at);
            }
        }
        if takers.is_empty() {
            self.has_no_taker.insert(kind);
        }
        let seats: Vec<_> = takers.iter().map(|&at| &self.seats[at]).collect();
        let shares = level(&seats, kind, |seat| seat.load(kind), tasks);
        for (at, share) in takers.into_iter().zip(shares).filter(|(_, share)| *share > 0) {
            self.give(at, kind, ask, share);
            let placed = hands.get(&at).map_or(0, |hand| hand.0);
            hands.insert(at, (placed + share, Reason { is_queued: true, ..Reason::default() }));
        }
    }

    fn give(&mut self, at: usize, kind: Kind<'a>, ask: Ask, tasks: u64) {
        let seat = &mut self.seats[at];
        self.placer.occupy(at, ask, tasks as u32);
        seat.lanes.entry(kind).or_default().staying += tasks;
    }
}
