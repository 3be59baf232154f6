//! The real binary, with real QEMU, MinIO and DuckDB.

#![cfg(test)]

mod analysts;
mod api;
mod architectures;
mod bad_input;
mod config;
mod damage;
mod dashboard;
mod duckdb;
mod files;
mod fixtures;
mod fleet;
mod hibernation;
mod history;
mod hostile;
mod images;
mod junk;
mod laptop;
mod long_lived;
mod metrics;
mod network;
mod nudges;
mod outages;
mod placing;
mod pools;
mod regions;
mod replay;
mod reports;
mod reruns;
mod restarts;
mod roles;
mod scaling;
mod secrets;
mod services;
mod sharing;
mod silence;
mod stores;
mod troubled_workers;
mod upgrades;
mod webhooks;

use serde_json::Value;

/// A file of this repository.
fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// One column of some rows, as text.
fn column(rows: &[Value], name: &str) -> Vec<String> {
    rows.iter()
        .map(|row| row[name].as_str().map_or_else(|| row[name].to_string(), str::to_owned))
        .collect()
}

fn distinct(rows: &[Value], name: &str) -> usize {
    column(rows, name).into_iter().collect::<std::collections::BTreeSet<_>>().len()
}

/// Demands that each task of a job started once, and has one result, which is a success.
#[track_caller]
fn assert_each_ran_once(fleet: &holdfast_end_to_end::Fleet, job: &str, count: u32) -> Vec<Value> {
    let rows = fleet.results(job);
    assert_eq!(
        column(&rows, "task"),
        (0..count).map(|index| index.to_string()).collect::<Vec<_>>()
    );
    if let Some(row) = rows.iter().find(|row| row["outcome"] != "succeeded" || row["attempt"] != 1)
    {
        let attempts = fleet.run(&format!("results {job} --all-attempts --failed --json")).stdout;
        panic!("{row:#}\nwhat did not succeed:\n{}", String::from_utf8_lossy(&attempts));
    }
    assert_eq!(fleet.starts(job), (0..count).collect::<Vec<_>>());
    rows
}
