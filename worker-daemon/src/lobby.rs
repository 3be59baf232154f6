//! Where requests to services get their seats in instances.
//!
//! It has a lock of its own, which is never held over a disk or a VM. So a request to a service that
//! runs waits for nothing that the rest of the worker does. It only notes what is wanted; `reconcile`
//! starts and ends instances.

mod hosted;
mod instance;
mod scaling;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bucket_layout::service::Spec;
use bucket_layout::{SandboxId, ServiceId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use worker_api::proxy::Spares;
use worker_api::serving::{Decline, Target};

use self::hosted::Turn;
pub(crate) use self::hosted::{Hosted, Obstacle, Trial};
pub(crate) use self::instance::{Instance, Phase};
pub(crate) use self::scaling::Need;
use crate::Desk;

/// Between two looks at whether the last requests are over.
const CLOSING_POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Lobby {
    services: Mutex<Services>,
    /// For `reconcile`.
    pub(crate) news: Notify,
}

#[derive(Default)]
pub(crate) struct Services {
    pub(crate) by_id: BTreeMap<ServiceId, Hosted>,
    /// The worker is draining or stopping.
    pub(crate) is_closed: bool,
}

/// One request's place in an instance, until this is dropped.
pub struct Seat {
    /// Which instance.
    pub vm: SandboxId,
    /// Which deployment.
    pub spec: Arc<Spec>,
    /// The request has waited for a start.
    pub is_cold: bool,
    pub(crate) load: u32,
    pub(crate) spares: Arc<Spares>,
    lobby: Arc<Lobby>,
    service: ServiceId,
    asked_at: Instant,
}

/// A request's place in its service's queue, until this is dropped.
struct Ticket<'a>(&'a Lobby, ServiceId, Arc<Notify>);

impl Desk {
    /// Waits for a place in one of a service's instances.
    pub async fn seat(&self, target: Target) -> Result<Seat, Decline> {
        self.daemon().await.lobby.seat(target, true).await
    }
}

impl Lobby {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Services> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A seat that is not `for_request` only shows that an instance runs, and counts for nothing.
    pub(crate) async fn seat(
        self: &Arc<Self>,
        target: Target,
        for_request: bool,
    ) -> Result<Seat, Decline> {
        let (service, asked_at) = (target.service, Instant::now());
        let (mut ticket, mut is_cold) = (None::<Ticket>, false);
        loop {
            let (until, call) = {
                let Services { by_id, is_closed: false } = &mut *self.lock() else {
                    return Err(Decline::Unable);
                };
                let hosted = by_id.entry(service).or_insert_with(Hosted::new);
                if ticket.is_none() {
                    hosted.note_request(target);
                }
                let load = hosted.load().filter(|_| ticket.is_none()).unwrap_or(100);
                is_cold |= !hosted.has_server();
                let turn = hosted.turn(ticket.as_ref().map(|it| &it.2), asked_at, for_request);
                self.pass_news(hosted);
                match turn {
                    Turn::Seated(vm, spec, spares) => {
                        let (lobby, load) = (self.clone(), if is_cold { 0 } else { load });
                        return Ok(Seat {
                            vm,
                            spec,
                            is_cold,
                            load,
                            spares,
                            lobby,
                            service,
                            asked_at,
                        });
                    }
                    Turn::Declined(decline) => {
                        hosted.traffic.failed +=
                            u64::from(for_request && decline == Decline::Broken);
                        hosted.traffic.refused +=
                            u64::from(for_request && decline != Decline::Broken);
                        return Err(decline);
                    }
                    Turn::Wait(until) => {
                        let join = || Ticket(self, service, hosted.join_queue(asked_at));
                        (until, ticket.get_or_insert_with(join).2.clone())
                    }
                }
            };
            let _ = timeout_at(until, call.notified()).await;
        }
    }

    /// Sends every request that has no seat elsewhere.
    pub(crate) fn close(&self) {
        let mut services = self.lock();
        if !std::mem::replace(&mut services.is_closed, true) {
            services.by_id.values().for_each(Hosted::call_next);
        }
    }

    pub(crate) async fn until_unused(&self) {
        while self.lock().by_id.values().any(|hosted| hosted.busy() > 0) {
            sleep(CLOSING_POLL).await;
        }
    }

    pub(crate) fn with(&self, id: ServiceId, change: impl FnOnce(&mut Hosted)) {
        if let Some(hosted) = self.lock().by_id.get_mut(&id) {
            change(hosted);
            hosted.call_next();
            self.pass_news(hosted);
        }
    }

    fn pass_news(&self, hosted: &mut Hosted) {
        if std::mem::take(&mut hosted.has_news) {
            self.news.notify_one();
        }
    }
}

impl Seat {
    /// Counts what came of the request: an answer has begun, or none will.
    pub fn note(&self, outcome: Result<(), Decline>) {
        let took = self.asked_at.elapsed();
        self.lobby
            .with(self.service, |hosted| hosted.note_outcome(self.vm, outcome, self.is_cold, took));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.with(self.service, |hosted| hosted.note_leaving(self.vm));
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.with(self.1, |hosted| hosted.leave_queue(&self.2));
    }
}
