//! Deals every pool out. It levels the waves, so a worker twice the size gets twice the tasks.

use std::cmp::Reverse;

use bucket_layout::plan::{Assignment, Plan};
use bucket_layout::{Digest, Ranges};

use super::kind::{Classes, Kind};
use super::seat::{Seat, level};
use crate::inputs::Inputs;

pub(super) fn deal<'a>(
    plan: &mut Plan,
    seats: &mut [Seat<'a>],
    inputs: &Inputs,
    classes: &'a Classes,
) {
    let mut jobs: Vec<_> = plan.jobs.values_mut().collect();
    jobs.sort_by_key(|planned| (Reverse(planned.job.terms.priority), planned.job.submitted_at));
    let mut serial = 0u64;
    for planned in jobs {
        let class = classes.get(&planned.job.id).filter(|_| !planned.pause.is_on());
        let Some(class) = class else { continue };
        for group in &planned.job.tasks.groups {
            let mut undealt = &planned.pool & &group.positions.clone().into();
            if undealt.is_empty() {
                continue;
            }
            let kind = Kind { class, size: group.resources };
            let shares = level(seats, kind, |seat| seat.load(kind), undealt.len());
            for (seat, share) in seats.iter_mut().zip(shares).filter(|(_, share)| *share > 0) {
                let Some(log) = plan.logs.get_mut(&seat.log) else { continue };
                let open = undealt.lowest(share);
                undealt -= &open;
                planned.pool -= &open;
                serial += 1;
                let id = Digest::of_parts([&inputs.seed.as_bytes()[..], &serial.to_le_bytes()])
                    .shorten();
                let lane = seat.lanes.entry(kind).or_default();
                lane.staying += share;
                lane.waiting.insert(id, open.clone());
                let assignment = Assignment {
                    job: planned.job.id,
                    resources: group.resources,
                    histories: planned.histories.within(&open),
                    recalled: Ranges::default(),
                    reason: Default::default(),
                    open,
                };
                log.assignments.insert(id, assignment);
            }
        }
        planned.histories = planned.histories.within(&planned.pool);
    }
}
