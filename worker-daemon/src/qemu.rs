//! Sandboxes as real VMs.

mod host;
mod outputs;
mod parts;
mod residents;
mod services;

use std::path::Path;
use std::{fs, io};

use async_trait::async_trait;
use bucket_layout::live::Tail;
use bucket_layout::part::Part;
use bucket_layout::template::Template;
use bucket_layout::{Blob, Bucket, Mebibytes, Resources, SandboxId};
use sandbox::{Collect, Command, Hypervisor, Inputs, LiveFiles, Machine, RunError};
use tokio_util::sync::CancellationToken;

use crate::Secrets;
use crate::sandboxes::{Exit, HostUse, Launch, RunTime, Sandboxes};
use parts::Parts;
pub use residents::{CheckpointKeys, QemuResidents};

/// A hypervisor, and all that it gives its guests.
pub struct QemuSandboxes {
    hypervisor: Hypervisor,
    parts: Parts,
    secrets: Secrets,
}

impl QemuSandboxes {
    /// Keeps parts in `cache`, which no other process may use.
    pub fn new(hypervisor: Hypervisor, cache: &Path, secrets: Secrets) -> io::Result<Self> {
        Ok(Self { hypervisor, parts: Parts::open(cache)?, secrets })
    }

    /// As [`Sandboxes::run`], with a choice of which files the exit holds.
    pub async fn run_collecting(
        &self,
        id: SandboxId,
        launch: Launch,
        collect: Collect,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        self.touch(launch.parts())?;
        let Launch { job, template, resources, task, terms, inputs, config } = launch;
        let machine = self.machine(&template, resources, task.disk);
        let command = Command {
            argv: template.defaults.argv(&task),
            env: task.env,
            stdin: task.stdin.into_bytes(),
            files: task.files.into_iter().map(|(path, text)| (path, text.into_bytes())).collect(),
            timeout: task.timeout,
            workdir: task.workdir,
            user: task.user,
            secrets: self.secrets.values(&terms).map_err(RunError::Host)?,
            inputs: inputs
                .map(|it| Inputs { image: self.parts.path(it.part.blob), places: it.places }),
            live: config,
            collect,
            network: terms.network,
            // No other job gets what this one's command has seeded.
            prestart: terms.prestart.then(|| job.map_or(id.to_string(), |job| job.to_string())),
        };
        self.collect(id, self.hypervisor.run(&id.to_string(), &machine, command, stop).await?).await
    }

    fn touch<'a>(&self, mut parts: impl Iterator<Item = &'a Part>) -> Result<(), RunError> {
        match parts.all(|part| self.parts.touch(part.blob)) {
            true => Ok(()),
            false => Err(RunError::Host("some of the files that it boots have gone".to_owned())),
        }
    }

    fn machine(&self, template: &Template, resources: Resources, disk: Mebibytes) -> Machine {
        let path = |part: &Part| self.parts.path(part.blob);
        Machine {
            kernel: path(&template.kernel.image),
            modules: path(&template.kernel.modules),
            boot_digest: template.kernel.digest().to_string(),
            layers: template.layers.iter().map(path).collect(),
            digest: template.digest().to_string(),
            env: template.defaults.env.clone(),
            workdir: template.defaults.workdir.clone(),
            user: template.defaults.user.clone(),
            warm: template.warm.clone(),
            cpus: resources.cpus.0,
            memory_mib: resources.memory.0,
            disk_mib: disk.0,
        }
    }

    async fn collect(&self, id: SandboxId, exit: sandbox::Exit) -> Result<Exit, RunError> {
        outputs::collect(exit, self.hypervisor.refusals(&id.to_string()).unwrap_or_default()).await
    }
}

#[async_trait]
impl Sandboxes for QemuSandboxes {
    async fn fetch(&self, part: Part, bucket: &Bucket) -> Result<(), String> {
        self.parts.fetch(part, bucket).await.map_err(|error| error.to_string())
    }

    fn cached(&self) -> io::Result<Vec<Blob>> {
        self.parts.list()
    }

    fn evict(&self, blob: Blob) -> io::Result<()> {
        fs::remove_file(self.parts.path(blob))
    }

    fn announce(&self, id: SandboxId) {
        let _ = self.hypervisor.announce(&id.to_string());
    }

    async fn run(
        &self,
        id: SandboxId,
        launch: Launch,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        let collect = match &launch.task.outputs[..] {
            [] => Collect::Nothing,
            globs => Collect::Globs(globs.to_vec()),
        };
        self.run_collecting(id, launch, collect, stop).await
    }

    fn tails(&self, id: SandboxId, after: [u64; 2], max_bytes: u64) -> [Tail; 2] {
        let paths = self.hypervisor.output_paths(&id.to_string());
        let Ok((stdout, stderr)) = paths else { return Default::default() };
        [(stdout, after[0]), (stderr, after[1])]
            .map(|(path, after)| outputs::tail(&path, after, max_bytes).unwrap_or_default())
    }

    fn run_time(&self, id: SandboxId) -> Option<RunTime> {
        let (started_at, elapsed) = self.hypervisor.run_time(&id.to_string())?;
        Some(RunTime { started_at: started_at.try_into().ok()?, elapsed })
    }

    fn host_use(&self) -> Option<HostUse> {
        host::parse(
            &fs::read_to_string("/proc/stat").ok()?,
            &fs::read_to_string("/proc/meminfo").ok()?,
        )
    }

    async fn adopt(
        &self,
        id: SandboxId,
        config: LiveFiles,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        self.collect(id, self.hypervisor.adopt(&id.to_string(), config, stop).await?).await
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(self.hypervisor.sandboxes()?.iter().filter_map(|id| id.parse().ok()).collect())
    }

    async fn release(&self, id: SandboxId) -> io::Result<()> {
        self.hypervisor.release(&id.to_string()).await
    }
}
