//! Edits, their checks and their history.

use std::time::Duration;
use std::{fs, thread};

use holdfast_end_to_end::{Fleet, eventually, files_below};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{ask, on_folder};
use crate::column;

#[test]
fn each_change_is_a_revision_that_can_be_compared_and_brought_back() {
    let fleet = on_folder();
    fleet.run("config set app port 8080 --dry-run").exits(0).says("+ port = 8080");
    assert!(!fleet.path("bucket").exists());
    fleet.run("config set app port 8080 --author ada -m first").exits(0).says("now at revision 1");
    fleet.run("config set app host db.internal").exits(0);
    fleet.run("config set app zip 007").exits(0);
    fleet.run("config set app zip 007").exits(0).says("stays at revision 3");
    fleet.run("config set app offset -1.10").exits(0);
    assert_eq!(fleet.run("config get app offset").exits(0).text(), "-1.10\n");
    assert_eq!(fleet.run("config get app host --raw").exits(0).text(), "db.internal\n");
    fleet.run("config unset app offset").exits(0);
    assert_eq!(
        ask(&fleet, "get app"),
        json!({ "port": 8080, "host": "db.internal", "zip": "007" })
    );
    fleet.run("config get app prot").exits(1).says("did you mean `port`?");
    fleet.run("config get apq").exits(2).says("did you mean `app`?");

    fleet.write("next.yaml", "port: 9090\nhost: db.internal\ntls: no\n");
    let changes = "- port = 8080\n+ port = 9090\n+ tls = \"no\"\n- zip = \"007\"\n";
    fleet.run("config apply app next.yaml --dry-run").exits(0).says(changes);
    assert_eq!(ask(&fleet, "apply app next.yaml --json")["revision"], 6);
    assert_eq!(fleet.run("config diff app").exits(0).text(), changes);
    fleet.run("config rollback app --to 2").exits(0).says("now at revision 7");
    fleet.run("config diff app 2 7").exits(0).says("hold the same");
    fleet.run("config rollback app --to 8").exits(2).says("has no revision 8");
    assert_eq!(ask(&fleet, "get app port --revision 6"), 9090);

    let history = fleet.run("config history app --json").exits(0).json();
    assert_eq!(
        column(&history, "action"),
        ["rollback", "apply", "unset", "set", "set", "set", "set"]
    );
    assert_eq!([&history[6]["author"], &history[6]["message"]], ["ada", "first"]);
    assert_eq!(column(&fleet.run("config list --json").exits(0).json(), "revision"), ["7"]);
}

#[test]
fn the_narrowest_override_wins_and_a_variable_makes_none() {
    let mut fleet = on_folder();
    for (value, flags) in [(1, ""), (2, "--region eu"), (3, "--cell a"), (4, "--cell eu/b")] {
        fleet.run(&format!("config set app n {value} {flags}")).exits(0);
    }
    let places =
        ["", "--region us", "--region eu", "--cell eu/a", "--cell b", "--region eu --cell b"];
    assert_eq!(places.map(|it| ask(&fleet, &format!("get app n {it}"))), [1, 1, 2, 3, 1, 4]);
    fleet.run("config set app n 5 --region eu --ttl 6h").exits(0);
    fleet.run("config show app").exits(0).says("in 5h 59m");
    fleet.run("config unset app n --region eu --temporary").exits(0);
    assert_eq!(ask(&fleet, "get app n --region eu"), 2);

    fleet.set("HOLDFAST_CELL", "c");
    fleet.run("config set app n 6").exits(0).says("n has an override (region eu)");
    fleet.unset("HOLDFAST_CELL");
    assert_eq!(ask(&fleet, "get app n"), 6);
    fleet.run("config rollback app --to 1 --cell a").exits(2).says("the whole namespace");
}

