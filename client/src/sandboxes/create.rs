//! Creates a sandbox: from a pool if a worker has one ready, and otherwise through a planner.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::Group;
use bucket_layout::request::Request;
use bucket_layout::resident::{NameRecord, Shape, Spec, State, Wish};
use bucket_layout::{Bounds, CellName, Digest, ResidentId, SandboxName, keys};
use worker_api::{Claim, Operation, Why};

use super::notebook::Place;
use super::survey::{Survey, pick};
use super::{Contact, Found, Sandboxes, Tries};
use crate::choose::Demand;
use crate::place::Occasion;
use crate::{CellView, Error, MAX_TRIES, Region, unless_conflict};

/// Whoever has taken a name shows a sandbox for it within this, or has died.
const NAME_PATIENCE: Duration = Duration::from_secs(5);

/// A create asks no more workers than this before it turns to the planner.
const MAX_CLAIMS: usize = 8;

/// The last sandbox that a create has asked for, and of whom.
#[derive(Default)]
pub struct Asked(Cell<Option<(ResidentId, Whom)>>);

enum Whom {
    Worker(Contact),
    Planner(Region, CellName),
}

enum Name {
    Ours(ResidentId),
    Existing(Box<Found>),
    /// Another creator's request waits for a planner.
    Posted(ResidentId),
}

