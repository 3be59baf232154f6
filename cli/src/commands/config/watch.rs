//! `holdfast config watch`.

use std::collections::BTreeMap;

use bucket_layout::config::Scope;
use bucket_layout::{Bucket, NamespaceName, RegionName, Surroundings};
use config::{Feed, Namespace, Values};
use serde::Serialize;

use super::get::raw_values;
use super::print::{self, Changes, Raw, RevisionRow};
use super::{Poll, scope};
use crate::connect::{self, Globals};
use crate::failure::{Exit, Failure, Outcome};
use crate::nudges::Nudges;
use crate::{output, signals};

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// The namespace's name
    #[arg(value_name = "NS")]
    namespace: NamespaceName,
    /// Go on after this revision; 0 gives them all [default: begin with the latest]
    #[arg(long, value_name = "REVISION")]
    after: Option<u64>,
    /// Give `values` as this region has them; with a fleet file, also read its bucket
    #[arg(long)]
    region: Option<RegionName>,
    #[command(flatten)]
    poll: Poll,
    #[command(flatten)]
    nudges: Nudges,
}

#[derive(Serialize)]
struct Event<'a> {
    #[serde(flatten)]
    revision: RevisionRow<'a>,
    #[serde(flatten)]
    changes: Changes<'a>,
    values: BTreeMap<&'a String, Raw<'a>>,
}

impl Watch {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let (place, stop) = (scope(globals, self.region.clone())?, signals::stop_token()?);
        let bucket = self.bucket(globals, &place).await?.listening_on(self.nudges.listen().await?);
        let namespace =
            Namespace { bucket, name: self.namespace.clone(), surroundings: Surroundings::real() };
        let mut feed = Feed::new(namespace.clone(), self.after, self.poll.interval());
        let print_all = async {
            match stop.run_until_cancelled(namespace.head()).await {
                Some(Ok(None)) => {
                    tracing::warn!("waiting: there is no namespace {}", namespace.name)
                }
                Some(Ok(Some(head))) if self.after > Some(head.number) => {
                    tracing::warn!("waiting: the latest revision is only {}", head.number);
                }
                _ => {}
            }
            while let Some((revision, difference, content)) =
                stop.run_until_cancelled(feed.next()).await
            {
                if globals.json {
                    let values = Values::at(&content, &place, revision.written_at);
                    let (revision, changes) =
                        (RevisionRow::of(&revision), Changes::of(&difference));
                    print::json(&Event { revision, changes, values: raw_values(&values) })?;
                } else {
                    output::line(print::headline(&revision))?;
                    let mut lines = print::lines(&difference, usize::MAX);
                    lines.try_for_each(|line| output::line(format_args!("  {line}")))?;
                }
            }
            Ok(Exit::Done)
        };
        namespace.listen_during(print_all).await
    }

    /// One bucket is waited for, however long it is away. Of several, the most advanced is taken.
    async fn bucket(&self, globals: &Globals, place: &Scope) -> Result<Bucket, Failure> {
        if globals.regions()?.len() == 1 {
            return Ok(connect::open(&globals.regions()?[0])?);
        } else if place.region.is_some() {
            return Ok(connect::open(globals.region_named(place.region.as_ref())?)?);
        }
        let whereabouts = globals.whole_fleet().await?.whereabouts(&self.namespace).await?;
        let replica = whereabouts.latest().map_or(&whereabouts.replicas[0], |(replica, _)| replica);
        Ok(replica.namespace.bucket.clone())
    }
}
