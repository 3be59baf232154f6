//! Stores each part once, and holds it for a template or a job. See [`bucket_layout::part`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bucket_layout::part::{Part, PartRecord};
use bucket_layout::store::When;
use bucket_layout::{Blob, Digest, Versioned, keys};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::{CONCURRENT_READS, Client, Error, MAX_TRIES, unless_conflict};

impl Client {
    /// The bucket's copy of a file, which is uploaded unless it is there.
    pub async fn store_file(&self, path: &Path) -> Result<Part, Error> {
        let blob = self.measure(path).await?;
        match self.find_part(Part::id_of(blob)).await? {
            Ok(part) => Ok(part),
            Err(when) => self.upload(Part::id_of(blob), path, blob, when).await,
        }
    }

    /// The bucket's copy of a part. Only if it has none is `make` asked for a file.
    pub async fn store_part<F: AsRef<Path>, E: From<Error>>(
        &self,
        id: Digest,
        make: impl AsyncFnOnce() -> Result<F, E>,
    ) -> Result<Part, E> {
        let when = match self.find_part(id).await? {
            Ok(part) => return Ok(part),
            Err(when) => when,
        };
        let file = make().await?;
        let blob = self.measure(file.as_ref()).await?;
        Ok(self.upload(id, file.as_ref(), blob, when).await?)
    }

    async fn measure(&self, path: &Path) -> Result<Blob, Error> {
        let path = PathBuf::from(path);
        Ok(self.surroundings.compute(move || Blob::of_file(&path)).await?)
    }

    async fn upload(
        &self,
        id: Digest,
        file: &Path,
        blob: Blob,
        mut when: When,
    ) -> Result<Part, Error> {
        for tries in 1..=MAX_TRIES {
            // A copy is recorded only against the version that was read before its upload began.
            let part = Part { id, copy: self.surroundings.id(), blob };
            self.bucket.put_file(&keys::part_blob(id, part.copy), file).await?;
            let (loose_since, write) = (Some(self.surroundings.now()), self.surroundings.id());
            let record = PartRecord { current: Some(part), loose_since, write };
            if unless_conflict(self.bucket.write(&keys::part(id), &record, when).await)?.is_some() {
                return Ok(part);
            }
            self.back_off(tries).await;
            when = match self.find_part(id).await? {
                Ok(part) => return Ok(part),
                Err(when) => when,
            };
        }
        Err(Error::Contended(keys::part(id).to_string()))
    }

    /// The current copy, or else the condition on which a new one may be recorded.
    async fn find_part(&self, id: Digest) -> Result<Result<Part, When>, Error> {
        let (record, when) = self.read_to_replace::<PartRecord>(&keys::part(id)).await?;
        let Some(part) = record.and_then(|record| record.current) else { return Ok(Err(when)) };
        if self.bucket.has(&keys::part_blob(id, part.copy)).await? {
            return Ok(Ok(part));
        }
        // Its blob has gone. While the record names it, a sweep takes any other copy for garbage.
        let cleared =
            PartRecord { current: None, loose_since: None, write: self.surroundings.id() };
        let version = self.bucket.write(&keys::part(id), &cleared, when).await?;
        sleep(self.bucket.pace().rewrite).await;
        Ok(Err(When::Unchanged(version)))
    }

    /// Keeps parts from being collected. The caller's own record must name them already.
    pub(crate) async fn hold<'a>(
        &self,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Result<(), Error> {
        let parts: BTreeSet<_> = parts.copied().collect();
        stream::iter(parts)
            .map(|part| self.hold_one(part))
            .buffered(CONCURRENT_READS)
            .try_collect()
            .await
    }

    /// Anyone's write after the first read will do, since it defeats the same sweeps.
    async fn hold_one(&self, part: Part) -> Result<(), Error> {
        let (key, mut first, mut tries) = (keys::part(part.id), None, 0);
        loop {
            let read = self.bucket.read_versioned::<PartRecord>(&key).await?;
            let Some(Versioned { record, version }) =
                read.filter(|it| it.record.current == Some(part))
            else {
                return Err(Error::Contended(format!("the layer or input {key}")));
            };
            if *first.get_or_insert(record.write) != record.write {
                return Ok(());
            }
            let held = PartRecord { loose_since: None, write: self.surroundings.id(), ..record };
            tries += 1;
            match self.bucket.write(&key, &held, When::Unchanged(version)).await {
                Ok(_) => return Ok(()),
                Err(error) if tries == MAX_TRIES => return Err(error.into()),
                Err(_) => self.back_off(tries).await,
            }
        }
    }
}
