//! A client of one worker. It uses no proxy, and trusts only the certificate that the worker's
//! status names.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::ResidentId;
use bucket_layout::resident::{Description, Door};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, future, stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, UPGRADE};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::frames::{self, Frame};
use crate::proxy::{self, Sender};
use crate::{Claim, News, Operation, Order, Refusal, Why, Wire, serving};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);

/// A worker may look for a new key in the bucket first.
const LINK_WITHIN: Duration = Duration::from_secs(6);

/// A worker answers sooner, if only to say that it is not done. But a fork it sees through.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const FORK_WITHIN: Duration = Duration::from_secs(3600);

/// The list of a full worker's sandboxes.
const MAX_ANSWER_BYTES: usize = 32 << 20;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// A worker, and a token for it.
pub struct Remote {
    /// Where it is.
    pub door: Door,
    /// What it is shown.
    pub token: String,
}

impl Remote {
    /// The sandboxes that the token is for.
    pub async fn list(&self) -> Result<Vec<Description>, Refusal> {
        self.ask(Method::GET, String::new(), Vec::new(), CONNECT_WITHIN).await
    }

    /// One sandbox.
    pub async fn show(&self, id: ResidentId) -> Result<Description, Refusal> {
        self.ask(Method::GET, format!("/{id}"), Vec::new(), CONNECT_WITHIN).await
    }

    /// Makes a pool's VM a sandbox.
    pub async fn claim(&self, claim: &Claim) -> Result<Description, Refusal> {
        let body = serde_json::to_vec(claim).map_err(Refusal::bad_request)?;
        self.ask(Method::POST, String::new(), body, ANSWER_WITHIN).await
    }

    /// Ends one.
    pub async fn destroy(&self, id: ResidentId) -> Result<Description, Refusal> {
        self.ask(Method::DELETE, format!("/{id}"), Vec::new(), CONNECT_WITHIN).await
    }

    /// Returns once it runs.
    pub async fn wake(&self, id: ResidentId) -> Result<Description, Refusal> {
        self.ask(Method::POST, format!("/{id}/wake"), Vec::new(), ANSWER_WITHIN).await
    }

    /// Returns once it has no VM.
    pub async fn hibernate(&self, id: ResidentId) -> Result<Description, Refusal> {
        self.ask(Method::POST, format!("/{id}/hibernate"), Vec::new(), ANSWER_WITHIN).await
    }

    /// Makes copies of one.
    pub async fn fork(&self, id: ResidentId, count: u32) -> Result<Vec<Description>, Refusal> {
        self.ask(Method::POST, format!("/{id}/fork?count={count}"), Vec::new(), FORK_WITHIN).await
    }

    /// Opens a channel, or takes one up again.
    pub async fn open(
        &self,
        id: ResidentId,
        operation: Operation,
        open: Order,
    ) -> Result<Wire, Refusal> {
        let (socket, address) = self.connect().await?;
        let url = format!("ws://{address}/v1/sandboxes/{id}/channels/{operation}");
        let mut request = url.into_client_request().map_err(Refusal::bad_request)?;
        request.headers_mut().insert(AUTHORIZATION, self.bearer()?);
        let config = WebSocketConfig::default().max_message_size(Some(frames::MAX_FRAME_BYTES));
        let upgrade = tokio_tungstenite::client_async_with_config(request, socket, Some(config));
        let (sink, source) = match timeout(ANSWER_WITHIN, upgrade)
            .await
            .map_err(Refusal::interrupted)?
        {
            Ok((socket, _)) => socket.split(),
            Err(tungstenite::Error::Http(answer)) => {
                return Err(refusal(answer.status(), answer.body().as_deref().unwrap_or_default()));
            }
            Err(error) => return Err(Refusal::interrupted(error)),
        };
        let mut orders = Box::pin(sink.sink_map_err(drop).with(|order| {
            future::ok(match frames::of_order(order) {
                Frame::Text(text) => Message::text(text),
                Frame::Binary(data) => Message::Binary(data),
            })
        }));
        let messages = stream::unfold(source, |mut source| async {
            Some((timeout(frames::SILENCE, source.next()).await.ok()??.ok()?, source))
        });
        let news = messages.filter_map(|message| {
            future::ready(match message {
                Message::Text(text) => frames::news_in(Frame::Text(text.as_str().to_owned())),
                Message::Binary(data) => frames::news_in(Frame::Binary(data)),
                _ => None,
            })
        });
        let mut news = news.boxed();
        let _ = orders.send(open).await;
        match news.next().await.transpose()? {
            Some(News::Opened { received }) => Ok(Wire { orders, news, received }),
            _ => Err(Refusal::interrupted("it was closed")),
        }
    }

