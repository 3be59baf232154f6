//! Accepts connections. One that has shown no valid token is a stranger, and strangers cannot keep
//! anyone else out.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;

use super::{Server, routes};

/// Besides WebSockets, which each sandbox's own limit covers.
const MAX_CONNECTIONS: usize = 8_192;

/// The oldest makes way for one more.
const MAX_STRANGERS: usize = 512;

/// For a connection to show a valid token, and for each later request to begin.
const GREETING_WITHIN: Duration = Duration::from_secs(10);

/// Of a request's line and headers.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// After a failure to accept, which is mostly for want of descriptors.
const REST: Duration = Duration::from_millis(100);

/// A worker's own, signed by itself. Clients learn it from the bucket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certificate {
    /// Whose it is.
    pub address: IpAddr,
    /// In PEM.
    pub public: String,
    private: String,
}

impl Certificate {
    /// It does not expire.
    pub fn generate(address: IpAddr) -> io::Result<Self> {
        let made =
            rcgen::generate_simple_self_signed([address.to_string()]).map_err(io::Error::other)?;
        Ok(Self { address, public: made.cert.pem(), private: made.signing_key.serialize_pem() })
    }

    fn acceptor(&self) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
        let chain = vec![CertificateDer::from_pem_slice(self.public.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(self.private.as_bytes())?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
    }
}

/// Of one connection.
#[derive(Clone, Default)]
pub(super) struct Caller {
    /// Cancelled once it has shown a valid token, or has gone.
    pub(super) settled: CancellationToken,
    turned_away: CancellationToken,
}

impl Server {
    /// The work of serving, which never ends.
    pub fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        certificate: Option<&Certificate>,
    ) -> io::Result<impl Future<Output = Infallible> + use<>> {
        let tls = certificate.map(Certificate::acceptor).transpose().map_err(io::Error::other)?;
        Ok(keep_accepting(listener, tls, routes::router(self)))
    }
}

async fn keep_accepting(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> Infallible {
    let (places, mut strangers) =
        (Arc::new(Semaphore::new(MAX_CONNECTIONS)), VecDeque::<Caller>::new());
    loop {
        let (place, Ok((socket, _))) =
            (places.clone().acquire_owned().await, listener.accept().await)
        else {
            sleep(REST).await;
            continue;
        };
        strangers.retain(|caller| !caller.settled.is_cancelled());
        if strangers.len() >= MAX_STRANGERS {
            strangers.pop_front().inspect(|oldest| oldest.turned_away.cancel());
        }
        let caller = Caller::default();
        strangers.push_back(caller.clone());
        let talk = talk(socket, tls.clone(), router.clone().layer(Extension(caller.clone())));
        tokio::spawn(async move {
            let _held = (place, caller.settled.clone().drop_guard());
            tokio::select! {
                _ = talk => {}
                Err(_) = timeout(GREETING_WITHIN, caller.settled.cancelled()) => {}
                () = caller.turned_away.cancelled() => {}
            }
        });
    }
}

async fn talk(socket: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    worker_api::proxy::tune(&socket)?;
    match tls {
        Some(tls) => talk_http(tls.accept(socket).await?, router).await,
        None => talk_http(socket, router).await,
    }
}

async fn talk_http(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(GREETING_WITHIN).max_buf_size(MAX_HEAD_BYTES);
    let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
    connection.with_upgrades().await.map_err(io::Error::other)
}
