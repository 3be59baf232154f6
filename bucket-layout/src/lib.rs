//! Ids, units, keys, versioned formats and typed access to a bucket.
//!
//! This is the only crate that spells a key, and nothing read through it is believed unchecked.

mod bucket;
pub mod capacity;
mod envelope;
pub mod head;
mod ids;
pub mod job;
pub mod keys;
mod names;
pub mod plan;
pub mod plan_object;
mod ranges;
mod rate_limit;
pub mod report;
pub mod request;
pub mod store;
mod surroundings;
mod task;
pub mod task_list;
pub mod template;
mod terms;
mod units;

pub use bucket::{Bucket, BucketError, Versioned};
pub use envelope::{Flaw, Record};
pub use ids::{
    AssignmentId, BuildId, Digest, FleetId, InvalidId, JobId, LogId, SandboxId, TermId, WriteId,
};
pub use names::{CellName, InvalidName, JobName, TemplateName, TenantName, WorkerName};
pub use ranges::Ranges;
pub use rate_limit::RateLimit;
pub use surroundings::Surroundings;
pub use task::{MAX_TASK_BYTES, MAX_TASKS, Task};
pub use terms::Terms;
pub use units::{Cpus, InvalidAmount, Mebibytes, Resources};
