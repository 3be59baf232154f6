//! What a plan tells one worker of services.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::DeploymentRef;
use crate::{Resources, ServiceId};

/// Leave to start instances, of whichever services gateways ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// What they may reserve together.
    pub room: Resources,
    /// What tasks leave free besides, so that a service at zero need not wait for one to end.
    pub headroom: Resources,
    /// Each stands until the worker's status has answered it.
    pub orders: BTreeMap<ServiceId, Order>,
}

/// What to do about one service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Start this deployment once, and say whether it listens.
    Try(DeploymentRef),
    /// This one is current, though no request may have said so.
    Follow(DeploymentRef),
    /// End its instances: the directory of this serial does not have it.
    Remove(u64),
}
