//! Small traces whose answers can be worked out by hand.

#![cfg(test)]

use std::convert::Infallible;
use std::io::Write;

use bucket_layout::{Cpus, Mebibytes, Resources};
use flate2::write::GzEncoder;
use holdfast_replay::{Placement, Setup, Share, Summary, Trace, replay};

const HEADER: &str = "arrive_s,duration_s,cpus,memory_mib";

fn read(content: &[u8]) -> Result<Trace, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.csv");
    std::fs::write(&path, content).unwrap();
    let prefix = format!("{}/", folder.path().display());
    Trace::read(&path).map_err(|error| error.to_string().replace(&prefix, ""))
}

/// On workers of 8 CPUs and 8,000 MiB. Gives the placements as `row,at_s,worker`.
fn run_file(content: &[u8], workers: u32, moves: &str) -> (Summary, Vec<String>) {
    let capacity = Resources { cpus: Cpus(8), memory: Mebibytes(8_000), ..Resources::default() };
    let setup = Setup { workers, capacity, moves: moves.parse().unwrap() };
    let mut placements = Vec::new();
    let Ok(summary) = replay(&read(content).unwrap(), &setup, |Placement { row, at, worker }| {
        placements.push(format!("{row},{at},{worker}"));
        Ok::<_, Infallible>(())
    });
    (summary, placements)
}

fn run(rows: &[&str], workers: u32, moves: &str) -> (Summary, Vec<String>) {
    run_file(format!("{HEADER}\n{}", rows.join("\n")).as_bytes(), workers, moves)
}

#[test]
fn departures_go_first_and_then_arrivals_in_the_order_of_the_file() {
    let (summary, placements) = run(&["10,5,8,1", "10,5,1,1", "0,10,8,1"], 1, "0");
    assert_eq!(placements, ["2,0,0", "0,10,0"]);
    assert_eq!((summary.placed, summary.refused, summary.too_large), (2, 1, 0));
}

#[test]
fn the_bound_follows_the_scarcer_resource_and_is_weighted_by_time() {
    // Three workers are busy for 10 s where memory needs two, and then one for 30 s.
    let (summary, _) = run(&["0,10,1,5000", "0,10,1,5000", "0,40,1,5000"], 9, "0");
    assert_eq!((summary.busy_over_bound(), summary.peak_busy), (Some(60.0 / 50.0), 3));
}

#[test]
fn a_vm_of_no_duration_needs_room_but_keeps_none() {
    let (summary, placements) = run(&["0,0,8,1", "0,9,8,1", "0,0,1,1"], 1, "0");
    assert_eq!(placements, ["0,0,0", "1,0,0"]);
    assert_eq!(summary.busy_over_bound(), Some(1.0));
}

#[test]
fn a_vm_larger_than_a_worker_is_refused_and_counts_toward_no_bound() {
    let (summary, _) = run(&["0,9,64,1", "0,9,1,1"], 9, "0");
    assert_eq!((summary.refused, summary.too_large, summary.busy_over_bound()), (1, 1, Some(1.0)));
}

#[test]
fn an_empty_trace_has_no_ratio() {
    for content in ["", HEADER] {
        let (summary, _) = run_file(content.as_bytes(), 1, "2%");
        assert_eq!((summary, summary.busy_over_bound()), (Summary::default(), None));
    }
}

#[test]
fn a_lifetime_does_not_sway_a_placement() {
    let with = |lifetime: fn(u32) -> u32| {
        let row =
            |it| format!("{it},{},{},{}", 100 + lifetime(it), 1 + it % 5, 1 + it * 977 % 4000);
        let rows: Vec<_> = (0..100).map(row).collect();
        run(&rows.iter().map(String::as_str).collect::<Vec<_>>(), 100, "0").1
    };
    assert_eq!(with(|_| 0), with(|row| row * 7_919 % 10_000));
}

#[test]
fn moves_are_earned_by_arrivals_and_never_borrowed() {
    // Two stragglers from 10 s on. Only the fifth arrival earns a move.
    let rows = ["0,10,7,1", "0,9000,1,1", "0,10,7,1", "0,9000,1,1", "1000,1,1,1"];
    let (summary, placements) = run(&rows, 2, "20%");
    assert_eq!((summary.moves, placements[5].as_str()), (1, "1,1200,1"));
    assert_eq!(summary.busy_over_bound(), Some(10_200.0 / 9_010.0));
    assert_eq!(run(&rows, 2, "25%").1[4], "1,300,1");
    assert_eq!(run(&rows, 2, "19%").0.moves, 0);
}

#[test]
fn times_may_have_fractions_and_be_centuries_apart() {
    let (_, placements) = run(&["0.1,0.2,8,1", "0.3,1e10,8,1", "9999999999,1,1,1"], 2, "100%");
    assert_eq!(placements, ["0,0.1,0", "1,0.3,0", "2,9999999999,1"]);
}

#[test]
fn a_trace_reads_as_people_save_it() {
    let plain = format!("{HEADER}\n0,9,8,100\n5,9,2,100\n");
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let excel = "\u{feff}Tenant;CPUs;note;memory_mib;duration_s;arrive_s\r\n\
        Åsa & co;8.0;x;100;9;0\r\n\r\n;2;\"a;b\";100;9;5\r\n";
    for content in [&gzip.finish().unwrap(), excel.as_bytes()] {
        assert_eq!(run_file(content, 2, "0"), run_file(plain.as_bytes(), 2, "0"));
    }
}

#[test]
fn a_bad_value_is_named_with_its_line() {
    let long_tenant = format!("0,1,1,1,{}", "x".repeat(257));
    for (row, cause) in [
        ("soon,1,1,1,a", "arrive_s is `soon`, which is not a number"),
        ("0,NaN,1,1,a", "duration_s is `NaN`, which is not a number"),
        ("0,,1,1,a", "duration_s is ``, which is not a number"),
        ("0,-1,1,1,a", "duration_s is `-1`, which is negative"),
        ("1700000000000,1,1,1,a", "which is over the limit of 10000000000"),
        ("0,1,0,1,a", "cpus is `0`, which is not from 1 to 4294967295"),
        ("0,1,1,4294967296,a", "which is not from 1 to 4294967295"),
        ("0,1,0.5,1,a", "cpus is `0.5`, which is not written as a whole number"),
        ("0,1,1,2.000,a", "memory_mib is `2.000`, which is not written as a whole number"),
        ("0,1,1", "the row has only 3 of the 5 columns"),
        (&long_tenant, "which is over 256 bytes"),
    ] {
        let error = read(format!("{HEADER},tenant\n0,1,1,1,a\n{row}").as_bytes()).unwrap_err();
        assert!(error.starts_with("trace.csv, line 3: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_missing_column_is_named_with_its_likely_spelling() {
    let error = read(b"arrive_s,duration_s,cpu,memory_mib\n0,1,1,1").unwrap_err();
    let expected = "trace.csv, line 1: no column `cpus`\nhelp: did you mean `cpu`?";
    assert!(error.starts_with(expected), "{error}");
}

#[test]
fn a_share_needs_its_percent_sign() {
    for text in ["2", "0.02", "-1%", "101%", "NaN%", "%", ""] {
        assert!(text.parse::<Share>().is_err(), "{text}");
    }
}
