//! `config sync`, and those who read its file.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use holdfast_end_to_end::{Fleet, Signal, eventually};
use serde_json::{Value, json};

use super::{agent, all_in_sync, await_drift, await_file, file, on_folder};

#[test]
fn without_minio_an_override_lapses_and_a_restart_restores_the_file() {
    let Some(mut fleet) = Fleet::on_empty_minio() else { return };
    fleet.run("config set app pool blue").exits(0);
    let first = agent(&fleet, "a", &["--region", "eu"]);
    await_file(&fleet, "a", json!({ "pool": "blue" }));
    let began = Instant::now();
    fleet.run("config set app pool spare --region eu --ttl 20s").exits(0);
    await_file(&fleet, "a", json!({ "pool": "spare" }));
    fleet.minio().stop();

    // A reboot, which empties shared memory.
    first.signal(Signal::KILL);
    drop(first);
    fs::remove_file(fleet.path("a.json")).unwrap();
    let second = agent(&fleet, "a", &["--region", "eu"]);
    await_file(&fleet, "a", json!({ "pool": "spare" }));
    await_file(&fleet, "a", json!({ "pool": "blue" }));
    assert!(began.elapsed() >= Duration::from_secs(20));
    second.says("a temporary value has lapsed");

    fleet.minio().restart();
    fleet.run("config set app pool green").exits(0);
    await_file(&fleet, "a", json!({ "pool": "green" }));
}

#[test]
fn a_reader_never_sees_a_torn_or_older_file_during_a_thousand_edits() {
    let fleet = on_folder();
    let edit = |n: usize| {
        let pad = "x".repeat(10_000 + n % 7 * 5_000);
        fleet.write("next.json", json!({ "first": n, "pad": pad, "second": n }).to_string());
        fleet.run("config apply app next.json").exits(0);
    };
    edit(0);
    let _agent = agent(&fleet, "a", &[]);
    eventually("the file", || file(&fleet, "a").is_some());
    let (path, is_over) = (fleet.path("a.json"), AtomicBool::new(false));
    let reader = config_reader::Reader::open(&path).unwrap();
    let read = || {
        let (mut latest, mut changes) = ([0, 0], 0);
        while latest != [1_000; 2] && !is_over.load(Ordering::Relaxed) {
            let (whole, view) = (fs::read(&path).unwrap(), reader.view());
            let whole: Value = serde_json::from_slice(&whole).unwrap();
            let both = |key| [whole[key].as_u64().unwrap(), view.parse(key).unwrap().unwrap()];
            assert_eq!(both("first"), both("second"));
            assert!(both("first")[0] >= latest[0] && both("first")[1] >= latest[1]);
            changes += u32::from(both("first")[0] > latest[0]);
            latest = both("first");
            thread::yield_now();
        }
        changes
    };
    thread::scope(|scope| {
        let reading = scope.spawn(read);
        let editing = scope.spawn(|| {
            (1..=1_000).for_each(edit);
            eventually("the reader to see the last edit", || reading.is_finished());
            reading.join().unwrap()
        });
        let changes = editing.join();
        is_over.store(true, Ordering::Relaxed);
        assert!(changes.unwrap() > 10);
    });
}

#[test]
fn a_corrupt_missing_or_older_object_never_changes_the_file() {
    let fleet = on_folder();
    let head = fleet.path("bucket/config/app/head");
    fleet.run("config set app n 1").exits(0);
    let older = fs::read(&head).unwrap();
    fleet.run("config set app n 2").exits(0);
    let (good, running) = (fs::read(&head).unwrap(), agent(&fleet, "a", &[]));
    await_file(&fleet, "a", json!({ "n": 2 }));

    let troubles = || running.log().matches("keeping the last good values").count();
    for damage in [Some(&older[..]), Some(&good[..good.len() - 1]), None] {
        let before = troubles();
        fleet.write("next", damage.unwrap_or_default());
        damage
            .map_or_else(|| fs::remove_file(&head), |_| fs::rename(fleet.path("next"), &head))
            .unwrap();
        eventually("the agent to notice", || troubles() > before);
        assert_eq!(file(&fleet, "a"), Some(json!({ "n": 2 })));
    }

    running.signal(Signal::STOP);
    fs::write(&head, good).unwrap();
    fleet.run("config set app n 3").exits(0);
    let contents = fleet.path("bucket/config/app/contents");
    let contents = fs::read_dir(contents).unwrap().map(|it| it.unwrap().path());
    contents.for_each(|path| fs::write(path, "junk").unwrap());
    running.signal(Signal::CONT);
    running.says("config/app/contents/");
    assert_eq!(file(&fleet, "a"), Some(json!({ "n": 2 })));
}

#[test]
fn a_file_that_was_edited_by_hand_is_repaired_and_reported() {
    let fleet = on_folder();
    fleet.run("config set app n 1").exits(0);
    let (_a, b) = (agent(&fleet, "a", &["--reload", "cat >> reloads"]), agent(&fleet, "b", &[]));
    await_drift(&fleet, 2, all_in_sync);
    fleet.run("config drift app").exits(0).says("2 nodes in sync");
    fleet.write("a.json", r#"{"n": 99}"#);
    await_drift(&fleet, 2, |rows| rows[0]["repairs"].as_u64() > Some(0) && all_in_sync(rows));
    assert_eq!(file(&fleet, "a"), Some(json!({ "n": 1 })));
    assert!(fleet.read("reloads").matches("\"n\": 1").count() >= 2);
    fleet.run("config drift app").exits(0).says("file repaired");

    b.stop();
    fleet.run("config set app n 2").exits(0);
    let rows = await_drift(&fleet, 2, |rows| rows[0]["state"] == "in_sync");
    assert_eq!((&rows[1]["state"], &rows[1]["revision"]), (&json!("behind"), &json!(1)));
    assert_ne!(rows[1]["hash"], rows[1]["wanted_hash"]);
    fleet.run("config drift app").exits(1).says("1 of 2 nodes adrift");
    fleet.run("config drift app --wait 1s").exits(3);
    fleet.run("config forget app b").exits(0);
    fleet.run("config drift app").exits(0);
}

#[test]
fn two_agents_cannot_share_a_file_or_a_state_folder() {
    let fleet = on_folder();
    let first = agent(&fleet, "a", &[]);
    first.says("keeps a.json");
    fleet
        .run("config sync app --name b --out a.json --state-dir b")
        .exits(2)
        .says("another agent keeps");
    fleet
        .run("config sync app --name b --out b.json --state-dir a")
        .exits(2)
        .says("its own --state-dir");
    assert!(!fleet.path("bucket").exists());
    fleet.run("config set app n 1").exits(0);
    await_file(&fleet, "a", json!({ "n": 1 }));
}

#[test]
fn two_agents_of_one_name_find_each_other_out() {
    let fleet = on_folder();
    fleet.run("config set app n 0").exits(0);
    let twin = fleet.start("config sync app --name a --out b.json --state-dir b");
    let (first, mut edits) = (agent(&fleet, "a", &[]), 1..);
    eventually("one to notice", || {
        fleet.run(&format!("config set app n {}", edits.next().unwrap())).exits(0);
        (twin.log() + &first.log()).contains("another agent reports under this name")
    });
}
