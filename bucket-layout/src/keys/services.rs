//! The keys of services.

use super::{Key, cell};
use crate::{CellName, ServiceId, WorkerName};

/// A cell's services.
pub fn directory(name: &CellName) -> Key {
    cell(name).join("services")
}

/// The workers that its gateways use.
pub fn roster(name: &CellName) -> Key {
    cell(name).join("roster")
}

/// What all its services have printed.
pub fn outputs(name: &CellName) -> Key {
    cell(name).join("printed")
}

/// What one has.
pub fn outputs_of(cell: &CellName, id: ServiceId) -> Key {
    outputs(cell).join(id)
}

/// What it has on one worker.
pub fn output(cell: &CellName, id: ServiceId, worker: &WorkerName) -> Key {
    outputs_of(cell, id).join(worker)
}

/// The service and the worker that a listed key is about.
pub fn output_owner(cell: &CellName, key: &Key) -> Option<(ServiceId, WorkerName)> {
    let [id, worker] = key.below(&outputs(cell))?;
    Some((id.parse().ok()?, worker.parse().ok()?))
}