    /// Opens a [link](crate::serving) for requests to services.
    pub async fn link(&self) -> Result<Sender, Refusal> {
        let (socket, address) = self.connect().await?;
        let request = Request::get(serving::PATH).header(HOST, address.to_string());
        let request = request.header(AUTHORIZATION, self.bearer()?).header(CONNECTION, "upgrade");
        let request = request.header(UPGRADE, serving::PROTOCOL).body(proxy::whole(""));
        let upgrade = async {
            let answer = proxy::handshake(socket).await?.send_request(request?).await?;
            let status = answer.status();
            if status != StatusCode::SWITCHING_PROTOCOLS {
                let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await?;
                return Ok(Err(refusal(status, &body.to_bytes())));
            }
            let link = proxy::handshake(TokioIo::new(hyper::upgrade::on(answer).await?)).await?;
            Ok::<_, Box<dyn Error + Send + Sync>>(Ok(link))
        };
        let late = |_| Refusal::interrupted("no answer");
        timeout(LINK_WITHIN, upgrade).await.map_err(late)?.map_err(Refusal::interrupted)?
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: String,
        body: Vec<u8>,
        within: Duration,
    ) -> Result<T, Refusal> {
        let (socket, address) = self.connect().await?;
        let request = Request::builder().method(method).uri(format!("/v1/sandboxes{path}"));
        let request =
            request.header(HOST, address.to_string()).header(AUTHORIZATION, self.bearer()?);
        let request =
            request.header(CONTENT_TYPE, "application/json").body(Full::new(Bytes::from(body)));
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request?).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>((head.status, body))
        };
        match timeout(within, exchange)
            .await
            .map_err(|_| Refusal::interrupted("no answer"))?
            .map_err(Refusal::interrupted)?
        {
            (status, body) if status.is_success() => {
                serde_json::from_slice(&body).map_err(Refusal::interrupted)
            }
            (status, body) => Err(refusal(status, &body)),
        }
    }

    fn bearer(&self) -> Result<hyper::header::HeaderValue, Refusal> {
        format!("Bearer {}", self.token)
            .parse()
            .map_err(|_| Refusal::bad_request("the token is not a JWT"))
    }

    async fn connect(&self) -> Result<(Box<dyn Socket>, SocketAddr), Refusal> {
        let Door { url, certificate } = &self.door;
        let connecting = async {
            let address: SocketAddr = url.split_once("://").unwrap_or_default().1.parse()?;
            if certificate.is_none() && !address.ip().is_loopback() {
                return Err("it is neither on loopback nor behind TLS".into());
            }
            let socket = TcpStream::connect(address).await?;
            proxy::tune(&socket)?;
            let Some(certificate) = certificate else {
                return Ok((Box::new(socket) as Box<dyn Socket>, address));
            };
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
            let config = ClientConfig::builder_with_provider(default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
            let socket =
                TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket).await?;
            Ok::<_, Box<dyn Error + Send + Sync>>((Box::new(socket) as _, address))
        };
        let connected =
            timeout(CONNECT_WITHIN, connecting).await.unwrap_or_else(|_| Err("no answer".into()));
        connected.map_err(|cause| {
            Refusal::new(Why::Unreachable, format!("cannot reach its worker at {url}: {cause}"))
        })
    }
}

fn refusal(status: StatusCode, body: &[u8]) -> Refusal {
    let foreign = |_| {
        Refusal::new(Why::Unreachable, format!("something other than its worker answered {status}"))
    };
    serde_json::from_slice(body).unwrap_or_else(foreign)
}
