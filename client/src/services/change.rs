//! Changes the directory: deploys, rolls back and removes. Each change checks who may have a host.

use std::collections::BTreeMap;

use bucket_layout::service::{Deployment, DeploymentRef, Directory, MAX_SERVICES, Service};
use bucket_layout::store::When;
use bucket_layout::{ServiceName, keys, next_serial};
use tokio::time::sleep;

use super::{Packed, Services, explain};
use crate::{Error, unless_conflict};

/// Every deployer of a cell, and its planner, write one key.
const MAX_TRIES: u32 = 50;

/// What came of deploying one spec.
#[derive(Debug, Clone)]
pub struct Deployed {
    /// Whose.
    pub name: ServiceName,
    /// The deployment that has it.
    pub number: u32,
    /// False if that was current already.
    pub is_new: bool,
}

impl Services<'_> {
    /// Puts each on trial, or none of them.
    pub async fn deploy(&self, all: &[Packed]) -> Result<Vec<Deployed>, Error> {
        let stage = |directory: &mut Directory| {
            let deployed = all
                .iter()
                .map(|packed| self.stage(directory, packed))
                .collect::<Result<Vec<_>, _>>()?;
            check_routes(directory, all.iter().map(|it| &it.spec.name)).map(|()| deployed)
        };
        let deployed = self.change(stage).await?;
        let parts = all.iter().flat_map(|it| it.spec.parts().chain([&it.part]));
        // Some stores refuse a second write of a key that comes too soon.
        let pause = sleep(self.client.bucket.pace().rewrite);
        let (held, ()) = futures::join!(self.client.hold(parts), pause);
        let commit = |directory: &mut Directory| {
            for Packed { spec, part } in all {
                let is_ours = |it: &&mut Service| {
                    it.is_staged && it.trial.as_ref().is_some_and(|it| it.reference.spec == *part)
                };
                match directory.services.get_mut(&spec.name).filter(is_ours) {
                    Some(service) if held.is_ok() => service.is_staged = false,
                    Some(service) => service.fail_trial("its files could not be kept"),
                    None => {}
                }
            }
            Ok(())
        };
        let committed = self.change(commit).await;
        held.and(committed).map(|()| deployed)
    }

    /// Makes an earlier deployment current at once, and returns its number and whether that is a change.
    /// It has listened before, so this needs no planner.
    pub async fn roll_back(
        &self,
        name: &ServiceName,
        to: Option<u32>,
    ) -> Result<(u32, bool), Error> {
        let directory = self.directory().await?;
        let service = self.find(&directory, name)?;
        let current = service.current.as_ref().map(|it| it.number);
        let served = || service.past.iter().filter(|it| it.failure.is_none());
        let past = match to {
            Some(number) if to == current => return Ok((number, false)),
            Some(number) => served().find(|it| it.number == number),
            None => served().filter(|it| Some(it.number) < current).max_by_key(|it| it.number),
        };
        let past = past.ok_or_else(|| {
            let which = to.map_or("earlier deployment".to_owned(), |it| format!("deployment {it}"));
            Error::Input(format!("service {name} keeps no {which} that has served\nhelp: `holdfast service show {name}` lists those that it keeps"))
        })?;
        let spec = self.client.bucket.service_spec(past.spec).await?;
        let roll_back = |directory: &mut Directory| {
            let reference = DeploymentRef { serial: directory.serial, spec: past.spec };
            let keeps_it =
                |it: &&mut Service| it.id == service.id && it.specs().any(|it| it == past.spec);
            let found = directory.services.get_mut(name).filter(keeps_it);
            let found = found.ok_or_else(|| Error::Contended(format!("service {name}")))?;
            found.fail_trial("the service was rolled back meanwhile");
            found.make_current(Deployment::of(&spec, reference, past.number, past.deployed_at));
            check_routes(directory, [name])
        };
        self.change(roll_back).await.map(|()| (past.number, true))
    }

    /// Frees their names and their hosts. The planner then ends their instances.
    pub async fn remove(&self, names: &[ServiceName]) -> Result<(), Error> {
        let remove = |directory: &mut Directory| {
            names.iter().try_for_each(|name| self.find(directory, name).map(drop))?;
            directory.services.retain(|name, _| !names.contains(name));
            Ok(())
        };
        self.change(remove).await
    }

    fn stage(
        &self,
        directory: &mut Directory,
        Packed { spec, part }: &Packed,
    ) -> Result<Deployed, Error> {
        let (surroundings, name, tenant) =
            (&self.client.surroundings, spec.name.clone(), &spec.terms.tenant);
        if directory.services.len() >= MAX_SERVICES && !directory.services.contains_key(&name) {
            return Err(Error::Input(format!(
                "a cell has at most {MAX_SERVICES} services\nhelp: remove one, or use another cell"
            )));
        }
        let service = directory.services.entry(name.clone());
        let service = service.or_insert_with(|| Service::new(surroundings.id(), tenant.clone()));
        let is_same = |it: &&Deployment| it.identity == spec.identity();
        if service.tenant != *tenant {
            return Err(Error::Input(format!(
                "service {name} is not tenant {tenant}'s\nhelp: give yours another `name`"
            )));
        } else if let Some(&Deployment { number, .. }) = service.open_trial().filter(is_same) {
            return Ok(Deployed { name, number, is_new: true });
        }
        service.fail_trial("another was deployed meanwhile");
        if let Some(&Deployment { number, .. }) = service.current.as_ref().filter(is_same) {
            return Ok(Deployed { name, number, is_new: false });
        }
        let (number, reference) =
            (service.next_number(), DeploymentRef { serial: directory.serial, spec: *part });
        (service.trial, service.is_staged) =
            (Some(Deployment::of(spec, reference, number, surroundings.now())), true);
        Ok(Deployed { name, number, is_new: true })
    }

    /// `edit` gets the directory with its next serial. If it changes no service, nothing is written.
    async fn change<T>(
        &self,
        edit: impl Fn(&mut Directory) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (bucket, surroundings) = (&self.client.bucket, &self.client.surroundings);
        for tries in 1..=MAX_TRIES {
            let (before, when) = match bucket.directory(self.cell).await.map_err(explain)? {
                Some(found) => (found.record, When::Unchanged(found.version)),
                None => (self.empty(), When::Absent),
            };
            let serial = next_serial(before.serial, surroundings.now());
            let mut next = Directory { serial, write: surroundings.id(), ..before.clone() };
            let (answer, key) = (edit(&mut next)?, keys::services::directory(self.cell));
            if next.services == before.services
                || unless_conflict(bucket.write(&key, &next, when).await)?.is_some()
            {
                return Ok(answer);
            }
            self.client.back_off(tries).await;
        }
        Err(Error::Contended(format!("the list of cell {}'s services", self.cell)))
    }
}

/// A host is one tenant's, whatever the path; and a route is one service's.
fn check_routes<'a>(
    directory: &Directory,
    changed: impl IntoIterator<Item = &'a ServiceName>,
) -> Result<(), Error> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for (name, service) in &directory.services {
        service
            .routes()
            .for_each(|it| by_host.entry(&it.host).or_default().push((name, &service.tenant, it)));
    }
    for (name, service) in changed.into_iter().filter_map(|it| directory.services.get_key_value(it))
    {
        for route in service.routes() {
            for &(other, tenant, theirs) in by_host[&route.host].iter().filter(|it| it.0 != name) {
                if *tenant != service.tenant {
                    return Err(Error::Input(format!(
                        "service {name}: the host {} is another tenant's\nhelp: give it a host of its own",
                        route.host
                    )));
                } else if theirs == route {
                    return Err(Error::Input(format!(
                        "service {name}: service {other} has {route}\nhelp: give one of them a longer prefix, such as \"{route}/api\""
                    )));
                }
            }
        }
    }
    Ok(())
}
