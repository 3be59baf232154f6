//! A bucket in S3, R2, GCS or Azure Blob, through `object_store`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as ObjectPath;
use object_store::{
    GetOptions, GetResult, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion,
};
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use super::cloud_failure::Failure;
use super::cloud_settings::Client;
use super::cloud_transport::PATIENCE;
use super::location::CloudAddress;
use super::{Listed, Object, Pace, Store, StoreError, Trouble, Version, When, is_plain_key};
use crate::keys::Key;

/// Above S3's minimum of 5 MiB, and cheap to send again.
const MIN_PART_BYTES: u64 = 8 << 20;

/// S3's limit. A file of more than 78 GiB gets larger parts.
const MAX_PARTS: u64 = 10_000;

/// Hides the latency between parts, and bounds an upload's memory.
const MAX_PARTS_IN_FLIGHT: usize = 4;

/// Servers parse a range as signed numbers, and some ignore one that overflows.
const MAX_OFFSET: u64 = 1 << 62;

pub(super) struct CloudStore {
    address: CloudAddress,
    client: Client,
    /// Where its settings were written, unless they are variables.
    origin: Option<String>,
}

impl CloudStore {
    pub(super) fn open(
        address: CloudAddress,
        env: &BTreeMap<String, String>,
        origin: Option<&str>,
    ) -> Result<Self, StoreError> {
        let client = Client::configure(&address, env).map_err(|trouble| trouble.at(&address))?;
        Ok(Self { address, client, origin: origin.map(str::to_owned) })
    }

    fn path(&self, key: &Key) -> Result<ObjectPath, StoreError> {
        let prefix = self.address.prefix.as_deref().unwrap_or_default();
        ObjectPath::parse(format!("{prefix}/{key}"))
            .ok()
            .filter(|_| is_plain_key(key.as_str()))
            .ok_or_else(|| Trouble::bad_key(key).at(self))
    }

    fn key(&self, path: &ObjectPath) -> Option<Key> {
        let Some(prefix) = &self.address.prefix else { return Some(Key::new(path.as_ref())) };
        path.as_ref().strip_prefix(prefix)?.strip_prefix('/').map(Key::new)
    }

    fn unavailable(&self, failure: impl Into<Failure>) -> StoreError {
        failure.into().explain(self.address.cloud, &self.client, self.origin.as_deref()).at(self)
    }

    /// Reads a body of any length, for as long as it keeps coming.
    async fn body(&self, answer: GetResult) -> Result<Bytes, StoreError> {
        let length = answer.range.end - answer.range.start;
        let mut body = Vec::with_capacity(length.min(MIN_PART_BYTES) as usize);
        let mut chunks = answer.into_stream();
        loop {
            match tokio::time::timeout(PATIENCE, chunks.try_next()).await {
                Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
                Ok(Ok(None)) => return Ok(body.into()),
                Ok(Err(error)) => return Err(self.unavailable(error)),
                Err(_) => return Err(self.unavailable(Failure::stalled())),
            }
        }
    }

    async fn upload_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        source: &mut Source<'_>,
    ) -> Result<(), StoreError> {
        let mut in_flight = FuturesUnordered::new();
        loop {
            if source.bytes_left > 0 && in_flight.len() < MAX_PARTS_IN_FLIGHT {
                let part = source.next_part().await.map_err(|trouble| trouble.at(self))?;
                in_flight.push(upload.put_part(part.into()));
            } else if let Some(sent) = in_flight.next().await {
                sent.map_err(|error| self.unavailable(error))?;
            } else {
                return upload.complete().await.map(drop).map_err(|error| self.unavailable(error));
            }
        }
    }
}

#[async_trait]
impl Store for CloudStore {
    async fn get(&self, key: &Key, max_bytes: u64) -> Result<Option<Object>, StoreError> {
        let answer = match self.client.store.get(&self.path(key)?).await.map_err(Failure::from) {
            Ok(answer) => answer,
            Err(failure) if failure.is_missing_key() => return Ok(None),
            Err(failure) => return Err(self.unavailable(failure)),
        };
        let meta = answer.meta.clone();
        if meta.size > max_bytes {
            return Err(StoreError::TooLarge { key: key.clone(), bytes: meta.size, max_bytes });
        }
        let version = Version { etag: meta.e_tag, generation: meta.version };
        Ok(Some(Object { bytes: self.body(answer).await?, version }))
    }

