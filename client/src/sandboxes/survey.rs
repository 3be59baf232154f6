//! Finds sandboxes: in plans and statuses, or with the bucket away by asking the workers themselves.

use std::collections::{BTreeMap, BTreeSet};

use bucket_layout::report::Status;
use bucket_layout::resident::{DESTROYED, Description, Grave, PlannedResident, Sighting, State};
use bucket_layout::{CellName, FleetId, ResidentId, SandboxName, keys};
use futures::future::join_all;
use tokio::time::timeout;
use worker_api::{Operation, Refusal, Why};

use super::{BUCKET_PATIENCE, Contact, Found, Sandboxes};
use crate::{CellView, CellWatcher, Error, Region, suggest};

pub(super) type Watchers = BTreeMap<(FleetId, CellName), CellWatcher>;

/// One look at every cell that answers.
pub(super) struct Survey {
    pub(super) cells: Vec<(Region, CellView)>,
    /// Those that have only just ended too.
    pub(super) sandboxes: Vec<Found>,
}

impl Survey {
    pub(super) fn cell_of(&self, found: &Found) -> Option<&(Region, CellView)> {
        self.cells.iter().find(|(region, view)| {
            region.client.fleet == found.fleet && view.name == found.cell.cell
        })
    }

    pub(super) fn contacts(&self) -> impl Iterator<Item = (Contact, &Status)> {
        let statuses = self
            .cells
            .iter()
            .flat_map(|(region, view)| view.statuses.values().map(move |it| (region, view, it)));
        statuses
            .filter_map(|(region, view, status)| Some((contact(region, view, status)?, &**status)))
    }

    /// What is left of it, if it is in some cell's graves.
    pub(super) async fn grave(&self, id: ResidentId) -> Result<Option<Grave>, Error> {
        for (region, view) in &self.cells {
            if let Some(grave) = view.plan.graves.get(&id) {
                return Ok(Some(grave.clone()));
            } else if let Some(grave) =
                region.client.bucket.read(&keys::residents::grave(&view.name, id)).await?
            {
                return Ok(Some(grave));
            }
        }
        Ok(None)
    }

