//! The HTTP layer under `object_store`: deadlines by size, and listings without odd keys.

use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use super::is_plain_key;

/// How long a server may stay silent. A healthy one answers in well under a second.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Leaves room for one lost packet in each of DNS and TCP.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// An upload earns time at this rate, which four parallel parts reach on a 1 Mbit/s line.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 32 << 10;

/// S3 may take minutes to join the parts of a large upload.
const JOIN_PARTS_TIMEOUT: Duration = Duration::from_secs(300);

/// Enough to get past a stale connection or a stray 500. Callers back off for anything longer.
pub(super) const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_millis(500),
        base: 2.0,
    },
    max_retries: 2,
    retry_timeout: Duration::from_secs(3),
};

pub(super) fn options(allow_http: bool) -> ClientOptions {
    ClientOptions::new()
        .with_allow_http(allow_http)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout_disabled()
}

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Transport(HttpClient);

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let joins_parts = request.method() == "POST" && has_parameter(&request, "uploadId=");
        let upload_seconds = request.body().content_length() as u64 / MIN_UPLOAD_BYTES_PER_SECOND;
        let limit = if joins_parts { JOIN_PARTS_TIMEOUT } else { PATIENCE };
        let limit = limit + Duration::from_secs(upload_seconds);
        tokio::time::timeout(limit, self.exchange(request)).await.unwrap_or_else(|_| {
            let silence = format!("no answer in {} s", limit.as_secs());
            Err(HttpError::new_boxed(HttpErrorKind::Timeout, silence.into()))
        })
    }
}

impl Transport {
    /// Reads every answer to its end but an object's content, whose reader sets its own limits.
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_get = request.method() == "GET";
        let entry_tags = if has_parameter(&request, "list-type=") {
            Some([("Contents", "Key", ""), ("CommonPrefixes", "Prefix", "/")])
        } else {
            has_parameter(&request, "comp=list")
                .then_some([("Blob", "Name", ""), ("BlobPrefix", "Name", "/")])
        };
        let response = self.0.execute(request).await.map_err(retry_if_reset)?;
        if is_get && entry_tags.is_none() && response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let mut body = body.bytes().await?;
        for (entry, name, ending) in entry_tags.into_iter().flatten() {
            body = without_odd_keys(&String::from_utf8_lossy(&body), entry, name, ending).into();
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// A server may reset a pooled connection just as it is used again. `object_store` would not repeat
/// a conditional write then, but our callers already expect one to conflict with its own first try.
fn retry_if_reset(error: HttpError) -> HttpError {
    match error.kind() {
        HttpErrorKind::Interrupted => HttpError::new(HttpErrorKind::Request, error),
        _ => error,
    }
}

fn has_parameter(request: &HttpRequest, start: &str) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with(start)))
}

/// Drops from a page of a listing the entries that Holdfast cannot have written. `object_store`
/// would fail the whole page on `a//b`, and report a console's folder marker `a/` as the object `a`.
/// Each name has this `ending`, which is `/` for folders.
///
/// Text in XML has every `<` escaped, so a key cannot pose as a tag.
fn without_odd_keys(page: &str, entry_tag: &str, name_tag: &str, ending: &str) -> String {
    let (open, close) = (format!("<{entry_tag}>"), format!("</{entry_tag}>"));
    let (open_name, close_name) = (format!("<{name_tag}>"), format!("</{name_tag}>"));
    let mut kept = String::with_capacity(page.len());
    for piece in page.split_inclusive(&close) {
        let (before, entry) = piece.split_at(piece.find(&open).unwrap_or(piece.len()));
        kept.push_str(before);
        // Control characters arrive as numeric references.
        let name = between(entry, &open_name, &close_name).and_then(|it| it.strip_suffix(ending));
        if name.is_some_and(|name| is_plain_key(name) && !name.contains("&#")) {
            kept.push_str(entry);
        }
    }
    kept
}

pub(super) fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}
