//! Hibernating, waking, forking, moving and destroying.

use bucket_layout::resident::{Description, State, Wish};
use bucket_layout::{ResidentId, SandboxName, WorkerName};
use worker_api::{Operation, Refusal, Remote, Why};

use super::notebook::Place;
use super::reach::Errand;
use super::survey::Survey;
use super::{Found, Sandboxes, Tries};
use crate::{Error, WorkerState};

impl Sandboxes<'_> {
    /// As its worker says it, if that can be asked.
    pub async fn show(&self, target: &SandboxName) -> Result<Found, Error> {
        let mut found = self.find(target).await?;
        self.notebook.note_place(target, &found);
        if let Some(holder) = &found.holder
            && let Ok(remote) =
                self.remote(holder, Operation::Read, Some(found.description.id), None)
            && let Ok(description) = remote.show(found.description.id).await
        {
            found.description = description;
        }
        Ok(found)
    }

    /// Returns once it runs.
    pub async fn wake(&self, target: &SandboxName) -> Result<Found, Error> {
        self.change(target, self.notebook.place(target), async |remote, id| remote.wake(id).await)
            .await
    }

    pub(super) async fn wake_found(&self, found: Found) -> Result<Found, Error> {
        let id = found.description.id;
        let place = found.holder.map(|holder| Place { id, holder });
        self.change(&id.into(), place, async |remote, id| remote.wake(id).await).await
    }

    /// Wakes one that is lost from its last checkpoint. If its worker returns, the VM there is ended.
    pub async fn revive(&self, target: &SandboxName) -> Result<Found, Error> {
        let (mut found, tries, mut has_asked) = (self.find(target).await?, Tries::begin(), false);
        while found.description.state == State::Lost {
            match found.tenure.filter(|_| found.holder.is_none()) {
                Some(_) if found.checkpoint.is_none() => {
                    return Err(Error::Input(format!(
                        "sandbox {target} has never been hibernated, and so has no checkpoint\nhelp: destroy it"
                    )));
                }
                Some(tenure) if !std::mem::replace(&mut has_asked, true) => {
                    self.wish(&found, Wish::Revive(tenure)).await?
                }
                _ => {}
            }
            self.wait(&tries, &found).await?;
            found = self.find(&found.description.id.into()).await?;
        }
        self.wake_found(found).await
    }

    /// Returns once it has no VM.
    pub async fn hibernate(&self, target: &SandboxName) -> Result<Found, Error> {
        let place = self.notebook.place(target);
        if place.is_none() {
            let found = self.find(target).await?;
            if found.holder.is_none() && found.description.state == State::Hibernated {
                return Ok(found);
            }
        }
        self.change(target, place, async |remote, id| remote.hibernate(id).await).await
    }

    /// Returns once each copy runs, or waits for room.
    pub async fn fork(&self, target: &SandboxName, count: u32) -> Result<Vec<Found>, Error> {
        let (mut place, how) = (self.notebook.place(target), (Operation::Fork, Errand::UseOnce));
        let copies = self
            .reach(target, how, &mut place, async |remote, id| remote.fork(id, count).await)
            .await?;
        let found =
            copies.into_iter().filter_map(|copy| Some(Found::at(place.clone()?.holder, copy)));
        Ok(found.inspect(|copy| self.notebook.note_place(&copy.description.name, copy)).collect())
    }

    /// Returns it, and whether its worker has done that. Otherwise its planner has been asked to.
    pub async fn destroy(&self, target: &SandboxName) -> Result<(Found, bool), Error> {
        let mut destroyed = self.destroy_at(self.notebook.place(target)).await.ok();
        if destroyed.is_none() {
            let mut found = self.find(target).await?;
            let _ = self.introduce_key().await;
            let place =
                found.holder.clone().map(|holder| Place { id: found.description.id, holder });
            destroyed = match self.destroy_at(place).await {
                Err(refusal) if matches!(refusal.why, Why::Unauthorized | Why::Forbidden) => {
                    return Err(refusal.into());
                }
                Err(_) => {
                    self.wish(&found, Wish::Destroy).await?;
                    found.description.state = State::Ended;
                    Some((found, false))
                }
                done => done.ok(),
            };
        }
        self.notebook.forget(target);
        Ok(destroyed.ok_or_else(Refusal::not_here)?)
    }

    pub(super) async fn destroy_at(&self, place: Option<Place>) -> Result<(Found, bool), Refusal> {
        let Place { id, holder } = place.ok_or_else(Refusal::not_here)?;
        let remote = self.remote(&holder, Operation::Destroy, Some(id), None);
        let remote = remote.map_err(|error| Refusal::new(Why::Failed, error))?;
        Ok((Found::at(holder, remote.destroy(id).await?), true))
    }

    /// Returns once that worker has it, awake if it was.
    pub async fn migrate(&self, target: &SandboxName, to: &WorkerName) -> Result<Found, Error> {
        let (tries, mut asked, mut is_under_way) = (Tries::begin(), None, false);
        let id = self.find_in(&self.survey().await?, target).await?.description.id;
        loop {
            let survey = self.survey().await?;
            let found = self.find_in(&survey, &id.into()).await?;
            let Description { state, ref reason, .. } = found.description;
            let is_there = found.holder.as_ref().is_some_and(|holder| holder.worker == *to);
            let planned = survey.cell_of(&found).and_then(|(_, view)| view.plan.residents.get(&id));
            match state {
                State::Lost => {
                    return Err(Refusal::new(Why::Lost, reason.clone().unwrap_or_default()).into());
                }
                State::Hibernated if is_there && asked.is_some() && reason.is_some() => {
                    return Err(failure(target, to, reason));
                }
                State::Running | State::Hibernated if is_there => {
                    self.notebook.note_place(target, &found);
                    return Ok(found);
                }
                _ if is_there => {}
                _ if found.destination.as_ref() == Some(to) => is_under_way = true,
                _ if is_under_way && found.destination.is_none() => {
                    return Err(failure(target, to, reason));
                }
                // A claim that the planner has yet to hear of cannot be asked about.
                _ if planned.is_some() && found.tenure != asked => {
                    check_destination(&survey, &found, to)?;
                    asked = found.tenure;
                    if let Some(tenure) = asked {
                        self.wish(&found, Wish::Move(tenure, to.clone())).await?;
                    }
                }
                _ => check_destination(&survey, &found, to)?,
            }
            self.wait(&tries, &found).await.map_err(|_| {
                Error::TimedOut(format!(
                    "timed out before sandbox {target} was on {to}\nhelp: the request stands, and needs a planner; see `holdfast health`"
                ))
            })?;
        }
    }

    async fn change(
        &self,
        target: &SandboxName,
        mut place: Option<Place>,
        ask: impl AsyncFn(&Remote, ResidentId) -> Result<Description, Refusal>,
    ) -> Result<Found, Error> {
        let description =
            self.reach(target, (Operation::Hibernate, Errand::Use), &mut place, ask).await?;
        Ok(Found::at(place.ok_or_else(Refusal::not_here)?.holder, description))
    }

    async fn wait(&self, tries: &Tries, Found { description, .. }: &Found) -> Result<(), Error> {
        let reason = description.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        let late = || {
            Refusal::new(
                Why::Waiting,
                format!("timed out while it is {}{reason}", description.state),
            )
        };
        Ok(tries.again_within(self.patience).await.then_some(()).ok_or_else(late)?)
    }
}