impl Sandboxes<'_> {
    /// Returns once it is usable, with whether it is new. From the moment that it has asked for a
    /// sandbox, that one is in `asked`, so that a caller who gives up can [`Self::withdraw`] it.
    pub async fn create(
        &self,
        mut claim: Claim,
        bounds: &Bounds,
        asked: &Asked,
    ) -> Result<(Found, bool), Error> {
        claim.terms()?;
        claim.id = Some(self.surroundings.id());
        let pools = self
            .notebook
            .workers()
            .into_iter()
            .filter(|(_, pools)| pools.contains(&claim.template));
        let remembered =
            Vec::from_iter(pools.map(|(contact, _)| contact).filter(|it| bounds.allow(&it.cell)));
        // A name that is new by construction needs no bucket.
        if claim.name.is_none()
            && let Some(found) = self.claim(&mut claim, remembered.clone(), asked).await?
        {
            return Ok((found, true));
        }
        let survey = match (self.survey_briefly().await, claim.name.clone()) {
            (Ok(survey), _) => survey,
            (Err(outage), None) => return Err(outage),
            (Err(outage), Some(name)) => {
                if let Some(found) = pick(&self.ask_workers().await.unwrap_or_default(), &name)? {
                    return self.adopt(&claim, found).await;
                }
                let found = self.claim(&mut claim, remembered, asked).await?.ok_or(outage)?;
                tracing::warn!(
                    "the bucket is away, so another sandbox may be called {name} too; this one is {}",
                    found.description.id
                );
                return Ok((found, true));
            }
        };
        self.introduce_key().await?;
        if let Some(name) = claim.name.clone() {
            match self.take_name(&name, &survey).await? {
                Name::Ours(id) => claim.id = Some(id),
                Name::Existing(found) => return self.adopt(&claim, *found).await,
                Name::Posted(id) => return self.adopt(&claim, self.until_planned(id).await?).await,
            }
        }
        let stocked = survey.contacts().filter(|(contact, status)| {
            let mut pools = status.hosting.iter().flat_map(|it| it.pools.values());
            bounds.allow(&contact.cell)
                && !status.stopped
                && pools.any(|it| it.template == claim.template && it.size == claim.size())
        });
        let stocked = Vec::from_iter(stocked.map(|(contact, _)| contact));
        match self.claim(&mut claim, stocked, asked).await? {
            Some(found) => Ok((found, true)),
            None => self
                .through_a_planner(claim, bounds, &survey, asked)
                .await
                .map(|found| (found, true)),
        }
    }

    /// Destroys what a [`Self::create`] that was cut short has asked for, whether or not it exists yet.
    pub async fn withdraw(&self, asked: Asked) -> Result<(), Error> {
        let (id, region, cell) = match asked.0.into_inner() {
            None => return Ok(()),
            Some((id, Whom::Planner(region, cell))) => (id, region, cell),
            Some((id, Whom::Worker(holder))) => {
                return match self.destroy_at(Some(Place { id, holder })).await {
                    Err(refusal) if refusal.why != Why::NotHere => Err(refusal.into()),
                    _ => Ok(()),
                };
            }
        };
        region.client.post(&cell, &Request::Resident(id, Wish::Destroy)).await
    }

    /// Those who want one name ask the workers in one order, and so mostly meet at the same.
    async fn claim(
        &self,
        claim: &mut Claim,
        mut workers: Vec<Contact>,
        asked: &Asked,
    ) -> Result<Option<Found>, Error> {
        let seed = claim
            .name
            .clone()
            .or(claim.id.map(Into::into))
            .map(|it| it.to_string())
            .unwrap_or_default();
        workers.sort_by_cached_key(|it| {
            Digest::of_parts([seed.as_bytes(), it.worker.as_str().as_bytes()])
        });
        for contact in workers.into_iter().take(MAX_CLAIMS) {
            let remote = self.remote(&contact, Operation::Create, None, Some(&claim.tenant))?;
            asked.0.set(claim.id.map(|id| (id, Whom::Worker(contact.clone()))));
            let (tries, mut may_have_arrived) = (Tries::begin(), false);
            let refusal = loop {
                match remote.claim(claim).await {
                    Ok(description) => {
                        let found = Found::at(contact, description);
                        self.notebook.note_place(&found.description.name, &found);
                        return Ok(Some(found));
                    }
                    Err(refusal) => {
                        may_have_arrived |= refusal.why == Why::Interrupted;
                        let patience = match refusal.why {
                            Why::Waiting => self.patience,
                            Why::Interrupted | Why::Unreachable if may_have_arrived => {
                                NAME_PATIENCE
                            }
                            _ => Duration::ZERO,
                        };
                        if !tries.again_within(patience).await {
                            break refusal;
                        }
                    }
                }
            };
            match refusal.why {
                Why::BadRequest | Why::Taken | Why::Waiting => return Err(refusal.into()),
                Why::Unauthorized | Why::Forbidden => {
                    tracing::warn!("{} refuses a claim on its pool: {refusal}", contact.worker)
                }
                // That worker may have a sandbox of this id, and no two may.
                Why::Failed | Why::Lost | Why::Ended => claim.id = Some(self.surroundings.id()),
                _ if may_have_arrived => claim.id = Some(self.surroundings.id()),
                _ => {}
            }
        }
        Ok(None)
    }

    async fn adopt(&self, claim: &Claim, found: Found) -> Result<(Found, bool), Error> {
        let (seen, size) = (&found.description, claim.size());
        let differences = [
            (seen.template != claim.template, "template"),
            (seen.tenant != claim.tenant, "tenant"),
            ((seen.cpus, seen.memory_mib) != (size.cpus, size.memory), "size"),
        ];
        if let Some((_, what)) = differences.into_iter().find(|(differs, _)| *differs) {
            return Err(Error::Input(format!(
                "a sandbox named {} was created at {:.0}, with another {what}\nhelp: choose another --name, or destroy that one first",
                seen.name, seen.created_at
            )));
        }
        Ok((self.until_usable(found).await?, false))
    }

    /// The record is in one region for all who reach the same regions.
    async fn take_name(&self, name: &SandboxName, survey: &Survey) -> Result<Name, Error> {
        let regions = self.fleet().await?.regions();
        let client = &regions
            .iter()
            .min_by_key(|it| it.client.fleet)
            .ok_or_else(|| Error::Contended("the fleet".to_owned()))?
            .client;
        let (key, mut later) = (keys::residents::name(name), None);
        for _ in 0..MAX_TRIES {
            let ((record, when), tries) =
                (client.read_to_replace::<NameRecord>(&key).await?, Tries::begin());
            loop {
                let survey = later.as_ref().unwrap_or(survey);
                if let Some(found) = pick(&survey.sandboxes, name)? {
                    return Ok(Name::Existing(found.into()));
                }
                let Some(NameRecord { id }) = record else { break };
                if survey.sandboxes.iter().any(|it| it.description.id == id)
                    || survey.grave(id).await?.is_some()
                {
                    break;
                } else if survey.is_posted(id).await? {
                    return Ok(Name::Posted(id));
                } else if !tries.again_within(NAME_PATIENCE).await {
                    break;
                }
                later = Some(self.survey().await?);
            }
            let ours = NameRecord { id: self.surroundings.id() };
            if unless_conflict(client.bucket.write(&key, &ours, when).await)?.is_some() {
                return Ok(Name::Ours(ours.id));
            }
        }
        Err(Error::Contended(format!("the name {name}")))
    }

    async fn through_a_planner(
        &self,
        claim: Claim,
        bounds: &Bounds,
        survey: &Survey,
        asked: &Asked,
    ) -> Result<Found, Error> {
        let (fleet, id) = (self.fleet().await?, claim.id.unwrap_or_else(|| self.surroundings.id()));
        let (name, size, terms) = (claim.template.clone(), claim.size(), claim.terms()?);
        let builds = fleet.newest_builds(&name, "--template").await?;
        let shape = |template| Shape { name: name.clone(), template, size };

        let regions = builds.iter().filter_map(|(region, _)| region.name.clone());
        let bounds = Bounds {
            regions: regions.filter(|it| bounds.allow_region(Some(it))).collect(),
            ..bounds.clone()
        };
        let group = Group { resources: size.resources(), positions: 0..1 };
        let demand = Demand::new(
            shape(builds[0].1.template.clone()).needs(&terms),
            &[group],
            &(0..1).into(),
            None,
        );
        let portion = fleet
            .place(&demand, &terms.config, &bounds, Occasion::Submit, Digest::of(id.as_bytes()))
            .await?
            .swap_remove(0);
        let (region, build) = builds
            .into_iter()
            .find(|(region, _)| region.client.fleet == portion.site.fleet)
            .ok_or_else(|| {
                Error::Input(format!(
                    "cell {} has no template `{name}`\nhelp: build it again, for every region",
                    portion.cell
                ))
            })?;
        let spec = Arc::new(claim.into_spec(
            id,
            shape(build.template.clone()),
            self.surroundings.now(),
        )?);
        let view = survey
            .cells
            .iter()
            .find(|(it, view)| it.client.fleet == region.client.fleet && view.name == portion.cell);
        check_cell(&region, &portion.cell, view.map(|it| &it.1), &spec)?;

        asked.0.set(Some((id, Whom::Planner(region.clone(), portion.cell.clone()))));
        let wish = |wish| Request::Resident(id, wish);
        region
            .client
            .post_as((*id.as_bytes()).into(), &portion.cell, &wish(Wish::Create(spec)))
            .await?;
        // Only now does a sweep leave its parts alone.
        if region
            .client
            .current_build(&name)
            .await?
            .is_none_or(|now| now.template != build.template)
        {
            region.client.post(&portion.cell, &wish(Wish::Destroy)).await?;
            return Err(Error::Contended(format!("template {name}")));
        }
        let found = self.until_planned(id).await?;
        if let (State::Pending, Some(reason)) = (found.description.state, &found.description.reason)
        {
            tracing::warn!("the sandbox waits: {reason}");
        }
        self.until_usable(found).await
    }

    async fn until_planned(&self, id: ResidentId) -> Result<Found, Error> {
        let tries = Tries::begin();
        while tries.again_within(self.patience).await {
            let survey = self.survey().await?;
            let is_known = |(_, view): &(Region, CellView)| {
                view.plan.residents.contains_key(&id) || view.plan.graves.contains_key(&id)
            };
            if survey.cells.iter().any(is_known) || survey.grave(id).await?.is_some() {
                return self.find_in(&survey, &id.into()).await;
            }
        }
        Err(Error::TimedOut(format!(
            "no planner has taken sandbox {id} in\nhelp: the request stands; see `holdfast health`"
        )))
    }

    async fn until_usable(&self, found: Found) -> Result<Found, Error> {
        let name = found.description.name.clone();
        let woken = self.wake_found(found).await?;
        self.notebook.note_place(&name, &woken);
        Ok(woken)
    }
}

/// Refuses what would only wait.
fn check_cell(
    region: &Region,
    cell: &CellName,
    view: Option<&CellView>,
    spec: &Spec,
) -> Result<(), Error> {
    let address = region.address(cell);
    let Some(view) = view.filter(|view| view.takes_sandboxes()) else {
        return Err(Error::Unable(format!(
            "cell {address} has no live planner, and no pool has such a VM ready\n\
             help: start `holdfast planner` and `holdfast worker`"
        )));
    };
    let misfits = view
        .live_workers()
        .map(|it| Some((&it.worker, it.offer.misfit(&spec.needs(), spec.resources())?)));
    match misfits.collect::<Option<Vec<_>>>().as_deref() {
        Some([(worker, misfit), ..]) => Err(Error::Input(format!(
            "no worker of cell {address} can run it with {}: {worker} {misfit}\nhelp: see `holdfast workers`",
            spec.resources()
        ))),
        _ => Ok(()),
    }
}
