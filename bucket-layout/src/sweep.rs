//! Deletes the blobs that nothing refers to, and never one that something is about to.
//!
//! A job's own blobs are uploaded after its record is staged. So one that was listed, and whose
//! owner the record no longer names when it is read afterwards, is dead for good. Shared blobs go
//! as [`crate::part`] describes. Time only decides when a client is presumed gone; if it was not,
//! its commit fails and it starts again. Anyone may sweep, at any time, with no lease.

mod census;
mod residents;
mod services;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::keys::{self, Key};
use crate::part::PartRecord;
use crate::store::When;
use crate::{Bucket, BucketError, CopyId, Digest, Surroundings, Versioned};
use census::{Census, Uses};

/// How long the layers of an interrupted import wait for it to be resumed.
const LOOSE_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Collects a bucket's garbage. An upload that spans two passes of one sweep is presumed abandoned.
pub struct Sweep {
    bucket: Bucket,
    surroundings: Surroundings,
    census: Census,
    /// The probes that the last pass saw, and the copies that no record named.
    leftovers: BTreeSet<Key>,
}

/// A part of which some stored copy is unused.
struct Suspect {
    id: Digest,
    copies: BTreeSet<CopyId>,
    record: Option<Versioned<PartRecord>>,
}

impl Sweep {
    /// Reads nothing yet.
    pub fn new(bucket: Bucket, surroundings: Surroundings) -> Self {
        Self { bucket, surroundings, census: Census::default(), leftovers: BTreeSet::new() }
    }

    /// One pass. The order of its reads is the proof.
    pub async fn once(&mut self) -> Result<(), BucketError> {
        let stale = std::mem::take(&mut self.leftovers);
        let part_blobs = self.keys(&keys::part_blobs()).await?;
        let job_blobs = self.keys(&keys::job_blobs()).await?;
        let owners = job_blobs.iter().filter_map(keys::job_blob_owner);
        let owners = owners.map(|(name, _)| keys::job(&name)).collect();
        self.census.abandon_stalled_jobs(&self.bucket, &self.surroundings).await?;
        let uses = self.census.take(&self.bucket, &owners).await?;
        for key in &job_blobs {
            if keys::job_blob_owner(key).is_some_and(|(_, id)| !uses.jobs.contains(&id)) {
                self.bucket.delete(key).await?;
            }
        }

        let suspects = self.suspects(&part_blobs, &uses).await?;
        if !suspects.is_empty() {
            let uses = self.census.take(&self.bucket, &owners).await?;
            for suspect in suspects {
                self.collect(suspect, &uses, &stale).await?;
            }
        }
        for probe in self.keys(&keys::probes()).await? {
            if stale.contains(&probe) {
                self.bucket.delete(&probe).await?;
            }
            self.leftovers.insert(probe);
        }
        Ok(())
    }

    async fn suspects(&self, blobs: &[Key], uses: &Uses) -> Result<Vec<Suspect>, BucketError> {
        let mut unused: BTreeMap<Digest, BTreeSet<CopyId>> = BTreeMap::new();
        for (id, copy) in blobs.iter().filter_map(keys::part_copy) {
            if !uses.copies.contains(&copy) {
                unused.entry(id).or_default().insert(copy);
            }
        }
        let mut suspects = Vec::new();
        for (id, copies) in unused {
            match self.bucket.read_versioned(&keys::part(id)).await {
                // The next import of this part mends its record.
                Err(error) if error.is_flaw() => {}
                record => suspects.push(Suspect { id, copies, record: record? }),
            }
        }
        Ok(suspects)
    }

    /// `uses` was taken after the suspect's record was read.
    async fn collect(
        &mut self,
        Suspect { id, mut copies, record }: Suspect,
        uses: &Uses,
        stale: &BTreeSet<Key>,
    ) -> Result<(), BucketError> {
        copies.retain(|copy| !uses.copies.contains(copy));
        let current = record.as_ref().and_then(|it| it.record.current);
        let loose_since = record.as_ref().and_then(|it| it.record.loose_since);
        let must_retire = match current {
            // Whoever uploaded another copy has lost the race to this one.
            Some(part) if loose_since.is_some_and(|it| self.surroundings.age(it) < LOOSE_GRACE) => {
                copies.remove(&part.copy);
                false
            }
            Some(part) => copies.contains(&part.copy),
            // Each may be an upload that is about to be recorded.
            None => {
                let keys = copies.iter().map(|&copy| keys::part_blob(id, copy));
                self.leftovers.extend(keys);
                copies.retain(|&copy| stale.contains(&keys::part_blob(id, copy)));
                !copies.is_empty()
            }
        };
        if must_retire {
            let write = self.surroundings.id();
            let retired = PartRecord { current: None, loose_since: None, write };
            let when = record.map_or(When::Absent, |it| When::Unchanged(it.version));
            match self.bucket.write(&keys::part(id), &retired, when).await {
                Err(error) if error.is_conflict() => return Ok(()),
                written => written?,
            };
        }
        for copy in copies {
            self.bucket.delete(&keys::part_blob(id, copy)).await?;
        }
        Ok(())
    }

    async fn keys(&self, prefix: &Key) -> Result<Vec<Key>, BucketError> {
        Ok(self.bucket.list(prefix).await?.into_iter().map(|listed| listed.key).collect())
    }
}
