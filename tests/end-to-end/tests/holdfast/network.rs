//! What a job's `network` lets through, in an internet that the test makes.

use std::net::Ipv4Addr;

use holdfast_end_to_end::{Fleet, GATE};
use rig::Internet;

use crate::column;

#[test]
fn a_task_reaches_an_allowed_server_and_not_another_nor_the_host_nor_a_neighbour() {
    rig::kernel();
    let Some(internet) = Internet::join() else { return };
    // Each is fetched from the host first, so a refusal is the policy's.
    for (address, text) in [
        ("198.51.100.7:80", "allowed"),
        ("198.51.100.9:80", "unlisted"),
        ("203.0.113.1:80", "host"),
    ] {
        internet.serve(address, text);
    }
    internet.name("good.test", Ipv4Addr::new(198, 51, 100, 7));
    internet.name("host.test", Internet::HOST);
    let fleet = Fleet::on_folder();
    let _daemons = (fleet.start("planner"), fleet.worker("a", 2));
    let serve = "mkdir /www; echo neighbour >/www/index.html; httpd -p 8080 -h /www; wget -qO- 192.0.0.2:8080";
    fleet.job_with(
        "neighbour",
        &format!("{serve} && {GATE}"),
        "count = 1\nmemory = '128MiB'\nnetwork = 'public'",
    );
    fleet.run("submit neighbour.toml").exits(0);
    fleet.await_gate(1);

    let targets = [
        "good.test",
        "198.51.100.9",
        "203.0.113.1",
        "host.test",
        "192.0.0.2:8080",
        "192.0.0.1:8080",
    ];
    fleet.write("tasks.csv", format!("target\n{}\n", targets.join("\n")));
    for (name, network, answers) in [
        ("listed", "{ allow = ['good.test:80', 'host.test:80'] }", &["allowed"][..]),
        ("public", "'public'", &["allowed", "unlisted"]),
    ] {
        let settings = format!("tasks = 'tasks.csv'\nmemory = '128MiB'\nnetwork = {network}");
        fleet.job_with(name, "wget -qO- http://{{target}}/", &settings);
        fleet.run(&format!("run {name}.toml")).exits(1);
        let mut expected = answers.to_vec();
        expected.resize(targets.len(), "");
        assert_eq!(column(&fleet.results(name), "stdout"), expected, "{name}");
    }
    assert!(column(&fleet.results("listed"), "reason")[1].contains("refused tcp 198.51.100.9:80"));

    fleet.job("closed", 1, "wget -qO- http://198.51.100.7/");
    fleet.run("run closed.toml").exits(1);
    fleet.finish("neighbour").exits(0);
    assert_eq!(column(&fleet.results("neighbour"), "stdout"), ["neighbour\n"]);
}
