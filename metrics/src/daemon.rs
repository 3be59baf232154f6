//! One module for each kind of daemon: its own metrics, and what makes it unhealthy.

mod agent;
mod feed;
mod gateway;
mod mirror;
mod planner;
mod worker;

use bucket_layout::Vital;

pub(crate) use self::agent::Agent;
pub(crate) use self::feed::Feed;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::mirror::Mirror;
pub(crate) use self::planner::Planner;
pub(crate) use self::worker::Worker;

pub(crate) trait Daemon: Send + Sync {
    /// Passes over what is not its own: a worker also runs configuration agents.
    fn note(&self, _vital: Vital<'_>) {}

    /// Why this process cannot do its job. An outage that it is riding out is no such reason.
    fn ailment(&self) -> Option<String> {
        None
    }

    /// The metrics that it has not registered, since their series come and go.
    fn more_text(&self) -> String {
        String::new()
    }
}

/// One that has only what every daemon has.
pub(crate) struct Plain;

impl Daemon for Plain {}
