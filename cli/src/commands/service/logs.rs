//! `holdfast service logs`.

use bucket_layout::ServiceName;
use bucket_layout::service::{Line, Source};
use client::services::{Printed, Services};
use serde_json::json;
use tokio::time::sleep;

use crate::connect::Globals;
use crate::failure::Failure;
use crate::output::{self, harmless};

#[derive(clap::Args)]
pub(crate) struct Logs {
    /// The service's name
    name: ServiceName,
    /// Go on printing what comes
    #[arg(long, short)]
    follow: bool,
}

impl Logs {
    pub(super) async fn run(
        self,
        globals: &Globals,
        services: &Services<'_>,
    ) -> Result<(), Failure> {
        let (id, mut seen) =
            (services.find(&services.directory().await?, &self.name)?.id, Printed::default());
        loop {
            let lines = services.printed(id, &mut seen).await?;
            if lines.is_empty() && !self.follow {
                output::note(format_args!(
                    "{} has printed nothing, or only in the last few seconds",
                    self.name
                ));
            }
            for (worker, Line { at, instance, source, text }) in lines {
                let text = String::from_utf8_lossy(&text);
                if globals.json {
                    output::json(
                        &json!({ "time": at, "worker": worker, "instance": instance, "source": source, "text": text }),
                    )?;
                } else {
                    let speaker = if source == Source::Holdfast { "holdfast:" } else { "|" };
                    output::line(format_args!(
                        "{at:.3} {worker} {instance:.12} {speaker} {}",
                        harmless(&text.replace('\t', "    "))
                    ))?;
                }
            }
            if !self.follow {
                return Ok(());
            }
            sleep(services.client.bucket.pace().poll).await;
        }
    }
}
