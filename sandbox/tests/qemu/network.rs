//! Sandboxes with a network, in an internet that the test makes.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use holdfast_sandbox::{Command, RunError};
use rig::Internet;
use rustix::process::Pid;

use crate::confinement::{assert_has_own_user, cgroups, holds, proc};
use crate::host::{Host, busybox, new_id, shell, success, until};

const NOT_FOUND: &str = "bad address";
const REFUSED: &str = "Connection refused";

fn allowing(rules: &str, line: &str) -> Command {
    Command { network: rules.split(' ').map(String::from).collect(), ..shell(line) }
}

/// Fetches each address from one sandbox, and returns what its relay refused.
async fn expect(host: &Host, rules: &str, outcomes: &[(&str, &str)]) -> Vec<String> {
    let fetch = |(from, _): &(_, _)| format!("echo $(wget -qO- http://{from}/ 2>&1)\n");
    let (id, script) = (new_id(), outcomes.iter().map(fetch).collect::<String>());
    let printed = success(&host.run_as(&id, &busybox(), allowing(rules, &script)).await.unwrap());
    assert_eq!(printed.lines().count(), outcomes.len(), "{printed}");
    for (line, (from, outcome)) in printed.lines().zip(outcomes) {
        assert!(line.contains(outcome), "{from} under {rules}: {line}");
    }
    host.hypervisor.refusals(&id).unwrap()
}

/// The child of this process whose output goes into `folder`.
fn relay_of(folder: &Path) -> Option<Pid> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    let is_relay = |pid: &&str| {
        fs::read_link(format!("/proc/{pid}/fd/1")).is_ok_and(|output| output.starts_with(folder))
    };
    Pid::from_raw(children.split_whitespace().find(is_relay)?.parse().unwrap())
}

#[tokio::test]
async fn a_sandbox_reaches_what_it_is_allowed_and_nothing_else() {
    // The kernel may have to be fetched from the real internet.
    busybox();
    let Some(internet) = Internet::join() else { return };
    // Each of these is fetched from the host before `serve` returns.
    for (address, text) in [
        ("198.51.100.7:80", "by name"),
        ("198.51.100.7:81", "other port"),
        ("198.51.100.8:80", "by address"),
        ("198.51.100.9:80", "other server"),
        ("203.0.113.1:80", "the host"),
    ] {
        internet.serve(address, text);
    }
    internet.name("good.test", Ipv4Addr::new(198, 51, 100, 7));
    internet.name("unlisted.test", Ipv4Addr::new(198, 51, 100, 8));
    internet.name("host.test", Internet::HOST);
    let host = Host::new(|config| config.relay = rig::binary("examples/relay"));

    let serve = "mkdir /www; echo neighbour >/www/index.html; httpd -p 8080 -h /www
                 wget -qO- http://192.0.0.2:8080/; sleep 1000";
    let neighbour = host.abandon(allowing("public", serve)).await;
    assert_eq!(fs::read_to_string(host.folder(&neighbour).join("stdout")).unwrap(), "neighbour\n");

    let listed = [
        ("good.test", "by name"),
        ("198.51.100.8", "by address"),
        ("good.test:81", REFUSED),
        ("198.51.100.9", REFUSED),
        ("203.0.113.1", REFUSED),
        ("host.test", NOT_FOUND),
        ("unlisted.test", NOT_FOUND),
    ];
    let refusals = expect(&host, "good.test:80 host.test 198.51.100.8", &listed).await;
    assert_eq!(refusals[0], "tcp 198.51.100.7:81: no rule allows it");
    assert!(!internet.names_asked().contains(&"unlisted.test".into()));

    let public = [
        ("unlisted.test", "by address"),
        ("good.test:81", "other port"),
        ("198.51.100.9", "other server"),
        ("203.0.113.1", REFUSED),
        ("host.test", NOT_FOUND),
        // Wherever the neighbour might be: at its own address, beside it, or on the host.
        ("192.0.0.2:8080", REFUSED),
        ("192.0.0.3:8080", REFUSED),
        ("192.0.0.1:8080", REFUSED),
        ("203.0.113.1:8080", REFUSED),
    ];
    expect(&host, "public", &public).await;
    expect(&host, "host.test 203.0.113.1:80", &[("host.test", "the host")]).await;

    let relay = relay_of(&host.folder(&neighbour)).unwrap();
    assert_eq!(proc(relay, "environ"), "");
    assert_eq!(rustix::process::getsid(Some(relay)).unwrap(), relay);
    // The three standard ones, its copy of the first, and its resolver's.
    assert_eq!(fs::read_dir(format!("/proc/{relay}/fd")).unwrap().count(), 5);
    if holds("user") {
        assert_has_own_user(relay);
    }
    let cgroups = cgroups(relay);
    assert_eq!(cgroups.is_empty(), !holds("cgroup"));
    host.hypervisor.release(&neighbour).await.unwrap();
    until(|| proc(relay, "status").is_empty() && !cgroups.iter().any(|it| it.exists())).await;

    let error = host.run_on(&busybox(), allowing("http://good.test", "true")).await;
    assert!(matches!(&error, Err(RunError::Host(why)) if why.contains("it is a URL")), "{error:?}");
}
