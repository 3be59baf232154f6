//! `holdfast config promote` and `abort`.

use std::time::Duration;

use bucket_layout::NamespaceName;
use config::{Canary, Error};
use tokio::time::{Instant, sleep};

use super::edit::refuse_a_cell;
use super::editing::Editing;
use crate::connect::{Globals, first_outage};
use crate::failure::{Exit, Failure, Outcome};

#[derive(clap::Args)]
pub(crate) struct Promote {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Only add this cell, or grow to this share of the nodes
    #[arg(long, value_name = "CELL|N%")]
    to: Option<Canary>,
    /// Wait up to this long for the canaries to take it
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Go on without canaries that have not answered; a failed check still stops it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    editing: Editing,
}

#[derive(clap::Args)]
pub(crate) struct Abort {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    #[command(flatten)]
    editing: Editing,
}

impl Promote {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace, to, wait, force, editing } = self;
        refuse_a_cell(globals, "a promotion without --to")?;
        let (began, mut desk) = (Instant::now(), editing.desk(globals, &namespace).await?);
        let whereabouts = desk.whereabouts.take().expect("the namespace exists");
        // What someone adds to the roll-out meanwhile is not what this user meant to promote.
        let seen = whereabouts.source().and_then(|it| it.intact()).map(|head| head.number);
        (desk.editor.force, desk.editor.if_revision) = (force, desk.editor.if_revision.or(seen));
        loop {
            let reports = whereabouts.reports().await?;
            if let Some(outage) = first_outage(whereabouts.fleet()).filter(|_| !force) {
                return Err(Failure::unable(format_args!(
                    "a canary's verdict may be in {}\nhelp: wait for it, or go on with --force",
                    outage.cause()
                )));
            }
            let trial = config::Editor { dry_run: true, ..desk.editor.clone() };
            match (trial.promote(&reports, to.as_ref()).await, wait) {
                (Err(Error::Waiting(why)), Some(wait)) if began.elapsed() >= wait => {
                    return Err(Failure::new(Exit::TimedOut, why));
                }
                (Err(Error::Waiting(_)), Some(_)) => {
                    sleep(trial.namespace.bucket.pace().poll).await
                }
                _ => {
                    return desk
                        .conclude(globals, desk.editor.promote(&reports, to.as_ref()))
                        .await
                        .map(|_| Exit::Done);
                }
            }
        }
    }
}

impl Abort {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        refuse_a_cell(globals, "an abort")?;
        let desk = self.editing.desk(globals, &self.namespace).await?;
        desk.conclude(globals, desk.editor.abort()).await.map(|_| Exit::Done)
    }
}
