//! Which silent workers are lost, and the brake that distrusts too many at once.

use std::time::Duration;

use bucket_layout::LogId;
use bucket_layout::plan::{Plan, Standing};
use bucket_layout::request::Request;

use crate::inputs::{Inputs, Silence};

/// How long the brake holds a lost worker's tasks. Long enough for a network to be mended; short
/// enough that a wave of reclaimed spot machines costs a job only minutes.
pub const BRAKE_HOLD: Duration = Duration::from_secs(10 * 60);

pub(super) fn judge_silences(plan: &mut Plan, inputs: &Inputs) {
    let is_mass_silence = is_mass_silence(plan, inputs);
    let lost_after = inputs.timing.lost_after;
    for (&id, log) in &mut plan.logs {
        let silence = inputs.silence(id);
        let is_overdue = silence.watched_for >= lost_after;
        let is_held_too_long = silence.watched_for >= lost_after + BRAKE_HOLD;
        log.standing = match log.standing {
            Standing::Sealing => Standing::Sealing,
            Standing::Held if !is_overdue && !silence.looks_old => Standing::Live,
            Standing::Held if is_released(id, inputs) => Standing::Sealing,
            _ if is_overdue && (!is_mass_silence || is_held_too_long) => Standing::Sealing,
            _ if is_overdue => Standing::Held,
            unchanged => unchanged,
        };
    }
}

/// Heartbeats are staggered, so workers that fell silent together become overdue one by one, and
/// come back one by one. Hence this also counts those that are half-way there, those that were
/// lost just before, and those that are just back. One that is leaving was expected to fall silent.
fn is_mass_silence(plan: &Plan, inputs: &Inputs) -> bool {
    let standing = plan
        .logs
        .iter()
        .filter(|(id, log)| log.standing != Standing::Sealing && !inputs.is_leaving(**id, log));
    let silences: Vec<_> = standing.map(|(&id, _)| inputs.silence(id)).collect();
    let is_quiet = |it: &&Silence| it.is_just_back || it.watched_for >= inputs.timing.quiet_after();
    let quiet = silences.iter().filter(is_quiet).count();
    let (suspects, workers) = (quiet + inputs.recently_lost, silences.len() + inputs.recently_lost);
    suspects > 1 && 3 * suspects > workers
}

fn is_released(log: LogId, inputs: &Inputs) -> bool {
    inputs
        .requests
        .iter()
        .any(|request| matches!(request, Request::ReleaseBrake(logs) if logs.contains(&log)))
}
