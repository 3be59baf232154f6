//! Pulls manifests and blobs from registries. It neither parses nor verifies them.

mod auth;
mod download;
mod link;
mod logins;
mod patience;

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oci_spec::distribution::Reference;
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::{ACCEPT, HeaderName};

use self::auth::Authorization;
use self::download::Download;
use self::link::{Clients, Link, Request, describe};
use self::patience::Patience;
use crate::{Error, Result};

/// The most that Docker's registry stores.
pub(crate) const MAX_MANIFEST_BYTES: u64 = 4 << 20;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
                              application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json, \
                              application/vnd.docker.distribution.manifest.v2+json";

/// For one request: a first token, and another if that one expired during a pause.
const MAX_AUTHORIZATIONS: usize = 2;

/// The registries that have been used, with what is known of each.
pub(crate) struct Registries {
    clients: Clients,
    links: Mutex<HashMap<String, Arc<Link>>>,
    repositories: Mutex<HashMap<(String, String), Arc<Repository>>>,
}

impl Registries {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            clients: Clients::new()?,
            links: Mutex::default(),
            repositories: Mutex::default(),
        })
    }

    pub(crate) fn repository(&self, reference: &Reference) -> Arc<Repository> {
        let (host, name) = (reference.registry().to_owned(), reference.repository().to_owned());
        let new_link = || Arc::new(Link::new(reference.registry(), self.clients.clone()));
        let link = lock(&self.links).entry(host.clone()).or_insert_with(new_link).clone();
        let key = (host, name.clone());
        let new = || Arc::new(Repository { link, name, authorization: Mutex::default() });
        lock(&self.repositories).entry(key).or_insert_with(new).clone()
    }
}

pub(crate) struct Repository {
    link: Arc<Link>,
    name: String,
    /// Locked while it is renewed, so that threads ask for one token between them.
    authorization: Mutex<Option<Authorization>>,
}

impl Repository {
    /// The manifest or index under a tag or a digest.
    pub(crate) fn manifest(&self, name: &str) -> Result<Vec<u8>> {
        let mut patience = Patience::default();
        let mut bytes = Vec::new();
        loop {
            let response =
                self.get(&format!("manifests/{name}"), Some((ACCEPT, MANIFEST_TYPES)))?;
            match response.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes) {
                Ok(length) if length as u64 <= MAX_MANIFEST_BYTES => return Ok(bytes),
                Ok(_) => {
                    return Err(Error::input(
                        format!("a manifest is over the limit of {} MiB", MAX_MANIFEST_BYTES >> 20),
                        "check that this is a container image",
                    ));
                }
                Err(cause) => patience.after_failure(&self.link.host, &describe(&cause))?,
            }
            bytes.clear();
        }
    }

    /// The first `bytes` of a blob. A failed read holds an [`Error`].
    pub(crate) fn blob(&self, digest: &str, bytes: u64) -> impl Read + use<'_> {
        Download::new(self, format!("blobs/{digest}"), bytes)
    }

    /// A successful answer for `path` in this repository, after logging in if it is asked for.
    fn get(&self, path: &str, header: Option<(HeaderName, &str)>) -> Result<Response> {
        let (mut login, mut authorizations) = (None, 0);
        loop {
            let url = self.link.url(&format!("{}/{path}", self.name))?;
            let sent = lock(&self.authorization).clone();
            let (header, authorization) = (header.clone(), sent.as_ref());
            let request = Request { url: &url, header, authorization, form: None };
            let response = self.link.send(&request)?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            // Whoever a redirect led to has no say in where the login goes.
            let is_challenge =
                status == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin();
            if is_challenge && authorizations < MAX_AUTHORIZATIONS {
                let mut current = lock(&self.authorization);
                if *current != sent {
                    continue;
                }
                authorizations += 1;
                // A broken credential helper should not stand in the way of a public image.
                let found = login.get_or_insert_with(|| logins::find(&self.link.host));
                let found = found.as_ref().ok().and_then(Option::as_ref);
                *current = auth::answer(&self.link, &self.name, response.headers(), found)?;
                if current.is_some() && *current != sent {
                    continue;
                }
            }
            let said = link::complaint(response);
            if url.scheme() == "http" && said.contains("HTTPS") {
                self.link.require_tls();
                continue;
            }
            return Err(match (status.as_u16(), login) {
                (401 | 403, Some(Err(unusable_login))) => unusable_login,
                _ => self.refusal(status, &said),
            });
        }
    }

    fn refusal(&self, status: StatusCode, said: &str) -> Error {
        let host = &self.link.host;
        let problem = format!("{host} answered {said}");
        let check = "check the image's name and tag (a local path has to exist)";
        match status.as_u16() {
            401 | 403 => {
                Error::input(problem, format!("{check}; if it is private, `docker login {host}`"))
            }
            400 | 404 => Error::input(problem, check),
            _ => Error::host(problem, "check that this is a registry, and try again"),
        }
    }
}

/// No value here is left half changed by a thread that panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
