//! Runs one task in a VM on this machine, with no plan and no result in the bucket.

mod namespaces;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::SandboxId;
use client::Client;
use sandbox::{Collect, MAX_OUTPUT_BYTES};
use tempfile::TempDir;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use worker_daemon::{Exit, Launch, QemuSandboxes, RunError, Sandboxes};

use crate::failure::Failure;
use crate::folders;
use crate::machine::{Machine, Vms, check_arch};
use crate::streams::Streams;
pub(crate) use namespaces::Namespaces;

/// Between two looks at what the task has printed.
const PRINT_INTERVAL: Duration = Duration::from_millis(100);

/// Its VMs and all their files go with it.
pub(crate) struct Runner {
    client: Client,
    sandboxes: Arc<QemuSandboxes>,
    _folder: TempDir,
}

impl Runner {
    pub(crate) fn open(client: &Client, machine: &Machine) -> Result<Self, Failure> {
        let folder = folders::scratch()?;
        let sandboxes =
            machine.clone().for_one_boot().sandboxes(folder.path(), Vms::DieWithThisProcess)?;
        Ok(Self { client: client.clone(), sandboxes, _folder: folder })
    }

    /// Prints its output as it comes. `then` gets its end while its files are still there.
    pub(crate) async fn run<T>(
        &self,
        launch: Launch,
        collect: Collect,
        mut streams: Streams,
        then: impl FnOnce(Result<Exit, RunError>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        check_arch(launch.template.arch)?;
        for &part in launch.parts() {
            self.sandboxes.fetch(part, &self.client.bucket).await.map_err(Failure::unable)?;
        }
        let id: SandboxId = self.client.surroundings.id();
        // A name that the guest asked for could spell one.
        let has_secrets = !launch.terms.secrets.is_empty();
        let watch = async {
            let mut run =
                pin!(self.sandboxes.run_collecting(id, launch, collect, CancellationToken::new()));
            loop {
                let end = timeout(PRINT_INTERVAL, &mut run).await;
                streams.print(&self.sandboxes.tails(id, streams.printed, MAX_OUTPUT_BYTES))?;
                if let Ok(end) = end {
                    for refusal in
                        end.iter().flat_map(|exit| &exit.refusals).filter(|_| !has_secrets)
                    {
                        tracing::warn!("the network refused {refusal}");
                    }
                    return then(end);
                }
            }
        };
        let answer = watch.await;
        let _ = self.sandboxes.release(id).await;
        answer
    }
}
