//! What users do with long-lived sandboxes, through the real desk and the real inbox.
//!
//! They ask every worker in turn, deposed ones too, which is more than the real client dares.

mod seeds;
mod stories;

use std::sync::Arc;
use std::time::Duration;

use bucket_layout::request::Request;
use bucket_layout::resident::{Description, PlannedResident, Pool, PoolsRecord, Shape, Spec, Wish};
use bucket_layout::store::When;
use bucket_layout::template::TemplateRecord;
use bucket_layout::{Cpus, Mebibytes, ResidentId, keys};
use client::{CellWatcher, Client, Error};
use tokio::time::timeout;
use worker_api::{Claim, Refusal, Why};
use worker_daemon::Desk;

use crate::cell::{Cell, Machine, cell_name, minutes, seconds};
use crate::node::Affliction;

/// How long a user waits for one worker's answer.
const PATIENCE: Duration = seconds(10);

impl Machine {
    /// A request to its daemon, which may die at any point of it.
    pub(crate) async fn ask<T>(
        &self,
        call: impl AsyncFnOnce(Desk) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let desk = self.desk.lock().unwrap().clone().filter(|_| !self.has(Affliction::Frozen));
        let (life, desk) = desk.ok_or_else(|| Refusal::new(Why::Unreachable, "no answer"))?;
        let cut_off = Refusal::interrupted("no answer");
        tokio::select! {
            biased;
            () = life.until_over() => Err(cut_off),
            answer = timeout(PATIENCE, call(desk)) => answer.unwrap_or(Err(cut_off)),
        }
    }

    async fn claim(&self, claim: &Claim) -> Result<ResidentId, Refusal> {
        self.ask(async |desk| desk.claim(claim.clone()).await).await
    }

    /// Wakes it, as `exec` does, and changes its memory.
    async fn write(&self, id: ResidentId) -> Result<u64, Refusal> {
        let (vm, _visit) = self.ask(async |desk| desk.visit(id, true).await).await?;
        let memory = self.host.lock().unwrap().lodgers.get_mut(&vm).and_then(|it| it.write());
        let memory = memory.ok_or_else(|| Refusal::interrupted("its VM does not run"))?;
        self.world.lock().referee.sees_resident_write(id, vm, memory);
        Ok(memory)
    }

    async fn hibernate(&self, id: ResidentId) -> Result<(), Refusal> {
        self.ask(async |desk| desk.hibernate(id).await.map(drop)).await
    }

    async fn fork(&self, id: ResidentId, count: u32) -> Result<Vec<ResidentId>, Refusal> {
        let copies = self.ask(async |desk| desk.fork(id, count).await).await?;
        // A power cut may take one that its user is told is not safe yet.
        let is_at_risk = |it: &Description| {
            it.reason.as_ref().is_some_and(|it| it.contains("only on its worker"))
        };
        Ok(copies.into_iter().filter(|it| !is_at_risk(it)).map(|copy| copy.id).collect())
    }

    async fn destroy(&self, id: ResidentId) -> Result<(), Refusal> {
        self.ask(async |desk| desk.destroy(id).await).await?;
        self.world.lock().referee.sees_destroy(id, &self.name);
        Ok(())
    }

    fn lodgers(&self) -> usize {
        self.host.lock().unwrap().lodgers.len()
    }
}

impl Cell {
    /// Of one CPU, and a new id.
    fn claim_for(&self, idle_seconds: u64) -> Claim {
        Claim {
            id: Some(self.client.surroundings.id()),
            cpus: Some(Cpus(1)),
            memory_mib: Some(Mebibytes(1024)),
            idle_seconds: Some(idle_seconds),
            ..Claim::of("template".parse().unwrap())
        }
    }

    async fn spec_for(&self, client: &Client, claim: &Claim) -> Result<Arc<Spec>, Error> {
        let record = client.bucket.read::<TemplateRecord>(&keys::template(&claim.template)).await?;
        let build = record.and_then(|record| record.current);
        let template = build.ok_or_else(|| Error::Unable("no template".into()))?.template;
        let shape = Shape { name: claim.template.clone(), template, size: claim.size() };
        Ok(claim.clone().into_spec(claim.id.unwrap(), shape, client.surroundings.now())?.into())
    }

    async fn post_create(&self, client: &Client, claim: &Claim) -> Result<ResidentId, Error> {
        let spec = self.spec_for(client, claim).await?;
        self.wish(client, spec.id, Wish::Create(spec.clone())).await.map(|()| spec.id)
    }

    async fn wish(&self, client: &Client, id: ResidentId, wish: Wish) -> Result<(), Error> {
        client.post(&cell_name(), &Request::Resident(id, wish)).await
    }

    pub(crate) async fn set_pool(&self, count: u32) {
        let (claim, client) = (self.claim_for(0), &self.client);
        let pool = Pool { count, size: claim.size(), network: Vec::new() };
        let record =
            PoolsRecord { pools: [(claim.template, pool)].into(), write: client.surroundings.id() };
        client
            .bucket
            .write(&keys::residents::pools(&cell_name()), &record, When::Always)
            .await
            .unwrap();
    }

    async fn planned(&self, id: ResidentId) -> Option<PlannedResident> {
        let view = CellWatcher::new(&self.client, &cell_name()).look().await.ok()?;
        view.plan.residents.get(&id).cloned()
    }

    async fn is_lost(&self, id: ResidentId) -> bool {
        self.planned(id).await.is_some_and(|it| it.is_lost())
    }

    /// Of whichever worker has it. One that the planner holds is asked to wake.
    async fn write(&self, id: ResidentId) -> Option<u64> {
        for worker in &self.workers {
            if let Ok(memory) = worker.write(id).await {
                return Some(memory);
            }
        }
        let unheld = self.planned(id).await.filter(|it| it.holder.is_none() && !it.wants_room())?;
        let _ = self.wish(&self.client, id, Wish::Wake(unheld.account.tenure)).await;
        None
    }

    async fn until_written(&self, id: ResidentId) -> u64 {
        self.until("a write", minutes(10), async || self.write(id).await.is_some()).await;
        self.referee(|it| it.biography(id)).memory.unwrap()
    }

    async fn migrate(&self, id: ResidentId, to: &Machine) {
        if let Some(planned) = self.planned(id).await {
            let wish = Wish::Move(planned.account.tenure, to.name.parse().unwrap());
            let _ = self.wish(&self.client, id, wish).await;
        }
    }

    async fn revive(&self, id: ResidentId) {
        if let Some(lost) = self.planned(id).await.filter(PlannedResident::is_lost) {
            self.world.lock().referee.sees_revival(id);
            let _ = self.wish(&self.client, id, Wish::Revive(lost.account.tenure)).await;
        }
    }

    /// The worker on which it runs.
    fn host_of(&self, id: ResidentId) -> Option<&Machine> {
        let running = self.referee(|it| it.biography(id)).running;
        self.workers.iter().find(|worker| running.values().any(|name| *name == worker.name))
    }

    pub(crate) fn lodgers(&self) -> usize {
        self.workers.iter().map(Machine::lodgers).sum()
    }

    fn checkpoints(&self) -> usize {
        self.keys_below(&keys::residents::checkpoints(&cell_name()))
    }
}
