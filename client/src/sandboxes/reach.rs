//! Gets a request to whichever worker has a sandbox by now.

use std::time::Duration;

use bucket_layout::request::Request;
use bucket_layout::resident::{State, Wish};
use bucket_layout::{ResidentId, SandboxName};
use worker_api::{
    Call, Dial, Ending, Ends, LINGER, Operation, Order, Refusal, Remote, Why, Wire, converse,
};

use super::notebook::Place;
use super::{Found, Sandboxes, Tries};
use crate::Error;

/// How long a worker that cannot be reached is tried: enough for a restart of its daemon.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);

/// How hard to try.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errand {
    /// It may be repeated, and needs the sandbox awake.
    Use,
    /// It must not be repeated if it may have arrived.
    UseOnce,
    /// It goes on with a call, and so waits longer and wakes nothing.
    Resume,
}

impl Sandboxes<'_> {
    /// Makes a call, and follows the sandbox through restarts and moves until it has ended.
    pub async fn call(
        &self,
        target: &SandboxName,
        call: Call,
        ends: Ends,
    ) -> Result<Ending, Error> {
        let way = Way {
            sandboxes: self,
            target: target.clone(),
            operation: Operation::of(&call.action),
            place: self.notebook.place(target),
        };
        converse(way, &self.surroundings, call, ends).await
    }

    pub(super) async fn reach<T>(
        &self,
        target: &SandboxName,
        (operation, errand): (Operation, Errand),
        place: &mut Option<Place>,
        ask: impl AsyncFn(&Remote, ResidentId) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let (tries, mut is_fresh, mut has_asked_to_wake) = (Tries::begin(), false, false);
        let (mut reached, mut reason) = (Tries::begin(), String::new());
        loop {
            let mut refusal = Refusal::new(
                Why::Waiting,
                format!("timed out waiting for sandbox {target}{reason}"),
            );
            if let Some(Place { id, holder }) = place {
                match ask(&self.remote(holder, operation, Some(*id), None)?, *id).await {
                    Ok(answer) => return Ok(answer),
                    Err(refused) => refusal = refused,
                }
            }
            let may_go_on = match refusal.why {
                Why::Interrupted if errand == Errand::UseOnce => false,
                Why::Unreachable | Why::Interrupted => {
                    reached
                        .again_within(if errand == Errand::Resume {
                            LINGER
                        } else {
                            UNREACHABLE_FOR.min(self.patience)
                        })
                        .await
                }
                Why::Waiting | Why::NotHere => {
                    reached = Tries::begin();
                    !is_fresh || tries.again_within(self.patience).await
                }
                // What is remembered may be of another sandbox of that name, or of another bucket.
                Why::Ended | Why::Lost | Why::Unauthorized | Why::Forbidden => !is_fresh,
                _ => false,
            };
            if !may_go_on {
                return Err(refusal.into());
            }
            match self.find(target).await {
                Ok(found) => {
                    if refusal.why == Why::Unauthorized || (!is_fresh && place.is_none()) {
                        self.introduce_key().await.or_else(unless_input)?;
                    }
                    self.see_to(&found, errand, &mut has_asked_to_wake).await?;
                    self.notebook.note_place(target, &found);
                    reason =
                        found.description.reason.map(|it| format!(": {it}")).unwrap_or_default();
                    *place = found.holder.map(|holder| Place { id: found.description.id, holder });
                }
                // With the bucket away, the worker that is remembered is the only hope.
                Err(error) if place.is_some() => unless_input(error)?,
                Err(error) => return Err(error),
            }
            is_fresh = true;
        }
    }

    /// Only the planner can do anything for one that no worker holds.
    async fn see_to(
        &self,
        found: &Found,
        errand: Errand,
        has_asked: &mut bool,
    ) -> Result<(), Error> {
        let reason = found.description.reason.clone().unwrap_or_default();
        match (found.description.state, found.tenure.filter(|_| found.holder.is_none())) {
            (State::Lost, _) => Err(Refusal::new(Why::Lost, reason).into()),
            (State::Hibernated, Some(_)) if errand == Errand::Resume => {
                Err(Refusal::new(Why::Hibernated, "it has been hibernated").into())
            }
            (State::Hibernated, Some(tenure)) if !std::mem::replace(has_asked, true) => {
                self.wish(found, Wish::Wake(tenure)).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn wish(&self, found: &Found, wish: Wish) -> Result<(), Error> {
        let region = self.fleet().await?.region_at(&found.fleet.into())?;
        region.client.post(&found.cell.cell, &Request::Resident(found.description.id, wish)).await
    }
}

fn unless_input(error: Error) -> Result<(), Error> {
    if matches!(error, Error::Input(_)) { Err(error) } else { Ok(()) }
}

struct Way<'s, 'a> {
    sandboxes: &'s Sandboxes<'a>,
    target: SandboxName,
    operation: Operation,
    place: Option<Place>,
}

impl Dial for Way<'_, '_> {
    type Error = Error;

    async fn dial(&mut self, open: Order) -> Result<Wire, Error> {
        let errand = if matches!(open, Order::Open { call: Some(_), .. }) {
            Errand::Use
        } else {
            Errand::Resume
        };
        let operation = self.operation;
        let ask = async |remote: &Remote, id| remote.open(id, operation, open.clone()).await;
        let wire =
            self.sandboxes.reach(&self.target, (operation, errand), &mut self.place, ask).await?;
        // From here on it is this very sandbox, whatever becomes of the name.
        self.target = self.place.as_ref().map_or(self.target.clone(), |place| place.id.into());
        Ok(wire)
    }
}
