//! VMs of services. A server's command says how it starts: `listens`, `exits` or `hangs`.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bucket_layout::part::Part;
use bucket_layout::service::{Source, Spec};
use bucket_layout::{Blob, SandboxId, keys};
use tokio::time::sleep;
use worker_daemon::{LiveFiles, Origin, ResidentVms as _, RunError, ServiceVms, Sign};

use super::residents::ResidentVms;

/// For a server that has no snapshot.
pub(crate) const FIRST_START: Duration = Duration::from_secs(2);

#[async_trait]
impl ServiceVms for ResidentVms {
    /// A fake host keeps no content, so this looks past it.
    fn read(&self, part: Blob) -> io::Result<Vec<u8>> {
        let world = self.life.node.world.lock();
        let is_copy = |key| keys::part_copy(key).is_some_and(|(id, _)| id == Part::id_of(part));
        let found = world.objects.iter().find(|(key, _)| is_copy(key));
        found.map(|(_, it)| it.bytes.to_vec()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn has_snapshot(&self, spec: &Spec) -> bool {
        self.host().snapshots.contains(&spec.identity())
    }

    async fn serve(
        &self,
        vm: SandboxId,
        spec: &Spec,
        origin: Origin,
        _: LiveFiles,
        tell: &(dyn Fn(Sign) + Send + Sync),
    ) -> RunError {
        let serving = async {
            if origin == Origin::New {
                self.make(vm, &spec.shape, 0).await?;
            }
            if self.unpause(vm).await?.1 {
                self.life.node.world.lock().referee.sees_instance(vm);
            }
            if !self.has_snapshot(spec) {
                tell(Sign::Printed(Source::Stdout, b"starting\n".into()));
                sleep(FIRST_START).await;
                match spec.program.argv[0].as_str() {
                    "exits" => return Err(RunError::Template("its server exited".into())),
                    "hangs" => {
                        sleep(spec.limits.start_timeout).await;
                        return Err(RunError::Template("nothing listened".into()));
                    }
                    _ => self.host().snapshots.insert(spec.identity()),
                };
            }
            tell(Sign::Listening);
            Ok(RunError::Lost(self.ended(vm).await))
        };
        serving.await.unwrap_or_else(|error| error)
    }
}
