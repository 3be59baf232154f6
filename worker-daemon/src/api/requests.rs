//! Links from gateways, and the requests on them, each passed on to an instance.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{Request, Response, StatusCode};
use axum::response::IntoResponse;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioTimer;
use tokio::sync::Notify;
use tokio::time::timeout;
use worker_api::proxy::{self, Body, MAX_HEAD_BYTES, MAX_HEADERS, Sender};
use worker_api::serving::{Ask, Decline, Note, PROTOCOL, Reply};
use worker_api::{Operation, Refusal};

use super::guard::Bearer;
use super::{Answer, Server};
use crate::Seat;
use crate::daemon::Daemon;

/// For a link's next request. A gateway lets go of one sooner.
const LINK_IDLE: Duration = Duration::from_secs(120);

/// A server may close a connection that has waited longer, just as a request is sent on it. So only
/// one that can be repeated is sent on such a connection.
const SURELY_OPEN: Duration = Duration::from_secs(1);

/// One connection from a gateway.
struct Link {
    bearer: Bearer,
    daemon: Arc<Daemon>,
    /// For its next request.
    held: Mutex<Option<Seat>>,
}

pub(super) async fn upgrade(bearer: Bearer, mut request: axum::extract::Request) -> Answer {
    bearer.claims.permit(Operation::Serve)?;
    if request.headers().get(UPGRADE).is_none_or(|it| it != PROTOCOL) {
        return Err(
            Refusal::bad_request(format!("a gateway asks for `Upgrade: {PROTOCOL}`")).into()
        );
    }
    let (upgrade, daemon) = (hyper::upgrade::on(&mut request), bearer.server.desk.daemon().await);
    let link = Arc::new(Link { bearer, daemon, held: Mutex::default() });
    tokio::spawn(async move {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(LINK_IDLE).auto_date_header(false);
        http.max_buf_size(2 * MAX_HEAD_BYTES).max_headers(MAX_HEADERS + 8);
        let serve = service_fn(move |request| answer(link.clone(), request));
        http.serve_connection(upgrade.await?, serve).with_upgrades().await
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)])
        .into_response())
}

async fn answer(
    link: Arc<Link>,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (lobby, is_allowed) = (&link.daemon.lobby, link.bearer.is_still_valid(&link.daemon));
    let hold = |seat| {
        std::mem::replace(&mut *link.held.lock().unwrap_or_else(PoisonError::into_inner), seat)
    };
    let (ask, held) = (Ask::detach(request.headers_mut()), hold(None));
    let done = || (Response::new(proxy::whole("")), Reply::Done);
    let answered = async {
        match (ask.ok_or(Decline::Unable)?, held) {
            (Ask::Serve(_), Some(seat)) => serve(&link.bearer.server, seat, request).await,
            _ if !is_allowed => Err(Decline::Expired),
            (Ask::Serve(target), None) => {
                serve(&link.bearer.server, lobby.seat(target, true).await?, request).await
            }
            (Ask::Hold(target), _) => Ok((hold(Some(lobby.seat(target, true).await?)), done()).1),
            (Ask::Warm(target), _) => lobby.seat(target, false).await.map(|_| done()),
            (Ask::Ping, _) => Ok(done()),
        }
    };
    let (mut response, reply) = answered.await.unwrap_or_else(|it| (done().0, Reply::Declined(it)));
    reply.attach(response.headers_mut());
    if !is_allowed {
        response.headers_mut().insert(CONNECTION, "close".parse().expect("a word"));
    }
    Ok(response)
}

async fn serve(
    server: &Server,
    seat: Seat,
    mut request: Request<Incoming>,
) -> Result<(Response<Body>, Reply), Decline> {
    let client = proxy::is_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    let sent = send(server, &seat, request).await;
    seat.note(sent.as_ref().map(drop).map_err(|&decline| decline));
    let ((answer, sender), reply) =
        (sent?, Reply::Served { is_cold: seat.is_cold, load: seat.load });
    let most = seat.spec.limits.max_connections as usize;
    // The seat is held until then.
    let then = move |sender: Option<Sender>| {
        let seat = seat;
        sender.into_iter().for_each(|it| seat.spares.put(it, most));
    };
    Ok((proxy::pass_on(answer, sender, client, then).ok_or(Decline::Broken)?, reply))
}

async fn send(
    server: &Server,
    seat: &Seat,
    request: Request<Incoming>,
) -> Result<(Response<Incoming>, Sender), Decline> {
    let (head, body) = request.into_parts();
    let can_repeat = body.is_end_stream() && proxy::is_repeatable(&head.method);
    // An upload that goes on is no time-out.
    let progress = Arc::new(Notify::new());
    let noted = progress.clone();
    let mut body = Some(body.map_frame(move |frame| (noted.notify_one(), frame).1));
    let mut spare = seat.spares.take(if can_repeat { Duration::MAX } else { SURELY_OPEN });
    loop {
        let is_reused = spare.is_some();
        let mut sender = match spare.take() {
            Some(sender) => sender,
            None => {
                let socket =
                    server.vms.dial(seat.vm, seat.spec.program.port).ok_or(Decline::Broken)?;
                proxy::handshake(socket).await.map_err(|_| Decline::Broken)?
            }
        };
        let body = body
            .take()
            .map_or_else(|| proxy::whole(""), |it| it.map_err(Into::into).boxed_unsync());
        let mut sending =
            std::pin::pin!(sender.send_request(Request::from_parts(head.clone(), body)));
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut sending => break answer,
                moved = timeout(seat.spec.limits.timeout, progress.notified()) => moved.map_err(|_| Decline::TimedOut)?,
            }
        };
        match answer {
            Ok(answer) => return Ok((answer, sender)),
            Err(_) if is_reused && can_repeat => {}
            Err(_) => return Err(Decline::Broken),
        }
    }
}
