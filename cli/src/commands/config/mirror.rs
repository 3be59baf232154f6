//! `holdfast config mirror`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bucket_layout::nudge::Listener;
use bucket_layout::store::Location;
use bucket_layout::{Bucket, FleetId, NamespaceName, RegionName, Surroundings};
use client::fleet_file::Access;
use client::{Fleet, Replica, Whereabouts};
use config::Namespace;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use metrics::Monitor;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Poll;
use crate::connect::{self, Globals};
use crate::failure::{Exit, Failure, Outcome};
use crate::monitoring::Monitoring;
use crate::nudges::Nudges;
use crate::{output, signals};

/// Between two looks for new namespaces, new buckets and moved sources. Each lists every bucket.
const SURVEY: Duration = Duration::from_secs(30);

/// The same, while there is nothing to copy or a bucket is missing.
const EAGER_SURVEY: Duration = Duration::from_secs(3);

/// What stands for a region's name without a fleet file.
const SOURCE: &str = "source";

#[derive(clap::Args)]
pub(crate) struct Mirror {
    /// The namespaces to copy [default: all of them]
    #[arg(value_name = "NS")]
    namespaces: Vec<NamespaceName>,
    /// Without a fleet file: a bucket to copy --bucket to; may be repeated
    #[arg(
        long,
        env = "HOLDFAST_TO",
        value_delimiter = ',',
        value_name = "BUCKET",
        hide_env_values = true
    )]
    to: Vec<String>,
    /// Copy what there is now, and exit
    #[arg(long)]
    pub(super) once: bool,
    /// Discard revisions that were made in a mirror, if the source has gone further
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    poll: Poll,
    #[command(flatten)]
    nudges: Nudges,
    #[command(flatten)]
    monitoring: Monitoring,
}

/// What is to be copied.
struct Survey {
    /// Each namespace at its source.
    sources: Vec<(FleetId, Namespace)>,
    /// Every bucket that answers.
    buckets: BTreeMap<FleetId, Bucket>,
    /// Why that may not be all.
    gaps: Vec<String>,
}

