//! What users and gateways do with services, through the real client and the real desk.

mod seeds;
mod stories;

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::SandboxId;
use bucket_layout::service::{Service, Spec};
use client::job_file::ServiceFile;
use client::services::{Deployed, Services};
use client::{Client, Error};
use tokio::time::sleep;
use worker_api::serving::{Decline, Target};

use crate::cell::{Cell, Machine, cell_name, minutes};

/// Who answered a request.
#[derive(Debug)]
struct Answer {
    vm: SandboxId,
    spec: Arc<Spec>,
    is_cold: bool,
}

impl Answer {
    /// The argument of its server's command.
    fn version(&self) -> &str {
        &self.spec.program.argv[1]
    }
}

impl Machine {
    /// One that takes so long in its instance.
    async fn request(&self, target: Target, takes: Duration) -> Result<Answer, Decline> {
        let seat = self.ask(async |desk| Ok(desk.seat(target).await)).await;
        let seat = seat.unwrap_or(Err(Decline::Unable))?;
        sleep(takes).await;
        let lodger = self.host.lock().unwrap().lodgers.get(&seat.vm).cloned();
        let outcome =
            lodger.filter(|it| !it.vanished.is_cancelled()).map(drop).ok_or(Decline::Broken);
        seat.note(outcome);
        outcome?;
        self.world.lock().referee.sees_served(seat.vm);
        Ok(Answer { vm: seat.vm, spec: seat.spec.clone(), is_cold: seat.is_cold })
    }
}

impl Cell {
    /// `command` is how its server starts, and its version. `settings` are further lines of its file.
    async fn post_deploy(
        &self,
        client: &Client,
        name: &str,
        command: &str,
        settings: &str,
    ) -> Result<Deployed, Error> {
        let (scratch, words) = (tempfile::tempdir()?, Vec::from_iter(command.split(' ')));
        let path = scratch.path().join("service.toml");
        let head = format!("name = '{name}'\ntemplate = 'template'\nport = 80\nhosts = ['{name}']");
        std::fs::write(&path, format!("{head}\ncommand = {words:?}\n{settings}"))?;
        let services = Services { client, cell: &cell_name() };
        let packed = services.pack(&ServiceFile::load(&path)?, scratch.path()).await?;
        Ok(services.deploy(&[packed]).await?.remove(0))
    }

    /// Returns once its trial is over.
    async fn deploy(&self, name: &str, command: &str, settings: &str) -> Service {
        self.post_deploy(&self.client, name, command, settings).await.unwrap();
        self.until("the trial", minutes(5), async || {
            self.service(name).await.unwrap().trial.is_none()
        })
        .await;
        self.service(name).await.unwrap()
    }

    async fn service(&self, name: &str) -> Option<Service> {
        self.client
            .bucket
            .directory(&cell_name())
            .await
            .ok()??
            .record
            .services
            .remove(&name.parse().unwrap())
    }
}

/// What a gateway says that gives one worker all the service's instances.
fn target(service: &Service) -> Target {
    let current = service.current.as_ref().unwrap();
    Target {
        service: service.id,
        deployment: current.reference,
        share: current.limits.max_instances,
    }
}