    /// Whether a request to create it waits in some cell.
    pub(super) async fn is_posted(&self, id: ResidentId) -> Result<bool, Error> {
        for (region, view) in &self.cells {
            if region.client.bucket.has(&keys::request(&view.name, (*id.as_bytes()).into())).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Sandboxes<'_> {
    /// Every sandbox that has not ended, by name. With the bucket away, those of the workers that
    /// are remembered and answer, and why that is all.
    pub async fn list(&self) -> Result<(Vec<Found>, Option<Error>), Error> {
        let (mut all, outage) = match self.survey_briefly().await {
            Ok(survey) => (survey.sandboxes, None),
            Err(outage) => match self.ask_workers().await {
                Some(all) => (all, Some(outage)),
                None => return Err(outage),
            },
        };
        all.retain(|found| found.description.state != State::Ended);
        all.sort_by(|a, b| a.description.name.cmp(&b.description.name));
        let names: BTreeSet<_> = all.iter().map(|found| found.description.name.as_str()).collect();
        self.notebook.prune(|name| outage.is_some() || names.contains(name));
        Ok((all, outage))
    }

    /// By its name or its id.
    pub async fn find(&self, target: &SandboxName) -> Result<Found, Error> {
        match self.survey_briefly().await {
            Ok(survey) => self.find_in(&survey, target).await,
            Err(outage) => {
                pick(&self.ask_workers().await.unwrap_or_default(), target)?.ok_or(outage)
            }
        }
    }

    pub(super) async fn find_in(
        &self,
        survey: &Survey,
        target: &SandboxName,
    ) -> Result<Found, Error> {
        let has_ended = |cause: String| Error::from(Refusal::new(Why::Ended, cause));
        if let Some(found) = pick(&survey.sandboxes, target)? {
            return Ok(found);
        }
        // A status may be a moment behind a claim.
        if let Some(place) = self.notebook.place(target)
            && let Ok(description) = self
                .remote(&place.holder, Operation::Read, Some(place.id), None)?
                .show(place.id)
                .await
            && description.state != State::Ended
        {
            return Ok(Found::at(place.holder, description));
        }
        if let Some(ended) = survey.sandboxes.iter().find(|it| is_called(it, target)) {
            return Err(has_ended(
                ended.description.reason.clone().unwrap_or_else(|| DESTROYED.to_owned()),
            ));
        }
        let last =
            target.as_str().parse().ok().or(self.notebook.place(target).map(|place| place.id));
        if let Some(id) = last
            && let Some(grave) = survey.grave(id).await?
        {
            return Err(has_ended(grave.cause));
        }
        let names = survey.sandboxes.iter().map(|it| it.description.name.to_string());
        let help = suggest(
            target.as_str(),
            &Vec::from_iter(names),
            "`holdfast sandbox list` shows those that exist",
        );
        Err(match self.fleet().await?.outages().into_iter().find(|it| !it.is_new_bucket()) {
            Some(outage) => {
                Error::Unable(format!("no sandbox `{target}`, but it may be in {outage}"))
            }
            None => Error::Input(format!("no sandbox `{target}`\nhelp: {help}")),
        })
    }

    /// It does not wait long for the bucket, if there are workers to ask instead.
    pub(super) async fn survey_briefly(&self) -> Result<Survey, Error> {
        if self.notebook.workers().is_empty() {
            return self.survey().await;
        }
        let slow = || {
            Error::Unable(format!(
                "the bucket gave no answer in {} s\nhelp: see `holdfast doctor`",
                BUCKET_PATIENCE.as_secs()
            ))
        };
        let greeting = async {
            self.fleet().await?.ask_all(async |it| Ok(it.client.bucket.fleet().await?)).await
        };
        timeout(BUCKET_PATIENCE, greeting).await.map_err(|_| slow())??;
        self.survey().await
    }

    pub(super) async fn survey(&self) -> Result<Survey, Error> {
        let (fleet, mut watchers) = (self.fleet().await?, self.watchers.lock().await);
        let names = fleet.ask_all(async |region| Ok(region.client.bucket.cells().await?)).await?;
        let cells = names
            .into_iter()
            .flat_map(|(region, names)| names.into_iter().map(move |name| (region.clone(), name)));
        let looks = cells.map(|(region, name)| {
            let key = (region.client.fleet, name);
            let mut watcher =
                watchers.remove(&key).unwrap_or_else(|| CellWatcher::new(&region.client, &key.1));
            async move { (watcher.look().await, region, key, watcher) }
        });
        let mut survey = Survey { cells: Vec::new(), sandboxes: Vec::new() };
        for (view, region, key, watcher) in join_all(Vec::from_iter(looks)).await {
            watchers.insert(key, watcher);
            let view = view?;
            survey.sandboxes.extend(sandboxes_in(&region, &view));
            survey.cells.push((region, view));
        }
        let pools = |status: &Status| {
            status
                .hosting
                .iter()
                .flat_map(|it| it.pools.values())
                .map(|it| it.template.clone())
                .collect()
        };
        let unseen = self
            .notebook
            .workers()
            .into_iter()
            .filter(|(it, _)| fleet.outages().iter().any(|down| down.region == it.cell.region));
        self.notebook.note_workers(
            &survey
                .contacts()
                .map(|(contact, status)| (contact, pools(status)))
                .chain(unseen)
                .collect(),
        );
        Ok(survey)
    }

    /// None if no worker answers.
    pub(super) async fn ask_workers(&self) -> Option<Vec<Found>> {
        let answers = join_all(self.notebook.workers().into_iter().map(async |(contact, _)| {
            let listed =
                self.remote(&contact, Operation::Read, None, None).ok()?.list().await.ok()?;
            Some(Vec::from_iter(listed.into_iter().map(|it| Found::at(contact.clone(), it))))
        }));
        let mut all =
            answers.await.into_iter().flatten().reduce(|all, more| [all, more].concat())?;
        // One that has moved is still known to the worker that it left.
        all.sort_by_key(|it| (it.description.id, it.description.state == State::Moving));
        all.dedup_by_key(|it| it.description.id);
        Some(all)
    }
}

fn is_called(found: &Found, target: &SandboxName) -> bool {
    found.description.name == *target || target.as_str().parse() == Ok(found.description.id)
}

/// The one of that name or id that has not ended.
pub(super) fn pick(all: &[Found], target: &SandboxName) -> Result<Option<Found>, Error> {
    let called = Vec::from_iter(
        all.iter().filter(|it| is_called(it, target) && it.description.state != State::Ended),
    );
    if called.len() <= 1 {
        return Ok(called.first().copied().cloned());
    }
    let line = |it: &&Found| {
        format!("\n  {}, created at {:.0}", it.description.id, it.description.created_at)
    };
    Err(Error::Input(format!(
        "the name `{target}` is ambiguous: {} sandboxes have it{}\nhelp: give the id in place of the name",
        called.len(),
        String::from_iter(called.iter().map(line))
    )))
}

fn contact(region: &Region, view: &CellView, status: &Status) -> Option<Contact> {
    let door = status.hosting.as_ref()?.door.clone();
    Some(Contact {
        fleet: region.client.fleet,
        cell: region.address(&view.name),
        worker: status.worker.clone(),
        door,
    })
}

/// Says why one is pending.
fn explain(it: Description, view: &CellView) -> Description {
    let reason = match (view.live_head(), view.live_workers().next()) {
        _ if it.state != State::Pending => return it,
        (None, _) => "its cell has no live planner",
        (_, None) => "its cell has no live worker",
        _ => "no worker that can run it has room, or its tenant's quota has none",
    };
    Description { reason: Some(reason.to_owned()), ..it }
}

/// A worker's word is newer than the plan's, wherever the planner will believe it.
fn sandboxes_in(region: &Region, view: &CellView) -> Vec<Found> {
    let (fleet, cell) = (region.client.fleet, region.address(&view.name));
    let of_plan = |planned: &PlannedResident| Found {
        description: explain(planned.describe(), view),
        holder: planned.holder.and_then(|log| contact(region, view, view.statuses.get(&log)?)),
        checkpoint: planned.account.checkpoint.clone(),
        destination: planned.destination.clone(),
        tenure: Some(planned.account.tenure),
        cell: cell.clone(),
        fleet,
    };
    let mut all: BTreeMap<_, _> =
        view.plan.residents.iter().map(|(&id, planned)| (id, of_plan(planned))).collect();
    let mut statuses = Vec::from_iter(view.statuses.values());
    statuses.sort_by_key(|status| view.is_live(status));
    for status in statuses {
        let Some((holder, hosting)) = contact(region, view, status).zip(status.hosting.as_ref())
        else {
            continue;
        };
        for (id, Sighting { description, tenure, .. }) in &hosting.residents {
            let planned = view.plan.residents.get(id);
            let is_believed = match planned {
                None => !view.plan.graves.contains_key(id),
                Some(it)
                    if it.is_doomed || (it.account.tenure != *tenure && it.worker.is_some()) =>
                {
                    false
                }
                Some(it) if it.holder == Some(status.log) => true,
                Some(it) => view.is_live(status) && (it.holder.is_some() || it.is_lost()),
            };
            if is_believed {
                let mut description = description.clone();
                if !view.is_live(status) {
                    description
                        .reason
                        .get_or_insert_with(|| "its worker is not answering".to_owned());
                }
                let (checkpoint, destination) =
                    all.remove(id).map(|it| (it.checkpoint, it.destination)).unwrap_or_default();
                all.insert(
                    *id,
                    Found {
                        checkpoint,
                        destination,
                        tenure: Some(*tenure),
                        ..Found::at(holder.clone(), description)
                    },
                );
            }
        }
    }
    all.into_values().collect()
}
