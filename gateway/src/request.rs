//! Makes a client's request fit to pass on, and words the gateway's own answers.

use std::net::IpAddr;

use bucket_layout::Served;
use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response, StatusCode, Uri, Version};
use tokio::time::timeout;
use worker_api::proxy::{self, Body};

use crate::listen::STALL;

/// A body up to this is read whole before an instance is troubled, and can be sent again.
const MAX_KEPT_BYTES: u64 = 64 << 10;

/// An answer of the gateway's own. It tells a stranger nothing of why a service fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    Malformed,
    UnknownHost,
    SlowBody,
    Broken,
    TimedOut,
    Overloaded,
    Unavailable,
}

impl Refusal {
    pub(crate) fn answer(self) -> (Response<Body>, Served) {
        use StatusCode as Is;
        let (status, served, text) = match self {
            Self::Malformed => (
                Is::BAD_REQUEST,
                Served::Unrouted,
                "the request needs one valid Host header, and a path",
            ),
            Self::UnknownHost => {
                (Is::NOT_FOUND, Served::Unrouted, "no service has this host and path")
            }
            Self::SlowBody => {
                (Is::REQUEST_TIMEOUT, Served::Unrouted, "the request's body stopped coming")
            }
            Self::Broken => (Is::BAD_GATEWAY, Served::Failed, "the service failed to answer"),
            Self::TimedOut => {
                (Is::GATEWAY_TIMEOUT, Served::Failed, "the service took too long to answer")
            }
            Self::Overloaded => {
                (Is::SERVICE_UNAVAILABLE, Served::Refused, "the service has too many requests")
            }
            Self::Unavailable => {
                (Is::SERVICE_UNAVAILABLE, Served::Refused, "no worker can run the service now")
            }
        };
        let mut answer =
            Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain");
        if status == Is::SERVICE_UNAVAILABLE {
            answer = answer.header(header::RETRY_AFTER, 1);
        }
        (answer.body(proxy::whole(format!("holdfast: {text}\n"))).expect("fixed headers"), served)
    }
}

/// Rewrites a request as a service is to see it, and returns the host that it is for.
pub(crate) fn rewrite(
    head: &mut Parts,
    client: IpAddr,
    is_behind_proxy: bool,
) -> Result<String, Refusal> {
    let mut hosts = head.headers.get_all(header::HOST).iter();
    let named = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => Some(authority.clone()),
        (None, Some(host), None) => Authority::try_from(host.as_bytes()).ok(),
        _ => None,
    };
    let named = named.filter(|it| !it.as_str().contains('@') && head.method != Method::CONNECT);
    let (named, path) = named.zip(head.uri.path_and_query()).ok_or(Refusal::Malformed)?;
    (head.uri, head.version) = (Uri::from(path.clone()), Version::HTTP_11);

    let (headers, value) = (&mut head.headers, |text: &str| {
        HeaderValue::try_from(text).map_err(|_| Refusal::Malformed)
    });
    proxy::strip(headers);
    if !is_behind_proxy {
        let is_claim = |name: &&_| {
            *name == header::FORWARDED
                || *name == "x-real-ip"
                || header::HeaderName::as_str(name).starts_with("x-forwarded-")
        };
        Vec::from_iter(headers.keys().filter(is_claim).cloned())
            .into_iter()
            .for_each(|name| drop(headers.remove(name)));
    }
    let earlier = headers.get_all("x-forwarded-for").iter().filter_map(|it| it.to_str().ok());
    let chain = earlier.fold(String::new(), |chain, it| chain + it + ", ") + &client.to_string();
    headers.insert("x-forwarded-for", value(&chain)?);
    headers.entry("x-forwarded-proto").or_insert(HeaderValue::from_static("http"));
    headers.insert(header::HOST, value(named.as_str())?);
    Ok(named.host().strip_suffix('.').unwrap_or(named.host()).to_ascii_lowercase())
}

/// A request's body.
pub(crate) enum Content {
    Kept(Bytes),
    /// None once it is on its way.
    Streamed(Option<Body>),
}

impl Content {
    pub(crate) async fn of(head: &mut Parts, body: Incoming) -> Result<Self, Refusal> {
        match body.size_hint().exact() {
            Some(0) => return Ok(Self::Kept(Bytes::new())),
            Some(..=MAX_KEPT_BYTES) => {
                let whole = timeout(STALL, body.collect()).await.ok().and_then(Result::ok);
                return whole.map(|it| Self::Kept(it.to_bytes())).ok_or(Refusal::SlowBody);
            }
            Some(_) => {}
            None => drop(
                head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
            ),
        }
        let frames = stream::try_unfold(body, async |mut body| {
            Ok(timeout(STALL, body.frame()).await?.transpose()?.map(|frame| (frame, body)))
        });
        Ok(Self::Streamed(Some(StreamBody::new(frames).boxed_unsync())))
    }

    /// None if it has been sent, and cannot be again.
    pub(crate) fn take(&mut self) -> Option<Body> {
        match self {
            Self::Kept(bytes) => Some(proxy::whole(bytes.clone())),
            Self::Streamed(body) => body.take(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(
        target: &str,
        headers: &[(&str, &str)],
        is_behind_proxy: bool,
    ) -> Result<String, Refusal> {
        let request = headers
            .iter()
            .fold(hyper::Request::get(target), |it, &(name, value)| it.header(name, value));
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let host = rewrite(&mut head, [10, 0, 0, 9].into(), is_behind_proxy)?;
        let [named, client, scheme] = ["host", "x-forwarded-for", "x-forwarded-proto"]
            .map(|it| head.headers[it].to_str().unwrap());
        Ok(format!("{host} {} {named} {scheme} {client}", head.uri))
    }

    #[test]
    fn a_service_sees_the_host_that_was_routed_by_and_the_true_client() {
        let claims = [
            ("host", "Shop.Example.:80"),
            ("x-forwarded-for", "1.1.1.1"),
            ("x-forwarded-proto", "https"),
        ];
        assert_eq!(
            rewritten("/a?b", &claims, false).unwrap(),
            "shop.example /a?b Shop.Example.:80 http 10.0.0.9"
        );
        assert_eq!(
            rewritten("http://other/a", &claims, true).unwrap(),
            "other /a other https 1.1.1.1, 10.0.0.9"
        );
        for hosts in
            [&[][..], &[("host", "a"), ("host", "b")], &[("host", "a@b")], &[("host", "a b")]]
        {
            assert_eq!(rewritten("/", hosts, false), Err(Refusal::Malformed));
        }
    }
}
