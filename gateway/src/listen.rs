//! Accepts clients' connections. When there are too many, one with no request under way makes room, so
//! that no number of slow or silent clients keeps another out.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use worker_api::proxy::{self, MAX_HEAD_BYTES, MAX_HEADERS};

use crate::{Gateway, forward};

/// With WebSockets.
pub(crate) const MAX_CONNECTIONS: u32 = 16_384;

/// For the next request's line and headers. A load balancer keeps a connection for a minute.
const HEAD_WITHIN: Duration = Duration::from_secs(75);

/// A client that sends nothing of its body, or takes nothing of its answer, for so long is cut off.
pub(crate) const STALL: Duration = Duration::from_secs(30);

/// For the requests that are under way when the gateway stops.
const FAREWELL: Duration = Duration::from_secs(10);

/// For a connection to make room.
const REST: Duration = Duration::from_millis(10);

/// One connection. Whoever holds this has a request of it under way, besides its own task.
pub(crate) struct Visitor {
    pub(crate) address: IpAddr,
    turned_away: CancellationToken,
    _place: OwnedSemaphorePermit,
}

pub(crate) struct Porter {
    places: Arc<Semaphore>,
}

impl Porter {
    pub(crate) fn new() -> Self {
        Self { places: Semaphore::new(MAX_CONNECTIONS as usize).into() }
    }

    pub(crate) fn connections(&self) -> u64 {
        u64::from(MAX_CONNECTIONS) - self.places.available_permits() as u64
    }

    pub(crate) async fn serve(
        &self,
        gateway: &Arc<Gateway>,
        listener: TcpListener,
        stop: CancellationToken,
    ) {
        stop.run_until_cancelled(self.keep_accepting(gateway, listener, &stop)).await;
        let _ = timeout(FAREWELL, self.places.acquire_many(MAX_CONNECTIONS)).await;
    }

    async fn keep_accepting(
        &self,
        gateway: &Arc<Gateway>,
        listener: TcpListener,
        stop: &CancellationToken,
    ) -> Infallible {
        let mut visitors = VecDeque::new();
        loop {
            // Accepting fails mostly for want of descriptors.
            let Ok((socket, peer)) = listener.accept().await else {
                turn_one_away(&mut visitors);
                sleep(REST).await;
                continue;
            };
            if self.places.available_permits() == 0 {
                turn_one_away(&mut visitors);
            }
            let Ok(Ok(_place)) = timeout(REST, self.places.clone().acquire_owned()).await else {
                continue;
            };
            let (address, turned_away) = (peer.ip().to_canonical(), CancellationToken::new());
            let visitor = Arc::new(Visitor { address, turned_away, _place });
            if visitors.len() >= 2 * MAX_CONNECTIONS as usize {
                visitors.retain(|it| it.strong_count() > 0);
            }
            visitors.push_back(Arc::downgrade(&visitor));
            tokio::spawn(talk(gateway.clone(), socket, visitor, stop.child_token()));
        }
    }
}

/// The oldest with no request under way. One that is passed over goes to the back.
fn turn_one_away(visitors: &mut VecDeque<Weak<Visitor>>) {
    for _ in 0..visitors.len() {
        match visitors.pop_front() {
            Some(busy) if busy.strong_count() > 1 => visitors.push_back(busy),
            other => {
                if let Some(idle) = other.and_then(|it| it.upgrade()) {
                    return idle.turned_away.cancel();
                }
            }
        }
    }
}

async fn talk(
    gateway: Arc<Gateway>,
    socket: TcpStream,
    visitor: Arc<Visitor>,
    stop: CancellationToken,
) -> io::Result<()> {
    proxy::tune(&socket)?;
    sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32)?;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).title_case_headers(true);
    http.max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
    let answer = service_fn(|request| forward::answer(&gateway, &visitor, request));
    let mut connection =
        std::pin::pin!(http.serve_connection(TokioIo::new(socket), answer).with_upgrades());
    tokio::select! {
        biased;
        ended = &mut connection => return ended.map_err(io::Error::other),
        () = visitor.turned_away.cancelled() => return Ok(()),
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
