//! Finds what every template, job, service and long-lived sandbox uses.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::services::{Specs, specs_in};
use crate::job::{JobRecord, Role, Stage, Templates};
use crate::keys::{self, Key};
use crate::store::{Listed, When};
use crate::template::TemplateRecord;
use crate::{Bucket, BucketError, CopyId, Flaw, JobId, Surroundings, Versioned};

/// Enough to hide a cloud's latency.
const CONCURRENT_READS: usize = 16;

#[derive(Default)]
pub(super) struct Uses {
    pub(super) jobs: BTreeSet<JobId>,
    pub(super) copies: BTreeSet<CopyId>,
}

#[derive(Default)]
pub(super) struct Census {
    /// The records that were mid-upload at the last count.
    staged: BTreeMap<Key, Versioned<JobRecord>>,
    /// Finished jobs, with their listing's tag. Each is read once for as long as that stays.
    finished: BTreeMap<Key, (String, Holding)>,
    specs: Specs,
}

/// What one job keeps.
#[derive(Clone)]
struct Holding {
    job: JobId,
    copies: BTreeSet<CopyId>,
}

enum Found {
    Nothing,
    Staged(Holding, Box<Versioned<JobRecord>>),
    Unfinished(Holding),
    Finished(Holding),
}

impl Census {
    /// Frees the names of the jobs whose records have not moved since they were counted as staged.
    pub(super) async fn abandon_stalled_jobs(
        &mut self,
        bucket: &Bucket,
        surroundings: &Surroundings,
    ) -> Result<(), BucketError> {
        for (key, Versioned { record, version }) in std::mem::take(&mut self.staged) {
            let record = JobRecord { stage: Stage::Abandoned, write: surroundings.id(), ..record };
            match bucket.write(&key, &record, When::Unchanged(version)).await {
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Templates come first. A submitter stages its job and *then* checks that the template is
    /// current, so a job that uses a build which is no longer current is in the listing.
    ///
    /// An unreadable record stops the count, unless it is a stray file: one that cannot be a
    /// template's, or that is not among the jobs' records that `owners` of blobs have.
    pub(super) async fn take(
        &mut self,
        bucket: &Bucket,
        owners: &BTreeSet<Key>,
    ) -> Result<Uses, BucketError> {
        let mut uses = Uses::default();
        for Listed { key, .. } in bucket.list(&keys::templates()).await? {
            if keys::template_name(&key).is_some()
                && let Some(record) = bucket.read::<TemplateRecord>(&key).await?
            {
                let templates = record.current.map(|it| it.template).into_iter();
                for template in templates.chain(record.staging) {
                    uses.copies.extend(template.parts().map(|part| part.copy));
                }
            }
        }

        let mut specs = Specs::new();
        for cell in bucket.cells().await? {
            specs.extend(specs_in(bucket, &cell, &self.specs).await?);
            let templates = super::residents::templates_in(bucket, &cell).await?;
            uses.copies.extend(templates.iter().flat_map(|it| it.parts()).map(|part| part.copy));
        }

        uses.copies.extend(specs.keys().map(|spec| &spec.copy).chain(specs.values().flatten()));
        self.specs = specs;
        let known = &self.finished;
        let reads = bucket.list(&keys::jobs()).await?.into_iter().map(|listed| async move {
            let found = match known.get(&listed.key).filter(|(tag, _)| *tag == listed.change_tag) {
                Some((_, holding)) => Found::Finished(holding.clone()),
                None => read_job(bucket, &listed.key, owners.contains(&listed.key)).await?,
            };
            Ok::<_, BucketError>((listed, found))
        });
        let reads = stream::iter(reads.collect::<Vec<_>>()).buffered(CONCURRENT_READS);
        for (Listed { key, change_tag }, found) in reads.try_collect::<Vec<_>>().await? {
            let holding = match found {
                Found::Nothing => continue,
                Found::Unfinished(holding) => holding,
                Found::Staged(holding, record) => {
                    self.staged.insert(key, *record);
                    holding
                }
                Found::Finished(holding) => {
                    self.finished.insert(key, (change_tag, holding.clone()));
                    holding
                }
            };
            uses.jobs.insert(holding.job);
            uses.copies.extend(holding.copies);
        }
        Ok(uses)
    }
}

async fn read_job(bucket: &Bucket, key: &Key, owns_blobs: bool) -> Result<Found, BucketError> {
    let read = match bucket.read_versioned::<JobRecord>(key).await {
        Err(error) if error.is_flaw() && !owns_blobs => None,
        read => read?,
    };
    let keeps_blobs = |it: &JobRecord| it.stage != Stage::Abandoned && it.role != Role::Signpost;
    let Some(read) = read.filter(|it| keeps_blobs(&it.record)) else {
        return Ok(Found::Nothing);
    };
    let (job, is_staged) = (&read.record.job, read.record.stage == Stage::Staging);
    let is_uploading = is_staged || read.record.role == Role::Stocking;
    let is_finished = !is_staged && has_finished_here(bucket, key, &read.record).await?;
    // A finished job keeps its images and inputs, for a retry. It lets go of a named template.
    let catalogue = match bucket.catalogue(job).await {
        _ if is_finished && matches!(job.templates, Templates::Named { .. }) => Default::default(),
        // It is uploaded before any of its parts is held.
        Err(BucketError::Flawed { flaw: Flaw::Missing, .. }) if is_uploading => Default::default(),
        catalogue => catalogue?,
    };
    let parts = catalogue.parts().chain(job.inputs.as_ref().map(|inputs| &inputs.part));
    let holding = Holding { job: job.id, copies: parts.map(|part| part.copy).collect() };
    Ok(match (is_staged, is_finished) {
        (true, _) => Found::Staged(holding, read.into()),
        (_, true) => Found::Finished(holding),
        _ => Found::Unfinished(holding),
    })
}

/// Whether all of a job ran in one cell. Any other job may yet be copied from this bucket.
///
/// A hand-over changes the record before the index is written, hence the second read.
async fn has_finished_here(
    bucket: &Bucket,
    key: &Key,
    record: &JobRecord,
) -> Result<bool, BucketError> {
    Ok(record.portions.len() == 1
        && record.handed_over.is_empty()
        && bucket.has(&keys::finished_job(&record.job.cell, record.job.id)).await?
        && bucket.read::<JobRecord>(key).await?.is_some_and(|now| now.write == record.write))
}
