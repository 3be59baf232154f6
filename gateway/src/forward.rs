//! Takes one request to a worker, and to another if that is safe.
//!
//! | What happened | It is sent again |
//! |---|---|
//! | No link, or the worker declined it | Always. It has reached no instance. |
//! | The link broke, or the worker died | If it is a `GET`, a `HEAD` or an `OPTIONS` |
//! | The service failed or took too long | Never. It might do that to every instance. |

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bucket_layout::service::Deployment;
use bucket_layout::{Served, Vital};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tokio::time::Instant;
use worker_api::proxy::{self, Body, Sender};
use worker_api::serving::{Ask, Decline, Note, Reply, Target};

use crate::Gateway;
use crate::lanes::Pick;
use crate::listen::{MAX_CONNECTIONS, Visitor};
use crate::request::{Content, Refusal, rewrite};
use crate::routes::Service;
use crate::worker::Worker;

/// Of one request, at any workers.
const MAX_TRIES: usize = 6;

/// A service's requests beyond what its instances can have under way. A worker's queue is as long.
const MAX_WAITING: u32 = 256;

/// So that no tenant has every connection.
const MAX_OF_TENANT: u32 = MAX_CONNECTIONS / 2;

pub(crate) async fn answer(
    gateway: &Gateway,
    visitor: &Arc<Visitor>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let began = Instant::now();
    let (answer, served) = forward(gateway, visitor, request).await.unwrap_or_else(Refusal::answer);
    gateway.config.surroundings.tell(Vital::Request(served, began.elapsed()));
    Ok(answer)
}

async fn forward(
    Gateway { config, routes }: &Gateway,
    visitor: &Arc<Visitor>,
    mut request: Request<Incoming>,
) -> Result<(Response<Body>, Served), Refusal> {
    let upgrade = proxy::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let ((mut head, body), routes) = (request.into_parts(), routes.load_full());
    let host = rewrite(&mut head, visitor.address, config.is_behind_proxy)?;
    let unknown = if routes.is_known { Refusal::UnknownHost } else { Refusal::Unavailable };
    let service = routes.find(&host, head.uri.path()).ok_or(unknown)?;
    let deployment = service.deployment.as_ref().ok_or(Refusal::Unavailable)?;
    let mut content = Content::of(&mut head, body).await?;
    let admission = Admission::of(service, deployment, visitor)?;

    let (mut declined, mut refusal) = (Vec::new(), Refusal::Unavailable);
    for _ in 0..MAX_TRIES {
        let is_candidate =
            |it: &&Arc<Worker>| it.is_up() && !declined.iter().any(|other| Arc::ptr_eq(it, other));
        let candidates = Vec::from_iter(routes.order(service).iter().filter(is_candidate));
        let Some(passage) = Passage::choose(service, deployment, &candidates) else { break };
        let sent = passage.send(&head, &mut content).await;
        if matches!(sent, Err(Mishap::Unsent | Mishap::Lost)) {
            passage.worker.doubt();
        }
        let (answer, link, is_cold) = match sent {
            Ok(sent) => sent,
            Err(Mishap::Unsent | Mishap::Declined(Decline::Expired)) => continue,
            Err(Mishap::Lost)
                if proxy::is_repeatable(&head.method) && matches!(content, Content::Kept(_)) =>
            {
                refusal = Refusal::Broken;
                continue;
            }
            Err(Mishap::Declined(Decline::Unable)) => {
                service.lanes().shun(&passage.worker.name);
                declined.push(passage.worker.clone());
                continue;
            }
            Err(Mishap::Declined(Decline::Overloaded)) => return Err(Refusal::Overloaded),
            Err(Mishap::Declined(Decline::TimedOut)) => return Err(Refusal::TimedOut),
            Err(Mishap::Declined(Decline::Broken) | Mishap::Lost) => return Err(Refusal::Broken),
        };
        let served = if is_cold { Served::Cold } else { Served::Warm };
        let shown =
            config.shows_workers.then(|| HeaderValue::try_from(passage.worker.name.as_str()).ok());
        // Both last until the whole answer has gone.
        let then = move |link: Option<Sender>| {
            let (passage, _admission) = (passage, admission);
            link.into_iter().for_each(|link| passage.worker.keep(link));
        };
        let mut answer = proxy::pass_on(answer, link, upgrade, then).ok_or(Refusal::Broken)?;
        if let Some(worker) = shown.flatten() {
            answer.headers_mut().insert("holdfast-worker", worker);
            answer
                .headers_mut()
                .insert("holdfast-start", HeaderValue::from_static(served.as_str()));
        }
        return Ok((answer, served));
    }
    Err(refusal)
}