impl Mirror {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let mut regions = globals.regions()?.to_vec();
        for text in &self.to {
            regions.push(text.parse::<Location>()?.into());
        }
        for (at, region) in regions.iter_mut().enumerate().filter(|(_, it)| it.name.is_none()) {
            region.name = if at == 0 { SOURCE.parse() } else { format!("to-{at}").parse() }.ok();
        }
        if regions.len() < 2 || (globals.has_fleet_file() && !self.to.is_empty()) {
            return Err(Failure::bad_input(
                "a mirror needs a source and somewhere to copy to\n\
                 help: pass either --fleet with two regions or more, or --bucket SOURCE --to BUCKET",
            ));
        }
        if self.once {
            return self.copy_once(globals, self.survey_and_found(&regions, 0).await?).await;
        }
        self.monitoring.serve(Monitor::of_mirror()).await?;
        let (listener, stop) = (self.nudges.listen().await?, signals::stop_token()?);
        self.keep_in_step(&regions, listener, &stop).await;
        Ok(Exit::Done)
    }

    async fn copy_once(&self, globals: &Globals, survey: Survey) -> Outcome {
        let mut failures: Vec<_> = survey.gaps.iter().map(Failure::unable).collect();
        for (home, source) in survey.sources {
            let Some(head) = source.head().await? else { continue };
            let mirror = config::Mirror { source, force: self.force };
            let targets = survey.buckets.iter().filter(|(id, _)| **id != home);
            let copies =
                targets.map(async |(_, target)| (target, mirror.copy(&head, target).await));
            for (target, copied) in join_all(copies).await {
                let (name, number, bucket) = (&head.namespace, head.number, target.to_string());
                match copied {
                    Ok(copied) if globals.json => output::json(
                        &json!({ "namespace": name, "bucket": bucket, "revision": number, "copied": copied }),
                    )?,
                    Ok(_) => {
                        output::line(format_args!("{name} in {bucket} is at revision {number}"))?
                    }
                    Err(error) => failures.push(error.into()),
                }
            }
        }
        Ok(failures.into_iter().map(Failure::report).next_back().unwrap_or(Exit::Done))
    }

    async fn keep_in_step(
        &self,
        regions: &[Access],
        listener: Option<Listener>,
        stop: &CancellationToken,
    ) {
        let (mut buckets, mut said) = (BTreeMap::new(), Vec::new());
        // Of each namespace: its source, how many buckets there were, and how to end its mirror.
        let mut running = BTreeMap::<NamespaceName, (FleetId, usize, CancellationToken)>::new();
        let (mut mirrors, mut rest) = (FuturesUnordered::new(), Duration::ZERO);
        loop {
            let survey = stop.run_until_cancelled(
                sleep(rest).then(|()| self.survey_and_found(regions, buckets.len())),
            );
            let Some(survey) = while_running(&mut mirrors, survey).await else { break };
            let survey = survey.unwrap_or_else(|failure| Survey {
                sources: Vec::new(),
                buckets: BTreeMap::new(),
                gaps: vec![failure.into_text()],
            });
            survey
                .gaps
                .iter()
                .filter(|it| !said.contains(*it))
                .for_each(|it| tracing::warn!("{it}"));
            // One that falls silent stays, and its copying backs off.
            buckets.extend(survey.buckets);
            for (home, mut source) in survey.sources {
                let is_right = |it: &(_, _, _)| (it.0, it.1) == (home, buckets.len());
                if running.get(&source.name).is_some_and(is_right) {
                    continue;
                }
                let end = stop.child_token();
                let earlier =
                    running.insert(source.name.clone(), (home, buckets.len(), end.clone()));
                earlier.inspect(|(.., end)| end.cancel());
                tracing::info!("mirroring {} from {}", source.name, source.bucket);
                source.bucket = source.bucket.listening_on(listener.clone());
                let targets = buckets.iter().filter(|(id, _)| **id != home);
                let targets: Vec<_> = targets.map(|(_, bucket)| bucket.clone()).collect();
                let (mirror, poll) =
                    (config::Mirror { source, force: self.force }, self.poll.interval());
                mirrors.push(async move {
                    let copying = end.run_until_cancelled(mirror.keep_in_step(&targets, poll));
                    mirror.source.listen_during(copying).await;
                });
            }
            let is_eager =
                running.len() < self.namespaces.len().max(1) || buckets.len() < regions.len();
            rest = Surroundings::real().jitter(if is_eager { EAGER_SURVEY } else { SURVEY });
            said = survey.gaps;
        }
        mirrors.count().await;
    }

    /// Sets up the buckets that are new, unless one of them may be a source that is only away.
    async fn survey_and_found(&self, regions: &[Access], known: usize) -> Result<Survey, Failure> {
        let fleet = connect::fleet_of(regions).await?;
        let survey = self.survey(&fleet).await?;
        let outages = fleet.outages();
        let is_new = |it: &&Access| {
            outages.iter().any(|outage| outage.region == it.name && connect::is_new(it, outage))
        };
        let new: Vec<_> = regions.iter().filter(is_new).collect();
        let is_whole = survey.gaps.len() == outages.len() && survey.buckets.len() >= known;
        if new.is_empty() || survey.sources.is_empty() || !is_whole {
            return Ok(survey);
        }
        let founded = join_all(new.into_iter().map(connect::found)).await;
        let mut survey = self.survey(&connect::fleet_of(regions).await?).await?;
        survey.gaps.extend(founded.into_iter().filter_map(|it| Some(it.err()?.into_text())));
        Ok(survey)
    }

    async fn survey(&self, fleet: &Fleet) -> Result<Survey, Failure> {
        if let Some(outage) = fleet.outages().iter().find(|it| self.is_given_source(&it.region)) {
            return Err(outage.error.clone().into());
        }
        let names = match &self.namespaces[..] {
            [] => fleet.namespaces().await?,
            named => BTreeSet::from_iter(named.iter().cloned()),
        };
        let (mut sources, mut gaps) = (Vec::new(), Vec::new());
        for name in names {
            let whereabouts = fleet.whereabouts(&name).await?;
            match self.source(&whereabouts).filter(|it| it.intact().is_some()) {
                Some(it) => sources.push((it.region.client.fleet, it.namespace.clone())),
                // It belongs to a target alone.
                None if self.namespaces.is_empty() && !self.to.is_empty() => {}
                None if self.once
                    && !self.namespaces.is_empty()
                    && whereabouts.latest().is_none() =>
                {
                    whereabouts.existing().await?;
                }
                None => gaps.push(format!("no bucket that answers has the source of {name}")),
            }
        }
        gaps.extend(fleet.outages().iter().map(client::Outage::cause));
        let buckets = fleet.regions().into_iter().map(|it| (it.client.fleet, it.client.bucket));
        Ok(Survey { sources, buckets: buckets.collect(), gaps })
    }

    /// With `--to` that is the first bucket, even if it is a mirror itself.
    fn source<'a>(&self, whereabouts: &'a Whereabouts) -> Option<&'a Replica> {
        let given = whereabouts.replicas.iter().find(|it| self.is_given_source(&it.region.name));
        given.or_else(|| whereabouts.source().filter(|_| self.to.is_empty()))
    }

    fn is_given_source(&self, region: &Option<RegionName>) -> bool {
        !self.to.is_empty() && region.as_ref().is_some_and(|it| it.as_str() == SOURCE)
    }
}

/// Does `work`, and meanwhile drives `others`.
async fn while_running<T>(
    others: &mut FuturesUnordered<impl Future>,
    work: impl Future<Output = T>,
) -> T {
    let drive = others.by_ref().count().then(|_| std::future::pending());
    tokio::select! { outcome = work => outcome, never = drive => never }
}