    async fn get_range(&self, key: &Key, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        // HTTP has no empty range, but the caller must still learn whether the key exists.
        let start = range.start.min(MAX_OFFSET);
        let asked = start..range.end.clamp(start + 1, MAX_OFFSET + 1);
        let options = GetOptions::new().with_range(Some(asked));
        match self.client.store.get_opts(&self.path(key)?, options).await.map_err(Failure::from) {
            Ok(_) if range.is_empty() => Ok(Some(Bytes::new())),
            Ok(answer) => self.body(answer).await.map(Some),
            Err(failure) if failure.is_past_the_end() => Ok(Some(Bytes::new())),
            Err(failure) if failure.is_missing_key() => Ok(None),
            Err(failure) => Err(self.unavailable(failure)),
        }
    }

    async fn put(&self, key: &Key, bytes: Bytes, when: When) -> Result<Version, StoreError> {
        let mode = match when {
            When::Always => PutMode::Overwrite,
            When::Absent => PutMode::Create,
            When::Unchanged(Version { etag, generation }) => {
                PutMode::Update(UpdateVersion { e_tag: etag, version: generation })
            }
        };
        let written = self.client.store.put_opts(&self.path(key)?, bytes.into(), mode.into()).await;
        match written.map_err(Failure::from) {
            Ok(written) => Ok(Version { etag: written.e_tag, generation: written.version }),
            Err(failure) if failure.is_conflict() => Err(StoreError::Conflict { key: key.clone() }),
            Err(failure) => Err(self.unavailable(failure)),
        }
    }

    async fn put_file(&self, key: &Key, file: &Path) -> Result<(), StoreError> {
        let mut source = Source::open(file).await.map_err(|trouble| trouble.at(self))?;
        if source.bytes_left <= source.part_bytes {
            let whole = source.next_part().await.map_err(|trouble| trouble.at(self))?;
            return self.put(key, whole, When::Always).await.map(drop);
        }
        let upload = self.client.store.put_multipart(&self.path(key)?).await;
        let mut upload = upload.map_err(|error| self.unavailable(error))?;
        let outcome = self.upload_parts(upload.as_mut(), &mut source).await;
        if outcome.is_err() {
            // Abandoned parts are billed. If this fails too, the first error says more.
            upload.abort().await.ok();
        }
        outcome
    }

    async fn list(&self, prefix: &Key) -> Result<Vec<Listed>, StoreError> {
        let top = match prefix.as_str() {
            "" => self.address.prefix.as_deref().and_then(|all| ObjectPath::parse(all).ok()),
            _ => Some(self.path(prefix)?),
        };
        let mut objects = self.client.store.list(top.as_ref());
        let mut listing = Vec::new();
        while let Some(meta) = objects.try_next().await.map_err(|error| self.unavailable(error))? {
            let change_tag = meta.e_tag.unwrap_or_else(|| meta.last_modified.to_string());
            listing.extend(self.key(&meta.location).map(|key| Listed { key, change_tag }));
        }
        listing.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(listing)
    }

    async fn folders(&self, prefix: &Key) -> Result<BTreeSet<String>, StoreError> {
        let listing = self.client.store.list_with_delimiter(Some(&self.path(prefix)?)).await;
        let folders = listing.map_err(|error| self.unavailable(error))?.common_prefixes;
        Ok(folders.iter().filter_map(ObjectPath::filename).map(str::to_owned).collect())
    }

    async fn delete(&self, key: &Key) -> Result<(), StoreError> {
        match self.client.store.delete(&self.path(key)?).await.map_err(Failure::from) {
            Err(failure) if !failure.is_missing_key() => Err(self.unavailable(failure)),
            _ => Ok(()),
        }
    }

    fn pace(&self) -> Pace {
        self.client.pace
    }
}

impl fmt::Display for CloudStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// A local file, read in parts that are all equal but the last, as R2 demands.
struct Source<'a> {
    path: &'a Path,
    file: File,
    part_bytes: u64,
    bytes_left: u64,
}

impl<'a> Source<'a> {
    async fn open(path: &'a Path) -> Result<Self, Trouble> {
        let unreadable = |error| Trouble::unreadable_upload(path, &error);
        let file = File::open(path).await.map_err(unreadable)?;
        let size = file.metadata().await.map_err(unreadable)?.len();
        let part_bytes = size.div_ceil(MAX_PARTS).max(MIN_PART_BYTES);
        Ok(Self { path, file, part_bytes, bytes_left: size })
    }

    async fn next_part(&mut self) -> Result<Bytes, Trouble> {
        let length = self.part_bytes.min(self.bytes_left);
        let mut part = vec![0; length as usize];
        let read = self.file.read_exact(&mut part).await;
        read.map_err(|error| Trouble::unreadable_upload(self.path, &error))?;
        self.bytes_left -= length;
        Ok(part.into())
    }
}
