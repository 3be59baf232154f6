//! Ids, units, keys, versioned formats and typed access to a bucket.

pub mod keys;
mod names;
pub mod store;
mod task;
mod units;

pub use names::{CellName, InvalidName, JobName, TemplateName, WorkerName};
pub use task::{MAX_TASK_BYTES, MAX_TASKS, Task};
pub use units::{Cpus, InvalidAmount, Mebibytes, Resources};
