//! Lets in only requests with a valid token, and only so many for each sandbox.

use std::sync::{Arc, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use bucket_layout::{KeyId, ResidentId};
use worker_api::{Claims, MAX_CHANNELS, Operation, Refusal, Why};

use super::listen::Caller;
use super::{Refused, Server};
use crate::daemon::Daemon;

/// Whoever has shown a valid token.
pub(super) struct Bearer {
    pub(super) server: Arc<Server>,
    pub(super) claims: Claims,
    key: KeyId,
}

impl FromRequestParts<Arc<Server>> for Bearer {
    type Rejection = Refused;

    async fn from_request_parts(
        request: &mut Parts,
        server: &Arc<Server>,
    ) -> Result<Self, Refused> {
        let header =
            request.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let token = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|it| it.1.trim());
        let missing = || {
            Refusal::new(Why::Unauthorized, "there is no token: send `Authorization: Bearer TOKEN`")
        };
        let (token, daemon) = (token.ok_or_else(missing)?, server.desk.daemon().await);
        let key = Claims::key_of(token)?;
        let signer = daemon.signers.find(key).await;
        let claims = Claims::verify(
            token,
            signer.as_ref(),
            daemon.identity.fleet,
            daemon.worker.surroundings.now(),
        )?;
        request.extensions.get::<Caller>().inspect(|caller| caller.settled.cancel());
        Ok(Self { server: server.clone(), claims, key })
    }
}

impl Bearer {
    /// For a connection that carries many requests under one token.
    pub(super) fn is_still_valid(&self, daemon: &Daemon) -> bool {
        self.claims.exp > daemon.worker.surroundings.now().as_second()
            && !daemon.signers.is_revoked(self.key)
    }

    /// For one operation on one sandbox.
    pub(super) async fn admit(self, operation: Operation, id: &str) -> Result<Pass, Refusal> {
        let id = id
            .parse()
            .map_err(|_| Refusal::bad_request("a sandbox's id has 32 hexadecimal digits"))?;
        self.claims.permit(operation).and(self.claims.cover(Some(id), None))?;
        self.claims.cover(Some(id), Some(&self.server.desk.show(id).await?.tenant))?;
        // However busy it is, it can be stopped.
        let is_limited = !matches!(operation, Operation::Destroy | Operation::Read);
        Ok(Pass {
            id,
            _place: is_limited.then(|| Place::take(&self.server, Some(id))).transpose()?,
            server: self.server,
        })
    }
}

/// Lasts as long as its request.
pub(super) struct Pass {
    pub(super) server: Arc<Server>,
    pub(super) id: ResidentId,
    _place: Option<Place>,
}

pub(super) struct Place(Arc<Server>, Option<ResidentId>);

impl Place {
    pub(super) fn take(server: &Arc<Server>, id: Option<ResidentId>) -> Result<Self, Refusal> {
        let mut under_way = server.under_way.lock().unwrap_or_else(PoisonError::into_inner);
        let count = under_way.entry(id).or_default();
        if *count >= MAX_CHANNELS {
            return Err(Refusal::new(
                Why::TooMany,
                format!("{MAX_CHANNELS} such requests are under way, which is the limit"),
            ));
        }
        *count += 1;
        Ok(Self(server.clone(), id))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut under_way = self.0.under_way.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(others @ 1..) = under_way.remove(&self.1).map(|count| count - 1) {
            under_way.insert(self.1, others);
        }
    }
}
