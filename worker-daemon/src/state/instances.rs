//! The instances that a worker has: enough for its next daemon to adopt them, and to bill them once.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bucket_layout::job::Outcome;
use bucket_layout::part::Part;
use bucket_layout::service::{DeploymentRef, Spec};
use bucket_layout::{Record, Resources, SandboxId, ServiceId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::meter::Run;
use super::{Entry, Event, File, Folder, State};
use crate::RunTime;

/// It is written before the VM starts, and removed once its last bill is in the spool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InstanceRecord {
    pub(crate) service: ServiceId,
    pub(crate) deployment: DeploymentRef,
    pub(crate) spec: Arc<Spec>,
    pub(crate) is_trial: bool,
}

impl Record for InstanceRecord {
    const KIND: [u8; 4] = *b"inst";
    const MAX_BYTES: u64 = 2 * Spec::MAX_BYTES;
}

/// What services are about to need, and so others may not have.
#[derive(Default)]
pub(crate) struct Expected {
    /// For the instances that wait for room.
    pub(crate) room: Resources,
    /// What the plan keeps from tasks besides.
    pub(crate) headroom: Resources,
    pub(crate) parts: Vec<Vec<Part>>,
    pub(crate) specs: Vec<Arc<Spec>>,
}

pub(super) fn read(
    folder: &Folder,
    billed: &BTreeSet<SandboxId>,
) -> io::Result<BTreeMap<SandboxId, InstanceRecord>> {
    let mut instances = BTreeMap::new();
    for (file, _) in folder.list()? {
        let File::Instance(id) = file else { continue };
        match folder.read(file)?.filter(|_| !billed.contains(&id)) {
            Some(record) => drop(instances.insert(id, record)),
            None => folder.remove(file)?,
        }
    }
    Ok(instances)
}

impl State {
    pub(crate) fn instances(&self) -> &BTreeMap<SandboxId, InstanceRecord> {
        &self.instances
    }

    /// What they have reserved.
    pub(crate) fn serving(&self) -> Resources {
        self.instances.values().map(|it| it.spec.shape.size.resources()).sum()
    }

    /// Records an instance, which may then be started.
    pub(crate) fn begin_instance(
        &mut self,
        vm: SandboxId,
        record: InstanceRecord,
    ) -> io::Result<()> {
        let file = File::Instance(vm);
        self.writing(|state| state.folder.put(file, &record.encode()))
            .inspect_err(|_| drop(self.folder.remove(file)))?;
        self.instances.insert(vm, record);
        Ok(())
    }

    /// Bills an instance to its last `reading`, and forgets it. It may then be released.
    pub(crate) fn end_instance(
        &mut self,
        vm: SandboxId,
        (reading, outcome): (Option<RunTime>, Outcome),
        due: Instant,
    ) -> io::Result<()> {
        let Some(run) = self.instances.get(&vm).map(Run::Instance) else { return Ok(()) };
        let (bill, event) = (self.bill(vm, run, reading, Some(outcome)), Event::InstanceEnded(vm));
        self.report(&Entry { bill, event, ..run.entry(self.journal.log) }, &Default::default(), due)
    }
}
