//! Follows the directory and the roster, and replaces the last known good ones only with valid, newer ones.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::keys::{self, Key};
use bucket_layout::service::{Directory, Roster};
use bucket_layout::{BucketError, CellName, Flaw, FleetId, Followed, RateLimit, Record};
use client::Client;
use tokio::time::timeout;
use worker_api::SigningKey;

use crate::worker::Credentials;
use crate::{Config, Error, Gateway};

/// However many hints arrive.
const MAX_POLLS_PER_SECOND: u32 = 10;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// In the state folder. Each record there is named as in the bucket, and can be copied back.
const KEY_FILE: &str = "signing-key";

/// What the two records have in common.
trait Edition: Record {
    fn stamp(&self) -> (FleetId, &CellName, u64);
}

impl Edition for Directory {
    fn stamp(&self) -> (FleetId, &CellName, u64) {
        (self.fleet, &self.cell, self.serial)
    }
}

impl Edition for Roster {
    fn stamp(&self) -> (FleetId, &CellName, u64) {
        (self.fleet, &self.cell, self.serial)
    }
}

/// One record: the bucket's, and the last known good one.
struct Kept<T> {
    key: Key,
    followed: Followed<T>,
    good: Option<Arc<T>>,
    is_on_disk: bool,
}

impl<T: Edition> Kept<T> {
    fn open(key: Key, Config { disk, cell, .. }: &Config) -> Result<Self, Error> {
        let good: Option<T> = disk.read(key.name())?;
        match good.as_ref().map(|it| it.stamp().1) {
            Some(other) if other != cell => Err(Error::OtherCells(other.clone())),
            _ => Ok(Self {
                followed: Followed::new(key.clone()),
                key,
                good: good.map(Arc::new),
                is_on_disk: true,
            }),
        }
    }

    /// Returns whether there is news.
    async fn look(&mut self, fleet: FleetId, config: &Config) -> Result<bool, BucketError> {
        self.followed.look(&config.bucket).await?;
        let held = self.good.as_ref().map(|it| it.stamp().2);
        let Some((found, _)) = self.followed.held() else {
            return held.map_or(Ok(false), |_| Err(Flaw::Missing.at(&self.key)));
        };
        let flaw = match found.stamp() {
            (other, ..) if other != fleet => Flaw::Foreign("fleet"),
            (_, cell, _) if *cell != config.cell => Flaw::Foreign("cell"),
            (.., serial) if Some(serial) < held => Flaw::Older,
            (.., serial) if Some(serial) == held => return Ok(false),
            _ => {
                (self.good, self.is_on_disk) = (Some(found.clone()), false);
                return Ok(true);
            }
        };
        Err(flaw.at(&self.key))
    }

    fn save(&mut self, config: &Config) -> io::Result<()> {
        if let Some(good) = self.good.as_ref().filter(|_| !self.is_on_disk) {
            config.disk.put(self.key.name(), &good.encode())?;
        }
        self.is_on_disk = true;
        Ok(())
    }
}

pub(crate) struct Follower<'a> {
    gateway: &'a Gateway,
    directory: Kept<Directory>,
    roster: Kept<Roster>,
    /// None until a new gateway has seen its bucket.
    fleet: Option<FleetId>,
    credentials: Arc<Credentials>,
    is_introduced: bool,
}

impl<'a> Follower<'a> {
    /// Serves from the state folder at once.
    pub(crate) fn open(gateway: &'a Gateway) -> Result<Self, Error> {
        let config = &gateway.config;
        let directory = Kept::<Directory>::open(keys::services::directory(&config.cell), config)?;
        let credentials = match &config.token {
            Some(token) => Credentials::Token(token.clone()),
            None => Credentials::Key(own_key(config)?.into()),
        };
        let this = Self {
            gateway,
            fleet: directory.good.as_ref().map(|it| it.fleet),
            directory,
            roster: Kept::open(keys::services::roster(&config.cell), config)?,
            credentials: credentials.into(),
            is_introduced: false,
        };
        this.publish();
        Ok(this)
    }

    pub(crate) async fn keep_following(&mut self) -> Infallible {
        let Config { bucket, cell, surroundings, .. } = &self.gateway.config;
        let (hint, limit) =
            (bucket.watch([&keys::cell(cell)]), RateLimit::per_second(MAX_POLLS_PER_SECOND));
        let (mut failures, mut said, poll) = (0, String::new(), bucket.pace().poll);
        loop {
            limit.admit().await;
            let trouble = self.poll().await.err().unwrap_or_default();
            match trouble.as_str() {
                same if same == said => {}
                "" => tracing::info!("the routes are current again"),
                cause => tracing::warn!("serving the last known good routes: {cause}"),
            }
            (failures, said) = (if trouble.is_empty() { 0 } else { failures + 1 }, trouble);
            let rest = surroundings
                .back_off(failures, poll, LONGEST_BACK_OFF)
                .max(surroundings.jitter(poll));
            let _ = timeout(rest, hint.notified()).await;
        }
    }

    /// One failure holds up nothing else.
    pub(crate) async fn poll(&mut self) -> Result<(), String> {
        let (config, is_first) = (&self.gateway.config, self.fleet.is_none());
        let fleet = match self.fleet {
            Some(fleet) => fleet,
            None => config.bucket.fleet().await.map_err(|error| error.cause())?,
        };
        let introduced = self.introduce(fleet).await;
        let (directory, roster) =
            tokio::join!(self.directory.look(fleet, config), self.roster.look(fleet, config));
        self.fleet = self.fleet.or(directory.is_ok().then_some(fleet));
        if is_first && directory == Ok(false) {
            tracing::warn!("cell {} has no services yet", config.cell);
        }
        if is_first || directory == Ok(true) || roster == Ok(true) {
            self.publish();
        }
        let saved = self.directory.save(config).and(self.roster.save(config));
        directory.and(roster).map_err(|error| error.cause())?;
        introduced.and(saved.map_err(|error| format!("cannot write the state folder: {error}")))
    }

    async fn introduce(&mut self, fleet: FleetId) -> Result<(), String> {
        if let (Credentials::Key(key), false) = (&*self.credentials, self.is_introduced) {
            let Config { bucket, surroundings, .. } = &self.gateway.config;
            let client =
                Client { bucket: bucket.clone(), fleet, surroundings: surroundings.clone() };
            client
                .add_gateway_key(key)
                .await
                .map_err(|it| format!("workers may not know this gateway: {it}"))?;
        }
        self.is_introduced = true;
        Ok(())
    }

    fn publish(&self) {
        let (Some(fleet), Gateway { config, routes }) = (self.fleet, self.gateway) else { return };
        let (directory, roster) = (self.directory.good.as_deref(), self.roster.good.clone());
        let pass = (fleet, &self.credentials, &config.surroundings);
        routes.store(routes.load().next(directory, roster, pass).into());
    }
}

fn own_key(Config { disk, surroundings, .. }: &Config) -> io::Result<SigningKey> {
    let text = disk.map(KEY_FILE)?.unwrap_or_default();
    if let Some(key) = str::from_utf8(&text).ok().and_then(SigningKey::from_text) {
        return Ok(key);
    }
    let key = SigningKey::from_seed(surroundings.key());
    disk.put(KEY_FILE, key.to_text().as_bytes()).map(|()| key)
}
