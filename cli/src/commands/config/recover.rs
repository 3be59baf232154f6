//! `holdfast config recover`.

use bucket_layout::{NamespaceName, RegionName};

use super::editing::Editing;
use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};

#[derive(clap::Args)]
pub(crate) struct Recover {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Make a mirror the source, since the source is gone for good
    #[arg(long)]
    take_over: bool,
    /// With a fleet file, the region that is to be the source [default: the present one]
    #[arg(long)]
    region: Option<RegionName>,
    #[command(flatten)]
    editing: Editing,
}

impl Recover {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self { namespace: name, take_over, region, editing } = self;
        let fleet = globals.whole_fleet().await?;
        let whereabouts = fleet.whereabouts(&name).await?;
        let (reports, replicas) = (whereabouts.reports().await?, &whereabouts.replicas);
        if !fleet.namespaces().await?.contains(&name) {
            whereabouts.existing().await?;
        }
        let home = match &region {
            Some(_) => {
                let access = globals.region_named(region.as_ref())?;
                replicas.iter().find(|it| it.region.name == access.name)
            }
            None if fleet.is_one_bucket() => replicas.first(),
            None => whereabouts.source(),
        };
        warn_of_outages(&fleet, "what it has is not recovered");
        let home = home.ok_or_else(|| {
            Failure::unable(format_args!(
                "no region that answers is to be the source of {name}\n\
                 help: name one with --region; a mirror also needs --take-over"
            ))
        })?;
        let mirrors = replicas.iter().filter(|it| it.region.name != home.region.name);
        let mirrors: Vec<_> = mirrors.map(|it| it.namespace.clone()).collect();
        let desk = editing.desk_at(home.region.client.clone(), &name, None);
        if desk.editor.dry_run || desk.editor.if_revision.is_some() {
            return Err(Failure::bad_input(
                "a recovery takes neither --dry-run nor --if-revision\n\
                 help: leave them out; it changes nothing in a namespace that is whole",
            ));
        }
        desk.conclude(globals, desk.editor.recover(&mirrors, &reports, take_over)).await?;
        Ok(Exit::Done)
    }
}
