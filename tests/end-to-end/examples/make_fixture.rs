//! Stores a small bucket and state folder as the built `holdfast` writes them, with its answers.
//!
//! After a change of format, add the next version's and leave the earlier ones as they are:
//!
//! ```text
//! cargo build --workspace --bins
//! cargo run -p holdfast-end-to-end --example make_fixture tests/end-to-end/fixtures/v2
//! ```

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use holdfast_end_to_end::{Fleet, GATE, Process, copy_folder, eventually};
use serde_json::{Map, Value};

/// Not UTF-8, so that its exact bytes are stored beside the row.
const PRINT: &str = r"printf 'task {{index}} \377\n'; echo é >&2";

fn main() -> io::Result<()> {
    let fixture = PathBuf::from(env::args_os().nth(1).expect("name the folder to make"));
    fs::create_dir_all(fixture.parent().expect("name the folder to make"))?;
    fs::create_dir(&fixture)?;

    // A template records its source, which must not be a path of this machine.
    let mut fleet = Fleet::without_template("bucket", Vec::new());
    symlink(rig::busybox_root(), fleet.path("busybox"))?;
    fleet.run("template build busybox --from ./busybox").exits(0);
    let (planner, worker) = (fleet.start("planner"), fleet.worker("a", 1));
    fleet.job("finished", 2, &format!("{PRINT}; exit {{{{index}}}}"));
    fleet.run("submit finished.toml").exits(0);
    planner.says("finished finished");
    eventually("merged results", || {
        fleet.run("compact").exits(0);
        fleet.path("bucket/reports/results/default/merged").exists()
    });
    fleet.job("unfinished", 3, &format!("[ {{{{index}}}} = 0 ] || {GATE}; {PRINT}"));
    fleet.run("submit unfinished.toml").exits(0);
    fleet.await_gate(1);
    eventually("the first result", || fleet.results("unfinished").len() == 1);
    planner.stop();
    // A stopped worker counts as running nothing, however old its status is.
    worker.stop();
    fleet.job("requested", 1, "true");
    fleet.run("submit requested.toml").exits(0);

    store_configuration(&fleet, &fixture);
    store_what_stays(&mut fleet, &fixture);

    copy_folder(
        &fleet.path("bucket"),
        &fixture.join("bucket"),
        &["blobs/parts", "checkpoints", ".staging"],
    );
    let commands = [
        "jobs",
        "results finished",
        "logs finished 0",
        "logs finished 1",
        "results unfinished",
        "usage --by job",
        "events",
        "sandbox list --cell kept",
        "pool list --cell kept",
        "service list",
        "config history app",
        "config diff app 0",
        "config get app --region eu --revision 3",
    ];
    store_answers(&fleet, &commands, &fixture.join("answers.json"))?;

    // With its bucket away, the worker spools the second result and starts the third task.
    fs::rename(fleet.path("bucket"), fleet.path("away"))?;
    let worker = fleet.worker("a", 1);
    fleet.open_gate();
    fleet.await_starts("unfinished", 3);
    worker.stop();
    copy_folder(&fleet.path("a/records"), &fixture.join("a/records"), &["reserve"]);

    fs::rename(fleet.path("away"), fleet.path("bucket"))?;
    let _worker = fleet.worker("a", 1);
    eventually("the second result", || fleet.results("unfinished").len() == 2);
    let commands = ["results unfinished", "logs unfinished 1"];
    store_answers(&fleet, &commands, &fixture.join("answers-after-upload.json"))
}

/// A namespace with every kind of layer, in the middle of a roll-out, and an agent's state.
fn store_configuration(fleet: &Fleet, fixture: &Path) {
    fleet.write("schema.json", r#"{"required": ["pool"]}"#);
    fleet.run("config schema app schema.json --author fixture").exits(0);
    for edit in
        ["blue -m first", "spare --region eu --ttl 1h", "green --cell eu/a", "red --canary b"]
    {
        fleet.run(&format!("config set app pool {edit} --author fixture")).exits(0);
    }
    let agent = fleet.start("config sync app --name n --cell eu/a --out n.json --state-dir n");
    fleet.run("config drift app --wait 1m").exits(0);
    agent.stop();
    copy_folder(&fleet.path("n"), &fixture.join("n"), &[]);
}

/// A cell with a hibernated sandbox, a service and a pool, and its worker's and its gateway's state.
fn store_what_stays(fleet: &mut Fleet, fixture: &Path) {
    fleet.set("HOLDFAST_CELL", "kept");
    let (planner, workers) = fleet.cell(&["k"], 2);
    let id = fleet.create("--name box --env A=b")["id"].take();
    let checkpoint = format!("checkpoint-{}", id.as_str().expect("have an id"));
    fleet.run("sandbox hibernate box").exits(0);
    fleet.deploy("shop", "1", "");
    let gateway = fleet.gateway("g", "");
    gateway.await_version("shop", "1");
    fleet.run("pool set busybox --size 1 --memory 128MiB").exits(0);
    workers.into_iter().chain([gateway.process, planner]).for_each(Process::stop);
    for records in ["k/records", "g/records"] {
        copy_folder(&fleet.path(records), &fixture.join(records), &["reserve", &checkpoint]);
    }
    fleet.unset("HOLDFAST_CELL");
}

fn store_answers(fleet: &Fleet, commands: &[&str], file: &Path) -> io::Result<()> {
    let answer = |command| Value::from(fleet.run(&format!("{command} --json")).exits(0).json());
    let answers: Map<_, _> = commands.iter().map(|&it| (it.to_owned(), answer(it))).collect();
    fs::write(file, format!("{:#}\n", Value::from(answers)))
}
