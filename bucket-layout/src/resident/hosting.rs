//! What a worker's status says of its long-lived sandboxes, and of the way to them.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Checkpoint, Spec};
use crate::service::Presence;
use crate::{
    AssignmentId, Cpus, Digest, KeyId, Mebibytes, ResidentId, Resources, SandboxName, ServiceId,
    Size, TemplateName, TenantName,
};

/// Of a worker that serves the API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosting {
    /// Where.
    pub door: Door,
    /// Which checkpoints it can resume.
    pub platform: Platform,
    /// Those that it holds, and those that it has done with until a plan has heard so.
    pub residents: BTreeMap<ResidentId, Sighting>,
    /// By [`Grant::id`](super::Grant::id).
    pub pools: BTreeMap<Digest, Stock>,
    /// Those that it has been asked for lately.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<ServiceId, Presence>,
}

impl Hosting {
    /// What its sandboxes have reserved or wait for.
    pub fn lodged(&self) -> Resources {
        let awake = self.residents.values().filter(|it| it.description.state.takes_room());
        awake.map(|it| it.resources).sum()
    }

    /// What its services' instances have reserved.
    pub fn serving(&self) -> Resources {
        self.services.values().filter_map(|it| Some(it.reserved.as_ref()?.1)).sum()
    }

    /// Both, and what its pools' VMs have reserved.
    pub fn used(&self) -> Resources {
        let pooled = self.pools.values().map(|it| it.size.resources().times(it.ready)).sum();
        self.lodged() + self.serving() + pooled
    }
}

/// Where a worker's API is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Door {
    /// `http://` on loopback, and otherwise `https://`, with an IP address and a port.
    pub url: String,
    /// In PEM: the one certificate to trust there.
    pub certificate: Option<String>,
}

/// What a host must share with the one that wrote a checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    /// Its architecture, QEMU and processor.
    pub machine_type: String,
    /// None until its first boot has shown it.
    pub accel: Option<String>,
    /// Those that it can decrypt with. It encrypts under the first.
    pub keys: Vec<KeyId>,
    /// Whether it encrypts every checkpoint, and not only those of sandboxes with secrets.
    pub encrypts_all: bool,
}

impl Platform {
    /// Why it cannot resume a checkpoint, as the end of "the worker …".
    pub fn misfit(&self, it: &Checkpoint) -> Option<String> {
        self.lack(&it.machine_type, Some(&it.accel), it.key)
    }

    /// Likewise, for one that another worker has yet to write.
    pub fn misfit_from(&self, writer: &Self, has_secrets: bool) -> Option<String> {
        self.lack(&writer.machine_type, writer.accel.as_ref(), writer.key_for(has_secrets))
    }

    /// What it encrypts a sandbox's checkpoints under.
    pub fn key_for(&self, has_secrets: bool) -> Option<KeyId> {
        self.keys.first().copied().filter(|_| has_secrets || self.encrypts_all)
    }

    fn lack(
        &self,
        machine_type: &str,
        accel: Option<&String>,
        key: Option<KeyId>,
    ) -> Option<String> {
        if self.machine_type != machine_type {
            Some(format!("is {}, and the checkpoint needs {machine_type}", self.machine_type))
        } else if let Some((own, needed)) =
            self.accel.as_ref().zip(accel).filter(|(own, needed)| own != needed)
        {
            Some(format!("uses {own}, and the checkpoint needs {needed}"))
        } else {
            let missing = key.filter(|key| !self.keys.contains(key));
            missing.map(|_| {
                "lacks the --checkpoint-key that the checkpoint is encrypted under".to_owned()
            })
        }
    }
}

/// One sandbox on a worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// What users are told.
    pub description: Description,
    /// Under which it is there.
    pub tenure: AssignmentId,
    /// What it reserves while it is awake.
    pub resources: Resources,
    /// It has waited a while to start, and another worker might do better.
    pub is_stuck: bool,
}

/// A sandbox as users see it. This is also the API's JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in its `Spec`")]
pub struct Description {
    pub id: ResidentId,
    pub name: SandboxName,
    pub state: State,
    /// Why it waits, why its last hibernation or wake failed, or why it is lost or has ended.
    pub reason: Option<String>,
    pub template: TemplateName,
    pub tenant: TenantName,
    pub cpus: Cpus,
    pub memory_mib: Mebibytes,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub idle_seconds: Option<u64>,
}

impl Spec {
    /// As users see it.
    pub fn describe(&self, state: State, reason: Option<String>) -> Description {
        Description {
            id: self.id,
            name: self.name.clone(),
            state,
            reason,
            template: self.shape.name.clone(),
            tenant: self.terms.tenant.clone(),
            cpus: self.shape.size.cpus,
            memory_mib: self.shape.size.memory,
            created_at: self.created_at,
            expires_at: self.expires_at,
            idle_seconds: self.idle.map(|idle| idle.as_secs()),
        }
    }
}

/// What a sandbox is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It should be awake, and no worker has it yet.
    Pending,
    /// Its worker is getting it a VM.
    Starting,
    /// It can be used.
    Running,
    /// Its checkpoint is being written.
    Hibernating,
    /// It has no VM.
    Hibernated,
    /// Its worker is giving it up.
    Moving,
    /// Its VM or its worker has gone.
    Lost,
    /// It is destroyed.
    Ended,
}

impl State {
    /// Whether its worker has set CPUs and memory aside for it, or is about to.
    pub fn takes_room(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Hibernating)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One worker's part of a pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    /// What its VMs boot.
    pub template: TemplateName,
    /// How large they are.
    pub size: Size,
    /// How many can be claimed now.
    pub ready: u32,
    /// Why it cannot make more.
    pub trouble: Option<String>,
    /// It is granted none, and a plan has heard of every claim.
    pub is_closed: bool,
}
