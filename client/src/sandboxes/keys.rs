//! The user's signing key, the tokens that it makes, and the keys that a fleet accepts.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io};

use bucket_layout::signers::{Signer, Signers};
use bucket_layout::{FleetId, KeyId, ResidentId, Surroundings, TenantName, keys};
use tempfile::NamedTempFile;
use worker_api::{Claims, Operation, Remote, SigningKey};

use super::{Contact, Sandboxes};
use crate::{Client, Error, Region, read_key};
use jiff::Timestamp;

/// Of the token that each request gets. It allows for a worker whose clock is ahead.
const LIFE: Duration = Duration::from_secs(15 * 60);

/// What a user shows to workers.
pub struct Credentials {
    token: Option<String>,
    key_file: PathBuf,
    key: OnceLock<SigningKey>,
}

impl Credentials {
    /// Without a `token`, each request gets one from the key in that file, which is made if it is missing.
    pub fn new(token: Option<String>, key_file: PathBuf) -> Self {
        Self { token, key_file, key: OnceLock::new() }
    }

    fn key(&self, surroundings: &Surroundings) -> Result<&SigningKey, Error> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        if !self.key_file.exists() {
            // Of two commands that start together, both use the key of the first.
            let stored = draft(&self.key_file, &SigningKey::from_seed(surroundings.key()))
                .and_then(|it| Ok(it.persist_noclobber(&self.key_file)?));
            stored.map(drop).or_else(|error| {
                if self.key_file.exists() {
                    Ok(())
                } else {
                    Err(unwritable(&self.key_file, &error))
                }
            })?;
        }
        let key = SigningKey::from_text(&read_key(&self.key_file)?).ok_or_else(|| {
            Error::Input(format!("{} is not a signing key\nhelp: one has 64 hexadecimal digits; `holdfast key rotate` makes another", self.key_file.display()))
        })?;
        Ok(self.key.get_or_init(|| key))
    }
}

impl Client {
    /// Has workers accept a gateway's key, for requests to services alone.
    pub async fn add_gateway_key(&self, key: &SigningKey) -> Result<(), Error> {
        let remedy = "delete `signing-key` from the gateway's state folder, and start it again";
        self.edit_signers(|keys| add(keys, key, self.surroundings.now(), true, remedy)).await
    }

    /// `edit` says whether it has changed anything.
    async fn edit_signers(
        &self,
        edit: impl Fn(&mut Keys) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let edit = |record: Option<Signers>| {
            let mut keys = record.map(|record| record.keys).unwrap_or_default();
            Ok(edit(&mut keys)?.then(|| Signers { keys, write: self.surroundings.id() }))
        };
        self.edit(&keys::residents::signers(), "the list of keys", edit).await
    }
}

impl Sandboxes<'_> {
    /// A token for others, valid in every region that answers.
    pub async fn token(
        &self,
        claims: impl FnOnce(Vec<FleetId>) -> Claims,
    ) -> Result<String, Error> {
        let key = self.credentials.key(&self.surroundings)?;
        self.add_key(key).await?;
        Ok(key.sign(&claims(
            self.fleet().await?.regions().iter().map(|it| it.client.fleet).collect(),
        )))
    }

    /// Every key of every region, with the id of this user's if there is one yet.
    pub async fn signers(&self) -> Result<(BTreeMap<KeyId, Signer>, Option<KeyId>), Error> {
        let read = async |it: &Region| {
            Ok(it.client.bucket.read::<Signers>(&keys::residents::signers()).await?)
        };
        let mut all = Vec::from_iter(
            self.fleet()
                .await?
                .ask_all(read)
                .await?
                .into_iter()
                .filter_map(|it| it.1)
                .flat_map(|it| it.keys),
        );
        // A key counts as valid while any region accepts it.
        all.sort_by_key(|(_, signer)| !signer.is_revoked);
        let own = self
            .credentials
            .key_file
            .exists()
            .then(|| self.credentials.key(&self.surroundings))
            .transpose()?;
        Ok((all.into_iter().collect(), own.map(SigningKey::id)))
    }

    /// Gives this user a new key. The old one stays valid until it is revoked.
    pub async fn rotate_key(&self) -> Result<KeyId, Error> {
        let (key, path) =
            (SigningKey::from_seed(self.surroundings.key()), &self.credentials.key_file);
        let draft = draft(path, &key).map_err(|error| unwritable(path, &error))?;
        self.add_key(&key).await?;
        draft.persist(path).map(|_| key.id()).map_err(|error| unwritable(path, &error.error))
    }

    /// Has every worker refuse the tokens of a key.
    pub async fn revoke_key(&self, id: KeyId) -> Result<(), Error> {
        let unknown = || Error::Input(format!("no key {id}\nhelp: `holdfast key list` shows them"));
        let revoked =
            Signer { is_revoked: true, ..self.signers().await?.0.remove(&id).ok_or_else(unknown)? };
        self.edit_signers(|keys| Ok(keys.insert(id, revoked.clone()).as_ref() != Some(&revoked)))
            .await
    }

    /// Makes sure that workers will accept this user's key.
    pub(super) async fn introduce_key(&self) -> Result<(), Error> {
        match self.credentials.token {
            Some(_) => Ok(()),
            None => self.add_key(self.credentials.key(&self.surroundings)?).await,
        }
    }

    pub(super) fn remote(
        &self,
        to: &Contact,
        operation: Operation,
        sandbox: Option<ResidentId>,
        tenant: Option<&TenantName>,
    ) -> Result<Remote, Error> {
        let token = match &self.credentials.token {
            Some(token) => token.clone(),
            None => self.credentials.key(&self.surroundings)?.sign(&Claims {
                aud: vec![to.fleet],
                exp: self.surroundings.now().as_second() + LIFE.as_secs() as i64,
                sandbox,
                tenant: tenant.cloned(),
                allow: [operation].into(),
            }),
        };
        Ok(Remote { door: to.door.clone(), token })
    }

    async fn add_key(&self, key: &SigningKey) -> Result<(), Error> {
        let remedy = "`holdfast key rotate` makes another";
        self.edit_signers(|keys| add(keys, key, self.surroundings.now(), false, remedy)).await
    }

    async fn edit_signers(
        &self,
        edit: impl Fn(&mut Keys) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let in_region = async |region: &Region| region.client.edit_signers(&edit).await;
        self.fleet().await?.ask_all(in_region).await.map(drop)
    }
}

type Keys = BTreeMap<KeyId, Signer>;

/// Returns whether it is new.
fn add(
    keys: &mut Keys,
    key: &SigningKey,
    added_at: Timestamp,
    is_gateway: bool,
    remedy: &str,
) -> Result<bool, Error> {
    let signer = Signer { public: key.public(), added_at, is_revoked: false, is_gateway };
    match keys.get(&key.id()) {
        Some(Signer { is_revoked: true, .. }) => Err(Error::Input(format!(
            "your signing key, {}, has been revoked\nhelp: {remedy}",
            key.id()
        ))),
        Some(_) => Ok(false),
        None => Ok(keys.insert(key.id(), signer).is_none()),
    }
}

/// Only its owner can read it.
fn draft(path: &Path, key: &SigningKey) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mut draft = fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder))?;
    writeln!(draft, "{}", key.to_text())?;
    draft.as_file().sync_all().map(|()| draft)
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::Unable(format!(
        "cannot write {}: {error}\nhelp: set HOLDFAST_SIGNING_KEY to a file that you can write",
        path.display()
    ))
}
