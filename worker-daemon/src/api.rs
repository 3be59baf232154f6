//! The HTTP API: a thin layer over the desk, and over the lines to guests.
//!
//! | Module | Job |
//! |---|---|
//! | `listen` | Connections, TLS, and the limits on both |
//! | `guard` | Tokens, and each sandbox's limit on requests |
//! | `routes` | Sandboxes as resources |
//! | `calls` | Commands and files as plain requests |
//! | `channel` | The same, and ports and terminals, over a WebSocket |
//! | `requests` | What gateways pass on to services |

mod calls;
mod channel;
mod guard;
mod listen;
mod requests;
mod routes;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use bucket_layout::ResidentId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use worker_api::{Refusal, Why};

pub use self::listen::Certificate;
use crate::{Desk, QemuResidents};

/// A request that is not done by then is told so, before any client or proxy gives up on it.
const PATIENCE: Duration = Duration::from_secs(50);

/// For a body of JSON to arrive.
const BODY_WITHIN: Duration = Duration::from_secs(30);

/// Serves one worker's API.
pub struct Server {
    desk: Desk,
    vms: Arc<QemuResidents>,
    /// How many requests are under way for each sandbox, and for none in particular.
    under_way: Mutex<BTreeMap<Option<ResidentId>, usize>>,
}

impl Server {
    /// Of the worker that is given the same desk and VMs.
    pub fn new(desk: Desk, vms: Arc<QemuResidents>) -> Arc<Self> {
        Arc::new(Self { desk, vms, under_way: Mutex::default() })
    }

    /// What it has asked for goes on.
    async fn patiently<T>(
        &self,
        id: ResidentId,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        if let Ok(done) = timeout(PATIENCE, work).await {
            return done;
        }
        let seen = self.desk.show(id).await?;
        let reason = seen
            .reason
            .unwrap_or_else(|| "its worker is busy, or cannot reach the bucket".to_owned());
        Err(Refusal::new(Why::Waiting, format!("it is {}: {reason}", seen.state)))
    }
}

/// A [`Refusal`], as an answer.
struct Refused(Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.why.status()).unwrap_or_default();
        let challenge = (self.0.why == Why::Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, json(&self.0)).into_response()
    }
}

type Answer = Result<Response, Refused>;

fn json(value: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], line(value)).into_response()
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data") + "\n"
}

async fn read_json<T: DeserializeOwned>(body: Body, max_bytes: usize) -> Result<T, Refusal> {
    let slow =
        |_| Refusal::new(Why::TooSlow, format!("the body took over {} s", BODY_WITHIN.as_secs()));
    let large = |_| {
        Refusal::new(
            Why::TooLarge,
            format!("the body is cut short, or over the limit of {max_bytes} bytes"),
        )
    };
    let bytes = timeout(BODY_WITHIN, axum::body::to_bytes(body, max_bytes))
        .await
        .map_err(slow)?
        .map_err(large)?;
    // Windows' tools begin a file so.
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        Refusal::bad_request(format!("the body is not what is expected, as JSON in UTF-8: {error}"))
    })
}
