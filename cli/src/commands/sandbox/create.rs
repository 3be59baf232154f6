//! `holdfast sandbox create`.

use std::time::Duration;

use bucket_layout::{
    Bounds, Cpus, Label, Mebibytes, NamespaceName, SandboxName, TemplateName, TenantName,
};
use client::sandboxes::{Asked, Sandboxes};
use worker_api::Claim;

use super::exec::variable;
use super::show;
use crate::commands::drain::deadline;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::{output, signals};

#[derive(clap::Args)]
pub(super) struct Create {
    /// What it boots
    #[arg(long)]
    template: TemplateName,
    /// If a sandbox has this name already, that one is used [default: one from its id]
    #[arg(long)]
    name: Option<SandboxName>,
    #[command(flatten)]
    shape: Shape,
    /// Destroy it after this long, awake or not [default: never]
    #[arg(long, value_parser = deadline, value_name = "DURATION")]
    ttl: Option<Duration>,
    /// Hibernate it once nobody has used it for this long, or `never` [default: 5m]
    #[arg(long, value_parser = idle, value_name = "DURATION")]
    idle: Option<Duration>,
    /// Whose quota and usage it counts toward
    #[arg(long, default_value = "default")]
    tenant: TenantName,
    /// Set a variable for all its commands; may be repeated
    #[arg(long, value_parser = variable, value_name = "NAME=VALUE")]
    env: Vec<(String, String)>,
    /// Give it a secret that workers grant to its tenant; may be repeated
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Keep a namespace up to date in /run/holdfast/config; may be repeated
    #[arg(long, value_name = "NAMESPACE")]
    config: Vec<NamespaceName>,
    /// Put it only on a worker with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    requires: Vec<Label>,
}

/// What a pool's VM must share with a sandbox, besides its template.
#[derive(clap::Args)]
pub(crate) struct Shape {
    /// A sandbox's CPUs [default: 1]
    #[arg(long)]
    cpus: Option<Cpus>,
    /// A sandbox's memory [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Mebibytes>,
    /// How much it may write [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Mebibytes>,
    /// Let it reach something, as a job's `network` does; may be repeated
    #[arg(long, value_name = "RULE")]
    network: Vec<String>,
}

impl Shape {
    pub(in crate::commands) fn of(self, template: TemplateName) -> Claim {
        let Self { cpus, memory, disk, network } = self;
        Claim { cpus, memory_mib: memory, disk_mib: disk, network, ..Claim::of(template) }
    }
}

impl Create {
    pub(super) async fn run(self, globals: &Globals, all: &Sandboxes<'_>) -> Outcome {
        let seconds = |time: Duration| time.as_secs() + u64::from(time.subsec_nanos() > 0);
        let claim = Claim {
            name: self.name,
            tenant: self.tenant,
            ttl_seconds: self.ttl.map(seconds),
            idle_seconds: self.idle.map(seconds),
            env: self.env.into_iter().collect(),
            secrets: self.secret.into_iter().collect(),
            config: self.config.into_iter().collect(),
            requires: self.requires.into_iter().map(|it| (it.key, it.value)).collect(),
            ..self.shape.of(self.template)
        };
        let bounds = Bounds { cells: Vec::from_iter(globals.address.clone()), ..Bounds::default() };
        let (asked, is_named) = (Asked::default(), claim.name.is_some());
        let stop = signals::stop_token()?;
        let creating =
            async { Ok(stop.run_until_cancelled(all.create(claim, &bounds, &asked)).await) };
        // Only its name leads to a sandbox later, so one that has none must be told of or withdrawn.
        let created = if is_named { creating.await } else { signals::while_read(creating).await };
        let (found, is_new) = match created.ok().flatten() {
            Some(Ok(created)) => created,
            Some(Err(error)) if is_named => return Err(error.into()),
            given_up => return Err(withdraw(all, asked, given_up.and_then(Result::err)).await),
        };
        if !is_new {
            let seen = &found.description;
            output::note(format_args!(
                "{} was already created at {:.0}, and keeps its settings",
                seen.name, seen.created_at
            ));
        }
        show::name(globals, &found, is_new).map(|()| Exit::Done)
    }
}

async fn withdraw(all: &Sandboxes<'_>, asked: Asked, cause: Option<client::Error>) -> Failure {
    if let Err(error) = all.withdraw(asked).await {
        tracing::warn!("the sandbox may yet start: {error}");
    }
    match cause {
        Some(client::Error::TimedOut(text)) => {
            let cause = text.lines().next().unwrap_or_default();
            let help = "it is withdrawn; see `holdfast workers`, or wait longer";
            Failure::new(Exit::TimedOut, format_args!("{cause}\nhelp: {help}"))
        }
        cause => cause.map_or_else(Failure::interrupted, Failure::from),
    }
}

fn idle(text: &str) -> Result<Duration, String> {
    if text == "never" { Ok(Duration::ZERO) } else { deadline(text) }
}
