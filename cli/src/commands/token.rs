//! `holdfast token`.

use std::time::Duration;

use bucket_layout::{SandboxName, Surroundings, TenantName};
use serde_json::json;
use worker_api::{Claims, Operation};

use super::drain::deadline;
use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Outcome};
use crate::{output, sandboxes};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub(crate) struct Token {
    /// For this sandbox alone
    #[arg(long, group = "scope", value_name = "NAME")]
    sandbox: Option<SandboxName>,
    /// For all of this tenant's
    #[arg(long, group = "scope")]
    tenant: Option<TenantName>,
    /// For a gateway: requests to every service, and nothing else
    #[arg(long, group = "scope", conflicts_with = "allow")]
    gateway: bool,
    /// Any of exec, files, forward, read, create, hibernate, fork and destroy
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "exec,files,forward,read",
        value_name = "OPERATIONS"
    )]
    allow: Vec<Operation>,
    /// How long it is valid
    #[arg(long, default_value = "1h", value_parser = deadline, value_name = "DURATION")]
    ttl: Duration,
}

impl Token {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let all = sandboxes::open(globals, sandboxes::PATIENCE)?;
        let sandbox = match &self.sandbox {
            Some(name) => Some(all.find(name).await?.description.id),
            None => None,
        };
        let expires_at = Surroundings::real().now() + self.ttl;
        let allow =
            if self.gateway { [Operation::Serve].into() } else { self.allow.into_iter().collect() };
        let claims =
            |aud| Claims { aud, exp: expires_at.as_second(), sandbox, tenant: self.tenant, allow };
        let token = all.token(claims).await?;
        warn_of_outages(all.fleet().await?, "the token is not valid there");
        match globals.json {
            true => output::json(&json!({ "token": token, "expires_at": expires_at })),
            false => output::line(token),
        }
        .map(|()| Exit::Done)
    }
}
