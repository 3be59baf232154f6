//! `holdfast service deploy`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use bucket_layout::service::Deployment;
use bucket_layout::{Followed, keys};
use client::CellWatcher;
use client::job_file::ServiceFile;
use client::services::{Deployed, ServiceView, Services};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::Level;

use crate::commands::drain::deadline;
use crate::connect::{Globals, no_such_cell};
use crate::failure::{Exit, Failure, Outcome};
use crate::{folders, logging, output, signals};

#[derive(clap::Args)]
pub(crate) struct Deploy {
    /// The service files. Either all are deployed, or none.
    #[arg(required = true, value_name = "FILE.toml")]
    files: Vec<PathBuf>,
    /// Return once they are on trial
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting when no trial has ended for this long; the trials go on
    #[arg(long, default_value = "10m", value_parser = deadline, value_name = "DURATION")]
    timeout: Duration,
}

impl Deploy {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let mut files = BTreeMap::new();
        for path in &self.files {
            let file = ServiceFile::load(path)?;
            if let Some((other, ServiceFile { name, .. })) =
                files.insert(file.name.clone(), (path, file))
            {
                let (one, other) = (other.display(), path.display());
                return Err(Failure::bad_input(format_args!(
                    "{one} and {other} are both service {name}\nhelp: give each its own `name`"
                )));
            }
        }
        if globals.is_new_user()? {
            return Err(Failure::bad_input(
                "there is no template yet\nhelp: build the service's with `holdfast template build`",
            ));
        }
        let (client, cell) = (globals.client().await?, &globals.cell);
        if globals.address.is_some() && !client.bucket.cells().await?.contains(cell) {
            return Err(no_such_cell(cell));
        }
        let services = Services { client: &client, cell };
        signals::interruptible(async {
            let (scratch, mut packed) = (folders::scratch()?, Vec::new());
            for (_, file) in files.values() {
                packed.push(services.pack(file, scratch.path()).await?);
            }
            drop(scratch);
            self.wait(globals, &services, services.deploy(&packed).await?).await
        })
        .await
    }

    async fn wait(
        &self,
        globals: &Globals,
        services: &Services<'_>,
        mut open: Vec<Deployed>,
    ) -> Outcome {
        if !self.no_wait && open.iter().any(|it| it.is_new) {
            output::note("the new code is on trial, which goes on if this command is interrupted");
        }
        let mut watcher = CellWatcher::new(services.client, services.cell);
        let mut directory = Followed::new(keys::services::directory(services.cell));
        let (mut exit, mut said, mut since) = (Exit::Done, BTreeSet::new(), Instant::now());
        loop {
            let cell = watcher.look().await?;
            let views = BTreeMap::from_iter(
                cell.services(&*services.look_again(&mut directory).await?)
                    .into_iter()
                    .map(|it| (it.name.clone(), it)),
            );
            for deployed in std::mem::take(&mut open) {
                let view = views.get(&deployed.name);
                match verdict(&deployed, view) {
                    None if !self.no_wait => {
                        let trouble = view.and_then(|it| it.trouble.as_ref());
                        if let Some(trouble) = trouble.filter(|it| said.insert(it.to_string())) {
                            tracing::warn!("{} waits: {trouble}", deployed.name);
                        }
                        open.push(deployed);
                    }
                    verdict => {
                        (exit, since) = (
                            if matches!(verdict, Some(Err(_))) { Exit::No } else { exit },
                            Instant::now(),
                        );
                        print(globals, &deployed, verdict, view)?;
                    }
                }
            }
            match open.first() {
                None => return Ok(exit),
                Some(Deployed { name, .. }) if since.elapsed() >= self.timeout => {
                    let text = format_args!(
                        "{name} has not taken over yet\nhelp: `holdfast service show {name}` says how that goes"
                    );
                    return Err(Failure::new(Exit::TimedOut, text));
                }
                Some(_) => sleep(services.client.bucket.pace().poll).await,
            }
        }
    }
}

/// None while it is on trial, or is taking over.
fn verdict(
    Deployed { number, .. }: &Deployed,
    view: Option<&ServiceView>,
) -> Option<Result<(), String>> {
    let Some(view @ ServiceView { service, .. }) = view else {
        return Some(Err("the service was removed meanwhile".to_owned()));
    };
    let is_ours = |it: &Option<Deployment>| it.as_ref().is_some_and(|it| it.number == *number);
    let is_open = is_ours(&service.trial) || (is_ours(&service.current) && view.is_changing());
    let failure =
        service.past.iter().find(|it| it.number == *number).and_then(|it| it.failure.clone());
    (!is_open).then(|| failure.map_or(Ok(()), Err))
}

fn print(
    globals: &Globals,
    Deployed { name, number, is_new }: &Deployed,
    verdict: Option<Result<(), String>>,
    view: Option<&ServiceView>,
) -> Result<(), Failure> {
    let current = view.and_then(|it| it.service.current.as_ref());
    if globals.json {
        let state =
            verdict.as_ref().map_or("on_trial", |it| if it.is_ok() { "serving" } else { "failed" });
        let reason = verdict.and_then(Result::err);
        return output::json(
            &json!({ "service": name, "deployment": number, "new": is_new, "state": state, "reason": reason }),
        );
    }
    match verdict {
        None => output::line(format_args!("{name}: deployment {number} is on trial")),
        Some(Ok(())) => {
            let routes =
                Vec::from_iter(current.iter().flat_map(|it| &it.routes).map(ToString::to_string));
            let already = if *is_new { "" } else { " is the same, and" };
            output::line(format_args!(
                "{name}: deployment {number}{already} serves {}",
                routes.join(", ")
            ))
        }
        Some(Err(cause)) => {
            let instead = current
                .map(|it| format!("deployment {} serves on; ", it.number))
                .unwrap_or_default();
            let help = format!("{instead}`holdfast service logs {name}` has what it printed");
            logging::say(
                Level::ERROR,
                format_args!("{name}: deployment {number} failed: {cause}\nhelp: {help}"),
            );
            Ok(())
        }
    }
}
