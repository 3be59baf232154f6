//! `holdfast jobs`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use client::CellWatcher;
use futures::{StreamExt, TryStreamExt, stream};

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::job_report::JobReport;
use crate::output;

/// Enough to hide a cloud's latency.
const CONCURRENT_JOBS: usize = 16;

pub(super) async fn run(globals: &Globals) -> Outcome {
    if globals.is_default_bucket() && globals.is_missing_folder()? {
        return Ok(no_jobs());
    }
    let client = globals.client().await?;
    let records = client.jobs().await?;
    let mut views = BTreeMap::new();
    for record in &records {
        if let Entry::Vacant(unseen) = views.entry(&record.job.cell) {
            unseen.insert(CellWatcher::new(&client, &record.job.cell).look().await?);
        }
    }
    let reads =
        records.iter().map(|record| JobReport::read(&client, record, &views[&record.job.cell]));
    let reports: Vec<_> = stream::iter(reads).buffered(CONCURRENT_JOBS).try_collect().await?;
    if globals.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        JobReport::print_table(&reports)?;
    }
    Ok(if reports.is_empty() { no_jobs() } else { Exit::Done })
}

fn no_jobs() -> Exit {
    output::note("no jobs yet; start one with `holdfast run JOB.toml`");
    Exit::Done
}