fn failure(target: &SandboxName, to: &WorkerName, reason: &Option<String>) -> Error {
    let reason = reason.as_deref().unwrap_or("that worker can no longer take it");
    Error::Unable(format!(
        "sandbox {target} does not run on {to}: {reason}\nhelp: nothing is lost; see `holdfast sandbox show {target}`"
    ))
}

fn check_destination(survey: &Survey, found: &Found, to: &WorkerName) -> Result<(), Error> {
    let Some((_, view)) = survey.cell_of(found) else { return Ok(()) };
    if view.live_head().is_none() {
        return Err(Error::Unable(format!(
            "cell {} has no live planner\nhelp: a move needs one; see `holdfast health`",
            found.cell
        )));
    }
    let (worker, planned) =
        (view.worker_named(to)?, view.plan.residents.get(&found.description.id));
    let lack = match worker.status.and_then(|status| Some((status, status.hosting.as_ref()?))) {
        Some((status, hosting)) if worker.state == WorkerState::Live => {
            planned.and_then(|planned| {
                let (spec, holder) = (
                    &planned.account.spec,
                    planned.holder.and_then(|log| view.statuses.get(&log)?.hosting.as_ref()),
                );
                let is_awake = found.description.state != State::Hibernated;
                let unfit = match (holder.filter(|_| is_awake), &found.checkpoint) {
                    (Some(from), _) => {
                        hosting.platform.misfit_from(&from.platform, !spec.terms.secrets.is_empty())
                    }
                    (None, checkpoint) => {
                        checkpoint.as_ref().and_then(|it| hosting.platform.misfit(it))
                    }
                };
                let is_full = is_awake
                    && !spec.resources().fits_in(status.offer.capacity.minus(hosting.lodged()));
                let misfit =
                    status.offer.misfit(&spec.needs(), spec.resources()).map(|it| it.to_string());
                misfit.or(unfit).or(is_full.then(|| "has no room".to_owned()))
            })
        }
        _ => Some(format!("is {}", worker.state)),
    };
    lack.map_or(Ok(()), |lack| {
        Err(Error::Input(format!(
            "worker {to} {lack}\nhelp: choose another from `holdfast workers`"
        )))
    })
}