#[test]
fn bad_input_is_refused_with_its_place_and_changes_nothing() {
    let fleet = on_folder();
    fleet.write(
        "schema.json",
        r#"{"properties": {"port": {"type": "integer"}}, "required": ["port"]}"#,
    );
    fleet.write("good.toml", "port = 1\na = 2\nb = 3\n");
    fleet.run("config schema app schema.json").exits(0);
    fleet.run("config apply app good.toml").exits(0);
    let before = files_below(&fleet.path("bucket"));

    let huge = format!("port = 1\nbig = '{}'", "x".repeat(1 << 20));
    for (name, content, complaint) in [
        ("cut.json", "{\"port\": 1,\n\"a\": [", "cut.json, line 2: bad JSON"),
        ("twice.json", "{\"port\": 1,\n\"port\": 2}", "line 2: the key `port` appears twice"),
        ("twice.yaml", "port: 1\nport: 2", "twice.yaml, line 2"),
        ("type.toml", "port = 'x'\na = 2\nb = 3", "/port: \"x\" is not of type \"integer\""),
        ("huge.toml", &huge, "huge.toml, line 2: the value of \"big\" has 1048578 bytes"),
        ("few.toml", "port = 1", "would remove 2 of 3 keys"),
        ("empty.yaml", "", "the file is empty"),
    ] {
        fleet.write(name, content);
        fleet.run(&format!("config apply app {name}")).exits(2).says(complaint);
    }
    fleet.run("config set app port x --region eu").exits(2).says("the schema in region eu");
    fleet.run("config unset app port").exits(2).says("\"port\" is a required property");
    fleet.run(r#"config set app a {"x":1,"x":2}"#).exits(2).says("appears twice");
    fleet.run("config set app a 1 --ttl 0s").exits(2).says("--ttl");
    assert_eq!(files_below(&fleet.path("bucket")), before);

    fleet.run("config apply app few.toml --force").exits(0);
    assert_eq!(ask(&fleet, "get app"), json!({ "port": 1 }));
}

#[test]
fn a_stale_edit_shows_what_changed() {
    let fleet = on_folder();
    fleet.run("config set app n 1 --if-revision 0").exits(0);
    fleet.run("config set app n 2 --author ada -m bump").exits(0);
    let stale = fleet.run("config set app n 9 --if-revision 1").exits(1);
    stale.says("at revision 2, not 1").says("ada, set ~n: bump").says("+ n = 2");
    let stale = fleet.run("config set app n 9 --if-revision 0 --json").exits(1).json().remove(0);
    assert_eq!((&stale["outcome"], &stale["changes"][0]["after"]), (&json!("stale"), &json!(2)));
    assert_eq!(ask(&fleet, "get app n"), 2);
}

fn twenty_processes_lose_no_edit(fleet: &Fleet) {
    let add_one = |dice: &mut StdRng| {
        for losses in 1.. {
            let read = ask(fleet, "get app n --json");
            let (next, revision) = (read["value"].as_u64().unwrap() + 1, &read["revision"]);
            let edit = fleet.run(&format!("config set app n {next} --if-revision {revision}"));
            if edit.code == Some(0) {
                break;
            }
            edit.exits(1);
            // As a script would. Otherwise each edit costs twenty tries.
            thread::sleep(Duration::from_millis(dice.random_range(0..2_000 * losses.min(5))));
        }
    };
    let twenty = |work: &(dyn Fn(u32) + Sync)| {
        thread::scope(|scope| (0..20).for_each(|at| drop(scope.spawn(move || work(at)))));
    };
    fleet.run("config set app n 0").exits(0);
    twenty(&|at| {
        let mut dice = StdRng::seed_from_u64(at.into());
        (0..10).for_each(|_| add_one(&mut dice));
    });
    assert_eq!(ask(fleet, "get app n"), 200);
    assert_eq!(fleet.run("config history app --json").exits(0).json().len(), 201);

    twenty(&|at| drop(fleet.run(&format!("config set fresh key-{at} {at}")).exits(0)));
    assert_eq!(ask(fleet, "get fresh").as_object().unwrap().len(), 20);
}

#[test]
fn twenty_processes_lose_no_edit_on_a_folder() {
    twenty_processes_lose_no_edit(&on_folder());
}

#[test]
fn twenty_processes_lose_no_edit_on_minio() {
    let Some(fleet) = Fleet::on_empty_minio() else { return };
    twenty_processes_lose_no_edit(&fleet);
}

#[test]
fn a_watch_misses_no_revision_while_it_is_cut_off() {
    let Some(mut fleet) = Fleet::on_empty_minio() else { return };
    let (direct, proxy) = (fleet.minio().endpoint(), fleet.proxy());
    let watch = fleet.start("config watch app --json --poll 100ms");
    fleet.set("AWS_ENDPOINT_URL", &direct);
    eventually("the first poll", || !proxy.take().is_empty());
    fleet.run("config set app n 1").exits(0);
    eventually("the first revision", || watch.printed().lines().count() == 1);

    proxy.refuse(Some(403));
    watch.says("warning");
    (2..=6).for_each(|n| drop(fleet.run(&format!("config set app n {n}")).exits(0)));
    proxy.refuse(None);
    eventually("the other revisions", || watch.printed().lines().count() == 6);
    let values = watch.printed();
    let values = values.lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
    assert_eq!(Vec::from_iter(values.map(|it| it["values"]["n"].clone())), [1, 2, 3, 4, 5, 6]);
    watch.stop();

    let resumed = fleet.start("config watch app --after 4");
    eventually("the last two", || resumed.printed().contains("+ n = 6"));
    assert!(resumed.printed().starts_with("revision 5"));
}

#[test]
fn a_lost_head_stops_edits_until_it_is_recovered() {
    let fleet = on_folder();
    (1..=3).for_each(|n| drop(fleet.run(&format!("config set app n {n}")).exits(0)));
    fleet.run("config recover app").exits(0).says("stays at revision 3");
    fleet.write("bucket/config/app/head", "junk");
    fleet.run("config get app").exits(4).says("holdfast config recover app");
    fs::remove_file(fleet.path("bucket/config/app/head")).unwrap();
    fleet.run("config set app n 9").exits(4).says("holdfast config recover app");
    fleet.run("config recover app").exits(0).says("now at revision 4");
    assert_eq!(ask(&fleet, "get app n"), 3);
}
