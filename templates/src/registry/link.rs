//! HTTP to one registry: redirects, retries, and the pause that it asks of all threads.

use std::io::Read;
use std::iter;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::header::{CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{StatusCode, redirect};
use serde_json::Value;
use url::{Host, Url};

use super::auth::Authorization;
use super::lock;
use super::patience::{Patience, retry_after};
use crate::error::excerpt;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For an answer to begin, and for each read of it. A mirror may first have to fetch the blob.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// As many as Docker follows.
const MAX_REDIRECTS: usize = 10;
/// Far more than any message in a refusal.
const MAX_COMPLAINT_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub(super) struct Clients {
    /// Obeys `HTTPS_PROXY` and `NO_PROXY`.
    remote: Client,
    loopback: Client,
}

impl Clients {
    pub(super) fn new() -> Result<Self> {
        let build = |builder: ClientBuilder| {
            let builder = builder
                .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(SILENCE_TIMEOUT);
            builder.build().map_err(|cause| {
                Error::host(
                    format!("cannot set up HTTPS: {}", describe(&cause)),
                    "on Debian or Ubuntu: sudo apt-get install ca-certificates",
                )
            })
        };
        Ok(Self {
            remote: build(Client::builder())?,
            loopback: build(Client::builder().no_proxy())?,
        })
    }
}

/// A GET, or the POST of a form. Its secrets go only to the origin of `url`.
pub(super) struct Request<'a> {
    pub(super) url: &'a Url,
    pub(super) header: Option<(HeaderName, &'a str)>,
    pub(super) authorization: Option<&'a Authorization>,
    pub(super) form: Option<String>,
}

pub(super) struct Link {
    /// As in a reference, with any port.
    pub(super) host: String,
    clients: Clients,
    /// True only on loopback, and there until the registry asks for TLS.
    allows_http: AtomicBool,
    paused_until: Mutex<Instant>,
}

impl Link {
    pub(super) fn new(host: &str, clients: Clients) -> Self {
        let is_local = Url::parse(&format!("http://{host}")).is_ok_and(|url| is_loopback(&url));
        let paused_until = Mutex::new(Instant::now());
        Self { host: host.to_owned(), clients, allows_http: is_local.into(), paused_until }
    }

    pub(super) fn url(&self, path: &str) -> Result<Url> {
        let scheme = if self.allows_http.load(Ordering::Relaxed) { "http" } else { "https" };
        let host = if self.host == "docker.io" { "registry-1.docker.io" } else { &self.host };
        Url::parse(&format!("{scheme}://{host}/v2/{path}")).map_err(|cause| {
            Error::input(format!("{host} is no address: {cause}"), "check the image's name")
        })
    }

    pub(super) fn require_tls(&self) {
        self.allows_http.store(false, Ordering::Relaxed);
    }

    /// The first answer that is not a redirect, a call to wait or a server's error.
    pub(super) fn send(&self, request: &Request) -> Result<Response> {
        let mut patience = Patience::default();
        loop {
            patience.sit_out(&self.host, || *lock(&self.paused_until))?;
            let response = match self.follow(request)? {
                Ok(response) => response,
                Err(cause) => {
                    patience.after_failure(&self.host, &describe(&cause.without_url()))?;
                    continue;
                }
            };
            let (status, asked) = (response.status(), retry_after(response.headers()));
            if status == StatusCode::TOO_MANY_REQUESTS
                || (status.is_server_error() && asked.is_some())
            {
                let until = patience.pause(asked, &self.host, &complaint(response));
                let mut paused_until = lock(&self.paused_until);
                *paused_until = until.max(*paused_until);
            } else if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
                patience.after_failure(&self.host, &complaint(response))?;
            } else {
                return Ok(response);
            }
        }
    }

    /// One try. The inner error is worth another.
    fn follow(&self, request: &Request) -> Result<reqwest::Result<Response>> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.check_is_safe(&url)?;
            let Clients { remote, loopback } = &self.clients;
            let client = if is_loopback(&url) { loopback } else { remote };
            let is_trusted = url.origin() == request.url.origin();
            let mut builder = match request.form.clone().filter(|_| is_trusted) {
                None => client.get(url.clone()),
                Some(form) => (client.post(url.clone()).body(form))
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded"),
            };
            if let Some((name, value)) = &request.header {
                builder = builder.header(name, *value);
            }
            builder = match request.authorization.filter(|_| is_trusted) {
                Some(Authorization::Basic(user, secret)) => builder.basic_auth(user, Some(secret)),
                Some(Authorization::Bearer(token)) => builder.bearer_auth(token),
                None => builder,
            };
            let response = builder.send();
            match response.as_ref().ok().and_then(redirect_target) {
                Some(target) => url = target,
                None => return Ok(response),
            }
        }
        Err(self.misleads(&format!("redirects more than {MAX_REDIRECTS} times")))
    }

    fn check_is_safe(&self, url: &Url) -> Result<()> {
        let allows_http = self.allows_http.load(Ordering::Relaxed) && is_loopback(url);
        if url.scheme() == "https" || (url.scheme() == "http" && allows_http) {
            return Ok(());
        }
        let origin = excerpt(&url.origin().ascii_serialization());
        Err(self.misleads(&format!("refers to {origin}, which is not HTTPS")))
    }

    fn misleads(&self, how: &str) -> Error {
        Error::host(format!("{} {how}", self.host), "check the registry's configuration")
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn redirect_target(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    response.url().join(location?.to_str().ok()?).ok()
}

/// The status of a refusal, and the reason that it gives.
pub(super) fn complaint(response: Response) -> String {
    let status = response.status();
    let mut body = Vec::new();
    _ = response.take(MAX_COMPLAINT_BYTES).read_to_end(&mut body);
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let text = String::from_utf8_lossy(&body);
    match excerpt(json["errors"][0]["message"].as_str().unwrap_or(&text)) {
        reason if reason.is_empty() => status.to_string(),
        reason => format!("{status} ({reason})"),
    }
}

/// The innermost cause, such as a refused connection; the outer ones say only that a request failed.
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    excerpt(&cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_from_loopback_to_loopback() {
        let clients = Clients::new().unwrap();
        let link = |host| Link::new(host, clients.clone());
        for (host, base) in [
            ("localhost:5000", "http://localhost:5000/v2/"),
            ("127.0.0.2", "http://127.0.0.2/v2/"),
            ("localhost.example", "https://localhost.example/v2/"),
            ("192.0.2.1:5000", "https://192.0.2.1:5000/v2/"),
            ("docker.io", "https://registry-1.docker.io/v2/"),
        ] {
            assert_eq!(link(host).url("").unwrap().as_str(), base);
        }
        for (host, target, is_safe) in [
            ("localhost", "http://127.0.0.1:9000/", true),
            ("localhost", "http://store.example/", false),
            ("registry.example", "https://store.example/", true),
            ("registry.example", "http://registry.example/", false),
            ("registry.example", "http://127.0.0.1/", false),
            ("registry.example", "file:///etc/passwd", false),
        ] {
            let verdict = link(host).check_is_safe(&target.parse().unwrap());
            assert_eq!(verdict.is_ok(), is_safe, "{host} to {target}");
        }
    }
}