/// Counts a request toward its service's and its tenant's limits, and keeps its connection its place.
struct Admission {
    service: Arc<Service>,
    _visitor: Arc<Visitor>,
}

impl Admission {
    fn of(
        service: &Arc<Service>,
        Deployment { limits, .. }: &Deployment,
        visitor: &Arc<Visitor>,
    ) -> Result<Self, Refusal> {
        let [own, of_tenant] =
            service.under_way.each_ref().map(|count| count.fetch_add(1, Relaxed));
        let this = Self { service: service.clone(), _visitor: visitor.clone() };
        let most =
            limits.max_instances.saturating_mul(limits.max_connections).saturating_add(MAX_WAITING);
        if own < most && of_tenant < MAX_OF_TENANT { Ok(this) } else { Err(Refusal::Overloaded) }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.service.under_way.iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
    }
}

/// One try at one worker.
struct Passage {
    service: Arc<Service>,
    worker: Arc<Worker>,
    target: Target,
}

enum Mishap {
    /// It has not left this gateway.
    Unsent,
    /// It may have reached an instance.
    Lost,
    Declined(Decline),
}

impl Passage {
    fn choose(
        service: &Arc<Service>,
        deployment: &Deployment,
        candidates: &[&Arc<Worker>],
    ) -> Option<Self> {
        let names = Vec::from_iter(candidates.iter().map(|it| &it.name));
        let (chosen, cold) = service.lanes().pick(&names, &deployment.limits)?;
        let target = |Pick { share, .. }| Target {
            service: service.id,
            deployment: deployment.reference,
            share,
        };
        if let Some(cold) = cold {
            tokio::spawn(warm(service.clone(), candidates[cold.at].clone(), target(cold)));
        }
        Some(Self {
            service: service.clone(),
            worker: candidates[chosen.at].clone(),
            target: target(chosen),
        })
    }

    /// The start of the service's answer, the link that has the rest, and whether it was a cold start.
    async fn send(
        &self,
        head: &Parts,
        content: &mut Content,
    ) -> Result<(Response<Incoming>, Sender, bool), Mishap> {
        let worker = &self.worker;
        let mut link = worker.link().await.ok_or(Mishap::Unsent)?;
        if let Content::Streamed(_) = content {
            match worker.unless_dead(Worker::ask(&mut link, Ask::Hold(self.target))).await.flatten()
            {
                Some(Reply::Declined(decline)) => return Err(Mishap::Declined(decline)),
                reply => drop(reply.ok_or(Mishap::Unsent)?),
            }
        }
        let mut request = Request::from_parts(head.clone(), content.take().ok_or(Mishap::Lost)?);
        Ask::Serve(self.target).attach(request.headers_mut());
        let mut answer = match worker.unless_dead(link.try_send_request(request)).await {
            Some(Ok(answer)) => answer,
            Some(Err(error)) if error.message().is_some() => return Err(Mishap::Unsent),
            _ => return Err(Mishap::Lost),
        };
        match Reply::detach(answer.headers_mut()) {
            Some(Reply::Served { is_cold, load }) => {
                self.service.lanes().hear(&worker.name, load);
                Ok((answer, link, is_cold))
            }
            Some(Reply::Declined(decline)) => {
                let worker = worker.clone();
                proxy::pass_on(answer, link, None, move |link| {
                    link.into_iter().for_each(|it| worker.keep(it))
                });
                Err(Mishap::Declined(decline))
            }
            _ => Err(Mishap::Lost),
        }
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        self.service.lanes().end_request(&self.worker.name);
    }
}

async fn warm(service: Arc<Service>, worker: Arc<Worker>, target: Target) {
    let asking = async {
        let mut link = worker.link().await?;
        Worker::ask(&mut link, Ask::Warm(target)).await.inspect(|_| worker.keep(link))
    };
    let reply = worker.unless_dead(asking).await.flatten();
    let mut lanes = service.lanes();
    match reply {
        Some(Reply::Done) => lanes.hear(&worker.name, 0),
        Some(Reply::Declined(Decline::Overloaded)) => lanes.hear(&worker.name, 100),
        _ => lanes.shun(&worker.name),
    }
    lanes.end_warming(&worker.name);
}
