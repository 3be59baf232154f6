//! The VMs of services, as real ones.

use std::{fs, io};

use async_trait::async_trait;
use bucket_layout::service::{Source, Spec};
use bucket_layout::{Blob, SandboxId};
use sandbox::{Binding, Inputs, LiveFiles, Provenance, RunError, Server, Stream};
use tokio::io::DuplexStream;

use super::QemuResidents;
use crate::{Origin, ServiceVms, Sign};

// Neither crate knows the other, and all that a user may deploy must fit a guest's disk.
const _: () = assert!(bucket_layout::service::MAX_CODE_BYTES <= sandbox::MAX_CODE_BYTES);

impl QemuResidents {
    pub(crate) fn dial(&self, vm: SandboxId, port: u16) -> Option<DuplexStream> {
        Some(self.known(vm)?.dial(port))
    }

    fn server(&self, spec: &Spec, live: LiveFiles) -> Result<Server, RunError> {
        let Spec { shape, terms, code, program, limits, .. } = spec;
        let mut env = program.env.clone();
        env.entry("PORT".to_owned()).or_insert_with(|| program.port.to_string());
        let secrets = self.host.secrets.values(terms).map_err(RunError::Host)?;
        let (workdir, user) = (program.workdir.clone(), program.user.clone());
        // Its server keeps the first instance's name in any case. Linux allows 64 bytes.
        let (hostname, network) = (format!("{:.63}", spec.name), terms.network.clone());
        Ok(Server {
            identity: spec.identity().to_string(),
            machine: self.machine(shape),
            binding: Binding { hostname, env, secrets, live, network, workdir, user },
            argv: program.argv.clone(),
            code: code.as_ref().map(|it| Inputs {
                image: self.host.parts.path(it.part.blob),
                places: it.places.clone(),
            }),
            port: program.port,
            start_timeout: limits.start_timeout,
        })
    }

    async fn try_serving(
        &self,
        vm: SandboxId,
        spec: &Spec,
        origin: Origin,
        config: LiveFiles,
        tell: &(dyn Fn(Sign) + Send + Sync),
    ) -> Result<std::convert::Infallible, RunError> {
        let server = self.server(spec, config)?;
        let provenance = match origin {
            Origin::New => self.host.touch(spec.parts()).map(|()| Provenance::New)?,
            Origin::Pooled => Provenance::Pooled(self.handle(vm).await?),
            Origin::Adopted => Provenance::Adopted,
        };
        let hear = |sign| match sign {
            sandbox::Sign::Listening(resident) => {
                self.own(vm, resident);
                tell(Sign::Listening);
            }
            sandbox::Sign::Printed(Stream::Stdout, data) => {
                tell(Sign::Printed(Source::Stdout, data))
            }
            sandbox::Sign::Printed(Stream::Stderr, data) => {
                tell(Sign::Printed(Source::Stderr, data))
            }
        };
        let (id, hypervisor) = (vm.to_string(), &self.host.hypervisor);
        hypervisor.serve(&id, (&server, provenance), self.max_snapshot_bytes, hear).await
    }
}

#[async_trait]
impl ServiceVms for QemuResidents {
    fn read(&self, part: Blob) -> io::Result<Vec<u8>> {
        self.host.parts.touch(part);
        fs::read(self.host.parts.path(part))
    }

    fn has_snapshot(&self, spec: &Spec) -> bool {
        let server = self.server(spec, LiveFiles::new());
        server.is_ok_and(|server| self.host.hypervisor.has_snapshot(&server))
    }

    async fn serve(
        &self,
        vm: SandboxId,
        spec: &Spec,
        origin: Origin,
        config: LiveFiles,
        tell: &(dyn Fn(Sign) + Send + Sync),
    ) -> RunError {
        let Err(ending) = self.try_serving(vm, spec, origin, config, tell).await;
        ending
    }
}
