//! Reads a job's results, its other attempts, and their exact output.

use bucket_layout::job::{Job, ResultIndex};
use bucket_layout::{BucketError, Digest, Flaw, keys};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use reporter::{Attempt, Log, MAX_REPORT_BYTES, Row};

use crate::{CONCURRENT_READS, Client};

/// Above what a sandbox keeps of one stream.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

impl Client {
    /// A job's rows in some segments, a segment at a time.
    pub fn rows<'a>(
        &'a self,
        job: &'a Job,
        index: &ResultIndex,
    ) -> impl Stream<Item = Result<Vec<Row>, BucketError>> + use<'a> {
        let segments = index
            .segments
            .iter()
            .flat_map(|(&log, numbers)| numbers.iter().map(move |number| (log, number)));
        let read = move |(id, number)| async move {
            let log = Log { bucket: &self.bucket, cell: &job.cell, id };
            let mut rows =
                log.read_known(number).await?.rows().map_err(|flaw| flaw.at(&log.key(number)))?;
            rows.retain(|row| row.job_id == job.whole_id());
            Ok(rows)
        };
        stream::iter(segments.collect::<Vec<_>>()).map(read).buffered(CONCURRENT_READS)
    }

    /// A job's attempts that are not results, a file at a time. A replayed upload repeats some.
    pub async fn attempts<'a>(
        &'a self,
        job: &Job,
    ) -> Result<impl Stream<Item = Result<Vec<Attempt>, BucketError>> + use<'a>, BucketError> {
        let listing = self.bucket.list(&keys::job_attempts(&job.cell, job.id)).await?;
        let keys = listing.into_iter().map(|listed| listed.key);
        let read = move |key| async move {
            let Some(file) = self.bucket.get(&key, MAX_REPORT_BYTES).await? else {
                return Ok(Vec::new());
            };
            Attempt::decode(file.bytes).map_err(|flaw| flaw.at(&key))
        };
        let keys = keys.filter(|key| key.name().ends_with(".parquet"));
        Ok(stream::iter(keys).map(read).buffered(CONCURRENT_READS))
    }

    /// The exact bytes of a row's standard output and standard error.
    pub async fn outputs(&self, row: &Row) -> Result<[Bytes; 2], BucketError> {
        let read = async |text: &str, blob: Option<Digest>| {
            let Some(digest) = blob else { return Ok(Bytes::copy_from_slice(text.as_bytes())) };
            let key = keys::output(row.job_id, digest);
            match self.bucket.get(&key, MAX_OUTPUT_BYTES).await? {
                Some(object) if Digest::of(&object.bytes) == digest => Ok(object.bytes),
                Some(_) => Err(Flaw::Checksum.at(&key)),
                None => Err(Flaw::Missing.at(&key)),
            }
        };
        Ok([read(&row.stdout, row.stdout_blob).await?, read(&row.stderr, row.stderr_blob).await?])
    }
}
