//! What users ask of the planner, what it knows, and what it asks of workers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Account, Description, Grant, Phase, Spec, State};
use crate::{AssignmentId, Digest, LogId, ResidentId, Resources, TenantName, WorkerName, service};

/// A request about one sandbox. A tenure makes it void once the sandbox has gone on from there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// Unless it exists or has existed.
    Create(Arc<Spec>),
    /// Whether or not it is known yet.
    Destroy,
    /// Of one that no worker holds.
    Wake(AssignmentId),
    /// Of one that is lost: go back to its last checkpoint.
    Revive(AssignmentId),
    /// To this worker.
    Move(AssignmentId, WorkerName),
}

/// A sandbox in a plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedResident {
    /// The last that was read, or the offer.
    pub account: Account,
    /// None if the planner holds it. It is then `Asleep` or `Lost`.
    pub holder: Option<LogId>,
    /// Who holds it, or last did. None for one that is new, or that a recovery has found.
    pub worker: Option<WorkerName>,
    /// Where it is to go.
    pub destination: Option<WorkerName>,
    /// A user has asked that it be destroyed.
    pub is_doomed: bool,
}

impl PlannedResident {
    /// One that the planner holds.
    pub fn new(account: Account) -> Self {
        Self { account, holder: None, worker: None, destination: None, is_doomed: false }
    }

    /// Whether only its worker's return, or its user, can start it again.
    pub fn is_lost(&self) -> bool {
        matches!(self.account.phase, Phase::Lost(_))
    }

    /// Whether it is to have room, or has.
    pub fn wants_room(&self) -> bool {
        match self.account.phase {
            Phase::Asleep => self.account.is_wanted,
            ref other => *other == Phase::Awake,
        }
    }

    /// As far as the plan knows.
    pub fn describe(&self) -> Description {
        let (state, reason) = match &self.account.phase {
            _ if self.is_doomed => (State::Ended, None),
            Phase::Lost(cause) => (State::Lost, Some(cause.clone())),
            Phase::Awake => (State::Running, None),
            _ if !self.wants_room() => (State::Hibernated, None),
            _ if self.holder.is_some() => (State::Starting, None),
            _ => (State::Pending, None),
        };
        self.account.spec.describe(state, reason)
    }
}

/// All that a plan tells one worker of long-lived sandboxes and services. It needs no word to keep one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    /// Each stands until the worker has answered it.
    pub residents: BTreeMap<ResidentId, Order>,
    /// By [`Grant::id`].
    pub pools: BTreeMap<Digest, Grant>,
    /// What the sandboxes of each tenant with a quota may reserve on this worker.
    pub quotas: BTreeMap<TenantName, Resources>,
    /// The plan has taken in every account below this segment.
    pub heard: u32,
    /// None in a cell that has no services.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services: Option<service::Grant>,
}

/// What to do with one sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Hold it.
    Take(Account),
    /// Give it back.
    Leave(AssignmentId),
    /// End it, whether or not the offer has been seen.
    Destroy(Account),
    /// That tenure is void: the sandbox has ended, or gone on elsewhere.
    Evict(AssignmentId),
}
