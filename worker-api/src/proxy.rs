//! Passing HTTP on, as both a gateway and a worker do.

use std::error::Error;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;

/// Of a client's request line and headers. A link and a guest get as much again, for what is added.
pub const MAX_HEAD_BYTES: usize = 64 << 10;

/// Of one request or answer. hyper's default is 100.
pub const MAX_HEADERS: usize = 128;

/// Any body.
pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// The near end of a connection, which carries one exchange at a time.
pub type Sender = http1::SendRequest<Body>;

/// A body that is all there.
pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

/// Sends without delay, and finds out within half a minute that a silent peer's machine has gone.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(15))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepcnt(socket, 3)?;
    socket.set_nodelay(true)
}

/// Speaks HTTP on a connection, from a task of its own.
pub async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> hyper::Result<Sender> {
    let mut http = http1::Builder::new();
    http.max_buf_size(2 * MAX_HEAD_BYTES).max_headers(MAX_HEADERS + 8).title_case_headers(true);
    let (sender, connection) = http.handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Whether a request may be sent again although it may have arrived.
pub fn is_repeatable(method: &Method) -> bool {
    [Method::GET, Method::HEAD, Method::OPTIONS].contains(method)
}

/// Whether a message asks for a WebSocket, or agrees to one. No other upgrade is passed on.
pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Takes out the headers that are about one connection, and those that only Holdfast may write.
pub fn strip(headers: &mut HeaderMap) {
    const OF_ONE_HOP: [&str; 8] = [
        "connection",
        "expect",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let (is_upgrade, is_chunked) =
        (is_websocket(headers), headers.contains_key(header::TRANSFER_ENCODING));
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|it| it.to_str().ok());
    let listed = Vec::from_iter(listed.flat_map(|it| it.split(',')).map(str::trim));
    let unwanted = headers.keys().filter(|&name| match name.as_str() {
        "content-length" => is_chunked,
        "host" => false,
        name => {
            OF_ONE_HOP.contains(&name)
                || name.starts_with("holdfast-")
                || listed.iter().any(|it| it.eq_ignore_ascii_case(name))
        }
    });
    Vec::from_iter(unwanted.cloned()).into_iter().for_each(|name| drop(headers.remove(name)));
    if is_upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Makes an answer fit to go on to `client`, whose upgrade it may agree to. When all of it has gone,
/// `then` gets the connection if that can carry another. None if it is an upgrade that nobody asked for.
pub fn pass_on(
    mut answer: Response<Incoming>,
    mut sender: Sender,
    client: Option<OnUpgrade>,
    then: impl FnOnce(Option<Sender>) + Send + 'static,
) -> Option<Response<Body>> {
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client.filter(|_| is_websocket(answer.headers()))?;
        let server = hyper::upgrade::on(&mut answer);
        tokio::spawn(async move {
            if let Ok((client, server)) = tokio::try_join!(client, server) {
                splice(TokioIo::new(client), TokioIo::new(server)).await;
            }
            then(None);
        });
    } else {
        answer.headers_mut().remove(header::UPGRADE);
        tokio::spawn(async move { then(sender.ready().await.ok().map(|()| sender)) });
    }
    *answer.version_mut() = Version::HTTP_11;
    strip(answer.headers_mut());
    Some(answer.map(|body| body.map_err(Into::into).boxed_unsync()))
}

/// Until either side closes, so that neither can hold the other's place for ever.
async fn splice(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) {
    let (mut one, mut other) = (tokio::io::split(one), tokio::io::split(other));
    tokio::select! {
        _ = tokio::io::copy(&mut one.0, &mut other.1) => {}
        _ = tokio::io::copy(&mut other.0, &mut one.1) => {}
    }
}

/// Connections that wait for their next request.
#[derive(Default)]
pub struct Spares(Mutex<Vec<(Sender, Instant)>>);

impl Spares {
    /// Keeps one, unless there are `most` already.
    pub fn put(&self, sender: Sender, most: usize) {
        let mut spares = self.lock();
        if spares.len() < most {
            spares.push((sender, Instant::now()));
        }
    }

    /// The last to be used. Those that have waited for `longest` are closed.
    pub fn take(&self, longest: Duration) -> Option<Sender> {
        let mut spares = self.lock();
        spares.retain(|(sender, since)| sender.is_ready() && since.elapsed() < longest);
        spares.pop().map(|(sender, _)| sender)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Sender, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripped(headers: &[(&'static str, &'static str)]) -> Vec<String> {
        let pair = |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let mut headers = HeaderMap::from_iter(headers.iter().map(pair));
        strip(&mut headers);
        let mut left = Vec::from_iter(headers.iter().map(|(name, it)| format!("{name} {it:?}")));
        left.sort();
        left
    }

    #[test]
    fn nobody_can_speak_for_holdfast_or_frame_a_body_twice() {
        let forged = [
            ("Holdfast-Ask", "x"),
            ("connection", "Host, X-Private, close"),
            ("x-private", "1"),
            ("host", "a"),
            ("transfer-encoding", "chunked"),
            ("content-length", "3"),
            ("upgrade", "h2c"),
        ];
        assert_eq!(stripped(&forged), [r#"host "a""#]);
        let socket = [("connection", "keep-alive, Upgrade"), ("upgrade", "WebSocket")];
        assert_eq!(stripped(&socket), [r#"connection "upgrade""#, r#"upgrade "websocket""#]);
    }
}
