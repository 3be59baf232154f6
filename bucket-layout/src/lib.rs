//! Ids, units, keys, versioned formats and typed access to a bucket.
//!
//! This is the only crate that spells a key, and nothing read through it is believed unchecked.

mod blob;
mod bucket;
pub mod capacity;
pub mod config;
pub mod cordon;
mod disk;
mod envelope;
mod followed;
pub mod head;
mod ids;
pub mod job;
pub mod keys;
pub mod limit;
pub mod live;
mod marker;
mod names;
pub mod nudge;
pub mod offer;
pub mod part;
pub mod plan;
pub mod plan_object;
mod ranges;
mod rate_limit;
mod region;
mod release;
pub mod report;
pub mod request;
pub mod resident;
pub mod service;
pub mod signers;
pub mod store;
mod surroundings;
mod sweep;
mod task;
pub mod task_list;
pub mod template;
pub mod tenant;
mod terms;
mod traits;
mod units;
mod vital;

pub use blob::{Blob, DownloadError};
pub use bucket::{Bucket, BucketError, Versioned};
pub use disk::{Disk, LocalDisk};
pub use envelope::{Flaw, Record};
pub use followed::{Followed, next_serial};
pub use ids::{
    AssignmentId, CopyId, Digest, EventId, FleetId, InvalidId, JobId, KeyId, LogId, ResidentId,
    SandboxId, ServiceId, TermId, WriteId,
};
pub use names::{
    CellName, InvalidName, JobName, NamespaceName, NodeName, RegionName, SandboxName, ServiceName,
    TemplateName, TenantName, WorkerName,
};
pub use ranges::Ranges;
pub use rate_limit::RateLimit;
pub use region::{Bounds, CellAddress, Site};
pub use release::{Formats, Release};
pub use surroundings::Surroundings;
pub use sweep::Sweep;
pub use task::{MAX_TASK_BYTES, MAX_TASKS, Task};
pub use terms::Terms;
pub use traits::{Arch, InvalidTrait, Label, Labels, MAX_LABELS, Tier};
pub use units::{Cpus, ImpossibleSize, InvalidAmount, Mebibytes, Resources, Size};
pub use vital::{Served, Vital};
