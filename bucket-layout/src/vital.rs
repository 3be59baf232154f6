//! What a daemon tells whoever [observes](crate::Surroundings::observed_by) it. None of it is
//! stored, and no decision depends on it.

use std::time::Duration;

use crate::capacity::Capacity;
use crate::config::NodeReport;
use crate::job::Outcome;
use crate::report::Status;
use crate::{Bucket, NamespaceName};

/// Something that has happened in this process, or how it stands now.
#[derive(Clone, Copy)]
pub enum Vital<'a> {
    /// A planner has begun or ceased to lead.
    Leading(bool),
    /// A planner has finished a turn.
    Tick {
        /// How long that took.
        took: Duration,
        /// None if it failed.
        has_published: Option<bool>,
    },
    /// How a planner sees its cell.
    Planned(&'a Capacity),
    /// A plan has declared so many workers lost.
    WorkersLost(usize),
    /// A compaction has taken in so many small files. None if it failed.
    Compacted(Option<u64>),
    /// How a worker stands, whether or not the bucket has heard.
    Worker {
        /// What it would report.
        status: &'a Status,
        /// What waits to be uploaded.
        spool_bytes: u64,
    },
    /// An attempt at a task has ended on a worker.
    Attempt {
        /// How.
        outcome: Outcome,
        /// False if the task is to start again.
        is_result: bool,
    },
    /// How a configuration agent stands, whether or not the bucket has heard.
    Agent {
        /// What it would report.
        report: &'a NodeReport,
        /// Why it cannot keep the application's file, if it cannot.
        file_trouble: Option<&'a str>,
    },
    /// A mirror has tried to bring a bucket up to a revision.
    Mirrored {
        /// Of what.
        namespace: &'a NamespaceName,
        /// Which bucket.
        target: &'a Bucket,
        /// Which revision.
        revision: u64,
        /// None if it failed.
        was_behind: Option<bool>,
    },
    /// So many events were printed, or acknowledged by a webhook.
    EventsGiven(usize),
    /// A batch was posted to a webhook, which acknowledged it or did not.
    Posted(bool),
    /// A gateway has begun its answer to a request, after so long.
    Request(Served, Duration),
    /// How a gateway stands.
    Gateway {
        /// How many it can route to.
        services: u64,
        /// Those of its roster that answer.
        workers_up: u64,
        /// The others.
        workers_down: u64,
        /// Of its clients.
        connections: u64,
    },
}

/// What a gateway made of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Served {
    /// The service answered, with whatever status.
    Warm,
    /// It did so after a wait for its start.
    Cold,
    /// It did not answer.
    Failed,
    /// There was no place for the request.
    Refused,
    /// The request is malformed, or is no service's.
    Unrouted,
}

impl Served {
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::Warm, Self::Cold, Self::Failed, Self::Refused, Self::Unrouted];

    /// As in a label.
    pub fn as_str(self) -> &'static str {
        ["warm", "cold", "failed", "refused", "unrouted"][self as usize]
    }
}
