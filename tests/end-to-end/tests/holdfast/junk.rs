//! Whatever is in the bucket, every daemon lives and every command ends in good order.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use holdfast_end_to_end::{Fleet, GATE, Process, eventually, files_below};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{assert_each_ran_once, fixtures};

/// The ways in which an object is spoilt.
fn spoilt(bytes: &[u8], random: &mut StdRng) -> [Vec<u8>; 4] {
    let (mut flipped, at) = (bytes.to_vec(), random.random_range(0..bytes.len()));
    flipped[at] ^= 1 << random.random_range(0..8);
    [Vec::new(), bytes[..at].to_vec(), flipped, bytes.iter().map(|_| random.random()).collect()]
}

/// Every object but the marker, without which nothing else is read, and the template's large files.
fn objects(fleet: &Fleet) -> Vec<PathBuf> {
    let spared = ["holdfast.json", "blobs/parts", ".staging"];
    let keys = files_below(&fleet.path("bucket")).into_iter();
    let keys = keys.filter(|key| !spared.iter().any(|prefix| key.starts_with(prefix)));
    keys.map(|key| fleet.path("bucket").join(key)).collect()
}

/// A key without its ids, and without its cell's name.
fn kind_of(object: &Path) -> String {
    let key = object.to_str().unwrap().replace("/kept/", "/default/");
    key.replace(|letter: char| letter.is_ascii_hexdigit(), "")
}

/// The commands that may read an object.
fn readers(junk: &Path) -> &'static [&'static str] {
    let is_in = |folder: &str| junk.ancestors().any(|it| it.ends_with(folder));
    if is_in("config") {
        return &["config get app", "config history app", "config drift app", "config diff app 1"];
    } else if is_in("kept") && is_in("cells") || is_in("sandboxes") || is_in("signers") {
        return &["sandbox list", "service list", "pool list --cell kept", "key list"];
    } else if ["usage", "events", "capacity", "demand", "_"].into_iter().any(is_in) {
        return &["usage", "events"];
    }
    &[
        "usage",
        "jobs",
        "status",
        "health",
        "results finished",
        "logs finished 0",
        "status unfinished",
        "results unfinished",
        "wait unfinished --timeout 0s",
        "submit new.toml --dry-run",
        "brake release",
        "results finished --all-attempts",
        "template list",
        "tenant list",
    ]
}

#[track_caller]
fn assert_no_command_crashes(fleet: &Fleet, junk: &Path) {
    let running =
        Vec::from_iter(readers(junk).iter().map(|command| (fleet.start(command), command)));
    for (process, command) in running {
        let ran = process.finish();
        let is_orderly = matches!(ran.code, Some(0..=4))
            && ["panicked", "Usage:"].iter().all(|sign| !ran.text().contains(sign));
        assert!(is_orderly, "`{command}`, with junk in {}: {}", junk.display(), ran.text());
    }
}

#[test]
fn junk_in_any_one_object_crashes_no_command() {
    let (fleet, mut random) = (fixtures::open("v1"), StdRng::seed_from_u64(1));
    fleet.job("new", 1, "true");
    let objects = objects(&fleet).into_iter().chain([fleet.path("bucket/holdfast.json")]);
    let mut turns = BTreeMap::new();
    for object in objects {
        // The first object of a kind is spoilt in every way, and its like in one way each.
        let turn = turns.entry(kind_of(&object)).and_modify(|it| *it += 1).or_insert(0);
        let original = fs::read(&object).unwrap();
        for (way, junk) in spoilt(&original, &mut random).into_iter().enumerate() {
            if *turn == 0 || way == *turn % 4 {
                fleet.write(&object, junk);
                assert_no_command_crashes(&fleet, &object);
            }
        }
        fleet.write(&object, original);
    }
}

/// Beside each object: junk under names that are foreign, and under one that could be Holdfast's.
fn scatter_strays(fleet: &Fleet, random: &mut StdRng) {
    let request = fleet.path("bucket/cells/default/inbox").join("0".repeat(32));
    fs::create_dir_all(request.parent().unwrap()).unwrap();
    fleet.write(request, "not a request");
    for object in objects(fleet) {
        let Ok(bytes) = fs::read(&object) else { continue };
        let name = object.file_name().unwrap().to_str().unwrap();
        let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
        let lookalike = stem.replace(|letter: char| letter.is_ascii_hexdigit(), "7") + extension;
        let names = [".DS_Store", "é \n%2F", &format!("{name}.bak"), &lookalike];
        for (name, junk) in names.into_iter().zip(spoilt(&bytes, random)) {
            if !object.with_file_name(name).exists() {
                fleet.write(object.with_file_name(name), junk);
            }
        }
    }
}

#[test]
fn junk_beside_and_then_in_every_object_crashes_no_daemon_and_stops_no_vm() {
    let (fleet, mut random) = (Fleet::on_folder(), StdRng::seed_from_u64(1));
    let start = || [fleet.start("planner --lease 2s"), fleet.worker("a", 2)];
    let mut daemons = start();
    fleet.job("finished", 1, "head -c 9 /dev/urandom");
    fleet.job("unfinished", 2, &format!("[ {{{{index}}}} = 0 ] || {GATE}"));
    fleet.job("new", 2, "true");
    for command in ["submit finished.toml", "wait finished", "submit unfinished.toml"] {
        fleet.run(command).exits(0);
    }
    fleet.await_gate(1);

    scatter_strays(&fleet, &mut random);
    daemons[0].says("ignoring a request");
    assert_no_command_crashes(&fleet, Path::new("stray keys"));
    fleet.run("submit new.toml").exits(0);
    fleet.run("wait new").exits(0);
    assert_each_ran_once(&fleet, "new", 2);

    // Twice: under the running daemons, and before new ones, which have nothing in memory.
    let spoil_everything = |random: &mut StdRng| {
        for object in objects(&fleet) {
            if let Some(bytes) = fs::read(&object).ok().filter(|bytes| !bytes.is_empty()) {
                fleet.write(&object, &spoilt(&bytes, random)[random.random_range(1..4)]);
            }
        }
    };
    eventually("the worker to notice", || {
        spoil_everything(&mut random);
        daemons[1].log().contains("last known good plan")
    });
    daemons.iter_mut().for_each(Process::assert_running);
    drop(daemons);
    spoil_everything(&mut random);
    let mut daemons = start();
    daemons.iter().for_each(|daemon| daemon.says("cells/default/head"));
    assert_no_command_crashes(&fleet, Path::new("every object"));
    fleet.await_gate(1);
    assert_eq!(fleet.starts("unfinished"), [0, 1]);

    fleet.run("cell recover --lost-after 9s").exits(0);
    let segments = files_below(&fleet.path("bucket/reports/results")).len();
    assert!(segments < 200, "a stray plan's era made the recovery write {segments} files");
    fleet.build_template("busybox", &[]).exits(0);
    fleet.job("afterwards", 1, "true");
    fleet.run("submit afterwards.toml").exits(0);
    fleet.finish("afterwards").exits(0);
    daemons.iter_mut().for_each(Process::assert_running);
}
