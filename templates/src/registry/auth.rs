//! Answers a registry's call for a login: directly, or with a token from the service that it names.

use std::io::Read;

use docker_credential::DockerCredential;
use http_auth::ChallengeRef;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::link::{Link, Request, complaint, describe};
use super::patience::Patience;
use crate::{Error, Result};

/// A token that carries its certificates has some 10 KiB.
const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// Not `Debug`, so that it is never logged.
#[derive(Clone, PartialEq)]
pub(super) enum Authorization {
    Basic(String, String),
    Bearer(String),
}

/// What to send for `repository` after a 401 with these headers. `None` if access is denied.
pub(super) fn answer(
    link: &Link,
    repository: &str,
    headers: &HeaderMap,
    login: Option<&DockerCredential>,
) -> Result<Option<Authorization>> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut challenges = values.flat_map(http_auth::parse_challenges).flatten();
    match challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) {
        Some(challenge) => fetch_token(link, repository, &challenge, login),
        None => Ok(basic(login)),
    }
}

fn basic(login: Option<&DockerCredential>) -> Option<Authorization> {
    let DockerCredential::UsernamePassword(user, password) = login? else { return None };
    Some(Authorization::Basic(user.clone(), password.clone()))
}

fn fetch_token(
    link: &Link,
    repository: &str,
    challenge: &ChallengeRef,
    login: Option<&DockerCredential>,
) -> Result<Option<Authorization>> {
    let broken = |what: &str| {
        let problem = format!("the token service of {} {what}", link.host);
        Error::host(problem, "check the registry's configuration, and try again")
    };
    let parameter = |wanted: &str| {
        let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_unescaped())
    };
    let url = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
    let mut url = url.ok_or_else(|| broken("has no address"))?;
    let scope = parameter("scope").unwrap_or_else(|| format!("repository:{repository}:pull"));
    let mut fields = vec![("scope", scope)];
    fields.extend(parameter("service").map(|service| ("service", service)));

    let form = if let Some(DockerCredential::IdentityToken(token)) = login {
        let grant =
            [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "holdfast")];
        let mut form = form_urlencoded::Serializer::new(String::new());
        Some(form.extend_pairs(fields).extend_pairs(grant).finish())
    } else {
        url.query_pairs_mut().extend_pairs(fields);
        None
    };
    let authorization = basic(login);
    let request = Request { url: &url, header: None, authorization: authorization.as_ref(), form };

    let mut patience = Patience::default();
    let reply: Value = loop {
        let response = link.send(&request)?;
        match response.status() {
            status if status.is_success() => {}
            status if status.is_client_error() => return Ok(None),
            _ => return Err(broken(&format!("answered {}", complaint(response)))),
        }
        let mut body = Vec::new();
        match response.take(MAX_TOKEN_BYTES).read_to_end(&mut body) {
            Ok(_) => break serde_json::from_slice(&body).unwrap_or_default(),
            Err(cause) => patience.after_failure(&link.host, &describe(&cause))?,
        }
    };
    let mut tokens = ["token", "access_token"].into_iter().filter_map(|key| reply[key].as_str());
    let token = tokens.find(|token| !token.is_empty()).ok_or_else(|| broken("sent no token"))?;
    Ok(Some(Authorization::Bearer(token.to_owned())))
}
