//! Sandboxes as resources.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use worker_api::{Claim, OPENAPI, Operation, Refusal, Why, serving};

use super::guard::{Bearer, Place};
use super::{Answer, Server, calls, channel, json, read_json, requests};

/// Room for the most variables and rules.
const MAX_CLAIM_BYTES: usize = 512 << 10;

pub(super) fn router(server: Arc<Server>) -> Router {
    let unknown = Refusal::bad_request("there is no such route; see /v1/openapi.yaml");
    Router::new()
        .route("/v1/openapi.yaml", get(async || ([(CONTENT_TYPE, "application/yaml")], OPENAPI)))
        .route("/v1/sandboxes", get(list).post(claim))
        .route("/v1/sandboxes/{id}", get(show).delete(destroy))
        .route("/v1/sandboxes/{id}/hibernate", post(hibernate))
        .route("/v1/sandboxes/{id}/wake", post(wake))
        .route("/v1/sandboxes/{id}/fork", post(fork))
        .route("/v1/sandboxes/{id}/exec", post(calls::exec))
        .route("/v1/sandboxes/{id}/files", get(calls::read).put(calls::write))
        .route("/v1/sandboxes/{id}/channels/{operation}", get(channel::upgrade))
        .route(serving::PATH, get(requests::upgrade))
        .fallback(async move || (StatusCode::NOT_FOUND, json(&unknown)))
        .with_state(server)
}

pub(super) fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    Query::try_from_uri(uri)
        .map(|query| query.0)
        .map_err(|error| Refusal::bad_request(error.body_text()))
}

async fn list(Bearer { server, claims, .. }: Bearer) -> Answer {
    claims.permit(Operation::Read)?;
    let mut all = server.desk.list().await;
    all.retain(|it| claims.cover(Some(it.id), Some(&it.tenant)).is_ok());
    Ok(json(&all))
}

async fn claim(Bearer { server, claims, .. }: Bearer, body: Body) -> Answer {
    claims.permit(Operation::Create)?;
    let _place = Place::take(&server, None)?;
    let claim: Claim = read_json(body, MAX_CLAIM_BYTES).await?;
    // Or a token for one sandbox would choose whom that is billed to.
    if claims.tenant.is_none() {
        return Err(Refusal::new(Why::Forbidden, "only a tenant's token can create").into());
    }
    claims.cover(claim.id, Some(&claim.tenant))?;
    let id = server.desk.claim(claim).await?;
    Ok(json(&server.patiently(id, server.desk.wake(id)).await?))
}

async fn show(bearer: Bearer, Path(id): Path<String>) -> Answer {
    let pass = bearer.admit(Operation::Read, &id).await?;
    Ok(json(&pass.server.desk.show(pass.id).await?))
}

async fn destroy(bearer: Bearer, Path(id): Path<String>) -> Answer {
    let pass = bearer.admit(Operation::Destroy, &id).await?;
    Ok(json(&pass.server.desk.destroy(pass.id).await?))
}

async fn hibernate(bearer: Bearer, Path(id): Path<String>) -> Answer {
    let pass = bearer.admit(Operation::Hibernate, &id).await?;
    Ok(json(&pass.server.patiently(pass.id, pass.server.desk.hibernate(pass.id)).await?))
}

async fn wake(bearer: Bearer, Path(id): Path<String>) -> Answer {
    let pass = bearer.admit(Operation::Hibernate, &id).await?;
    Ok(json(&pass.server.patiently(pass.id, pass.server.desk.wake(pass.id)).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fork {
    count: Option<u32>,
}

async fn fork(bearer: Bearer, Path(id): Path<String>, uri: Uri) -> Answer {
    let (pass, Fork { count }) = (bearer.admit(Operation::Fork, &id).await?, query(&uri)?);
    let _awake = pass.server.patiently(pass.id, pass.server.desk.visit(pass.id, true)).await?;
    Ok(json(&pass.server.desk.fork(pass.id, count.unwrap_or(1)).await?))
}
