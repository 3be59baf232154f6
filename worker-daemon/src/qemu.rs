//! Sandboxes as real VMs.

mod images;

use std::io;
use std::path::Path;

use async_trait::async_trait;
use bucket_layout::template::Template;
use bucket_layout::{Bucket, Resources, SandboxId, Task, keys};
use sandbox::{Command, Hypervisor, Machine, RunError};
use tokio_util::sync::CancellationToken;

use crate::disk::map;
use crate::sandboxes::{Exit, Output, Sandboxes};
use images::Images;

/// A hypervisor, and the templates that it boots.
pub struct QemuSandboxes {
    hypervisor: Hypervisor,
    images: Images,
}

impl QemuSandboxes {
    /// Keeps templates in `images`, which no other process may use.
    pub fn new(hypervisor: Hypervisor, images: &Path) -> io::Result<Self> {
        Ok(Self { hypervisor, images: Images::open(images)? })
    }
}

#[async_trait]
impl Sandboxes for QemuSandboxes {
    async fn fetch(&self, template: &Template, bucket: &Bucket) -> Result<(), String> {
        for blob in template.blobs() {
            self.images.fetch(bucket, &keys::template_blob(template, blob.digest), blob).await?;
        }
        Ok(())
    }

    async fn run(
        &self,
        id: SandboxId,
        template: &Template,
        resources: Resources,
        task: Task,
        stop: CancellationToken,
    ) -> Result<Exit, RunError> {
        if !template.blobs().iter().all(|blob| self.images.has(*blob)) {
            return Err(RunError::Host(format!(
                "the files of template {} have gone",
                template.name
            )));
        }
        let machine = Machine {
            digest: template.digest().to_string(),
            kernel: self.images.path(template.kernel),
            modules: self.images.path(template.modules),
            image: self.images.path(template.image),
            env: template.env.clone(),
            warm: template.warm.clone(),
            cpus: resources.cpus.0,
            memory_mib: resources.memory.0,
        };
        let command = Command {
            argv: task.command,
            env: task.env,
            stdin: task.stdin.into_bytes(),
            files: task.files.into_iter().map(|(path, text)| (path, text.into_bytes())).collect(),
            timeout: task.timeout,
        };
        collect(self.hypervisor.run(&id.to_string(), &machine, command, stop).await?)
    }

    async fn adopt(&self, id: SandboxId, stop: CancellationToken) -> Result<Exit, RunError> {
        collect(self.hypervisor.adopt(&id.to_string(), stop).await?)
    }

    fn list(&self) -> io::Result<Vec<SandboxId>> {
        Ok(self.hypervisor.sandboxes()?.iter().filter_map(|id| id.parse().ok()).collect())
    }

    async fn release(&self, id: SandboxId) -> io::Result<()> {
        self.hypervisor.release(&id.to_string()).await
    }
}

fn collect(exit: sandbox::Exit) -> Result<Exit, RunError> {
    let output = |output: sandbox::Output| match map(&output.path) {
        Ok(bytes) => Ok(Output { bytes, truncated: output.truncated }),
        Err(error) => {
            Err(RunError::Lost(format!("cannot read {}: {error}", output.path.display())))
        }
    };
    Ok(Exit {
        ending: exit.ending,
        stdout: output(exit.stdout)?,
        stderr: output(exit.stderr)?,
        accel: exit.accel.to_string(),
        started_at: exit.started_at.try_into().unwrap_or_default(),
        duration: exit.duration,
        cpu_used: exit.cpu_used,
        peak_memory_bytes: Some(exit.peak_memory_bytes).filter(|&bytes| bytes > 0),
    })
}
