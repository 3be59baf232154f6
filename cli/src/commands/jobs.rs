//! `holdfast jobs`.

use crate::connect::{Globals, warn_of_outages};
use crate::failure::{Exit, Outcome};
use crate::job_report::JobReport;
use crate::output;

pub(super) async fn run(globals: &Globals) -> Outcome {
    if globals.is_new_user()? {
        return Ok(no_jobs());
    }
    let fleet = globals.fleet().await?;
    let reports: Vec<_> =
        fleet.survey(fleet.jobs().await?).await?.iter().map(JobReport::new).collect();
    if globals.json {
        reports.iter().try_for_each(output::json)?;
    } else {
        JobReport::print_table(&reports)?;
    }
    warn_of_outages(&fleet, "what ran there is not counted");
    Ok(if reports.is_empty() { no_jobs() } else { Exit::Done })
}

fn no_jobs() -> Exit {
    output::note("no jobs yet; start one with `holdfast run JOB.toml`");
    Exit::Done
}
