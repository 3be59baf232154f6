//! Services, through a real gateway to a server in a real VM.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;

use holdfast_end_to_end::{Fleet, GATE, Gateway, Process, Signal, eventually};

use crate::column;

/// Steady `POST`s from `wrk`.
struct Load(Process);

impl Load {
    const CONNECTIONS: usize = 3;

    fn start(fleet: &Fleet, gateway: &Gateway) -> Self {
        let done = "function done(all) local it = all.errors; \
            io.stderr:write(it.connect + it.read + it.write + it.status + it.timeout) end";
        fleet.write(
            "post.lua",
            format!("wrk.method = 'POST'\nwrk.headers.Host = 'shop.test'\n{done}"),
        );
        let mut wrk = Command::new(which::which("wrk").expect("wrk is installed"));
        wrk.args("--threads 1 --duration 1h --timeout 3m --script post.lua".split(' '));
        wrk.args([
            format!("--connections={}", Self::CONNECTIONS),
            format!("http://{}/", gateway.address),
        ]);
        wrk.current_dir(fleet.path(""));
        Self(Process::spawn(wrk, &fleet.path("")))
    }

    fn failures(self) -> usize {
        self.0.signal(Signal::INT);
        let ran = self.0.finish().exits(0);
        assert!(ran.text().contains(" requests in ") && !ran.text().contains(" 0 requests in "));
        String::from_utf8(ran.stderr).unwrap().parse().unwrap()
    }
}

fn await_recycling(gateway: &Gateway) {
    let mut instances = BTreeSet::new();
    eventually("two recyclings", || {
        instances.insert(gateway.ask("shop", "/", "")) && instances.len() > 2
    });
}

fn read_until(stream: &mut impl Read, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        text.push(byte[0].into());
    }
    text
}

#[test]
fn no_request_fails_across_recycling_a_deployment_and_an_outage_and_a_dead_worker_fails_only_its_own()
 {
    let Some(mut fleet) = Fleet::on_minio() else { return };
    let (planner, mut workers) = fleet.cell(&["a", "b"], 4);
    let (gateway, other) = (fleet.gateway("g", ""), fleet.gateway("h", ""));
    fleet.deploy("shop", "1", "max_requests = 100");
    let first = gateway.await_version("shop", "1");
    assert_eq!(
        [&other.await_version("shop", "1"), fleet.service("shop")["prefers"][0].as_str().unwrap()],
        [&first; 2]
    );

    let load = Load::start(&fleet, &gateway);
    await_recycling(&gateway);
    fleet.deploy("shop", "2", "max_age = '5s'");
    gateway.await_version("shop", "2");
    other.await_version("shop", "2");
    drop(planner);
    fleet.minio().stop();
    await_recycling(&gateway);
    assert_eq!(load.failures(), 0);

    // The second worker has the deployment from its trial, and the gateway its routes from its disk.
    drop(other);
    let gateway = fleet.gateway("h", "");
    let load = Load::start(&fleet, &gateway);
    await_recycling(&gateway);
    drop(workers.remove(usize::from(first == "b")));
    assert_ne!(gateway.await_version("shop", "2"), first);
    await_recycling(&gateway);
    let failures = load.failures();
    assert!(failures <= Load::CONNECTIONS, "{failures} failed");
}

#[test]
fn a_new_gateway_serves_its_very_first_request() {
    let fleet = Fleet::on_folder();
    let _cell = fleet.cell(&["a"], 1);
    fleet.deploy("shop", "1", "");
    for name in ["g", "h", "i", "j"] {
        assert!(fleet.gateway(name, "").ask("shop", "/", "").starts_with("1 "));
    }
}

#[test]
fn a_service_goes_to_zero_and_comes_back_from_its_snapshot_with_nothing_of_its_last_instance() {
    let fleet = Fleet::on_folder();
    let (_cell, gateway) = (fleet.cell(&["a"], 4), fleet.gateway("g", "--metrics-listen 0"));
    fleet.deploy(
        "shop",
        "1",
        "idle = '3s'\ntenant = 'acme'\nfiles = { '/etc/motto' = 'hold fast' }",
    );
    gateway.await_version("shop", "1");
    let line = "cat /etc/motto /mark; echo; touch /mark /app/mark; head -c 8 /dev/urandom | xxd -p";
    let before = gateway.ask("shop", "/run", line);
    assert!(before.starts_with("hold fast") && before.contains("Read-only"), "{before}");
    eventually("its VM to go", || fleet.vms() == 0);

    let answers = thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| gateway.ask("shop", "/", ""))).map(|it| it.join().unwrap())
    });
    assert_eq!(BTreeSet::from(answers).len(), 1);
    let after = gateway.ask("shop", "/run", line);
    assert!(after.contains("can't open '/mark'") && after.lines().last() != before.lines().last());

    eventually("its traffic to be told", || {
        fleet.service("shop")["cold"]["count"].as_u64() >= Some(2)
    });
    let logs = fleet.run("service logs shop").exits(0).text();
    assert_eq!(
        logs.matches("starting").count(),
        1,
        "only its trial has started the server: {logs}"
    );
    fleet.run("service remove shop").exits(0);
    eventually("its host to be unknown", || gateway.send("shop", "/", "").status() == 404);
    eventually("its bills", || fleet.run("events --json --kind sandbox_ended").json().len() >= 3);
    let usage = fleet.run("usage --json --by tenant,job").exits(0).json();
    assert_eq!([column(&usage, "tenant"), column(&usage, "job")], [["acme"], ["shop"]]);

    let log = gateway.process.log();
    let address =
        log.lines().find_map(|it| it.split_once("/healthz on http://")?.1.parse().ok()).unwrap();
    let (_, metrics) = rig::http_get(address, "/metrics").unwrap();
    for outcome in ["cold", "warm", "unrouted"] {
        let is_count =
            |it: &&str| it.starts_with("holdfast_gateway_requests_total") && it.contains(outcome);
        assert!(!metrics.lines().find(is_count).unwrap().ends_with(" 0"), "{metrics}");
    }
}

#[test]
fn bodies_stream_both_ways_and_a_connection_is_kept_alive_or_upgraded() {
    let fleet = Fleet::on_folder();
    let (_cell, gateway) = (fleet.cell(&["a"], 4), fleet.gateway("g", ""));
    fleet.deploy("shop", "1", "");
    gateway.await_version("shop", "1");

    assert_eq!(gateway.ask("shop", "/count", &"x".repeat(3_000_000)), "3000000");
    let zeros =
        r"printf 'HTTP/1.1 200 \r\nContent-Length: 9000000\r\n\r\n'; head -c 9000000 /dev/zero";
    let mut unread = gateway.send("shop", "/raw", zeros);
    let halves =
        format!(r"printf 'HTTP/1.1 200 \r\nContent-Length: 6\r\n\r\none'; {GATE}; printf two");
    let mut halves = gateway.send("shop", "/raw", &halves);
    read_until(&mut halves, "one");
    fleet.await_gate(1);
    fleet.open_gate();
    assert_eq!(read_until(&mut halves, "o"), "two");
    assert_eq!(unread.copy_to(&mut std::io::sink()).unwrap(), 9_000_000);

    let claims = gateway.post("shop", "/headers").header("holdfast-ask", "\"Ping\"");
    let seen = claims
        .header("x-forwarded-for", "192.0.2.1")
        .send()
        .unwrap()
        .text()
        .unwrap()
        .to_lowercase();
    assert!(seen.contains("x-forwarded-for: 127.0.0.1\r") && !seen.contains("holdfast"), "{seen}");

    let mut socket = TcpStream::connect(gateway.address).unwrap();
    socket.write_all(b"GET /headers HTTP/1.1\r\nHost: shop.test\r\nLast: end\r\n\r\n").unwrap();
    read_until(&mut socket, ": end");
    let upgrade = "GET /socket HTTP/1.1\r\nHost: shop.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    socket.write_all(upgrade.as_bytes()).unwrap();
    read_until(&mut socket, "HTTP/1.1 101");
    read_until(&mut socket, "\r\n\r\n");
    for frame in ["ping", "pong"] {
        socket.write_all(frame.as_bytes()).unwrap();
        assert_eq!(read_until(&mut socket, "g"), frame);
    }
}

#[test]
fn a_crash_is_502_a_hang_504_and_overload_503_and_none_touches_another_service() {
    let fleet = Fleet::on_folder();
    let (_cell, gateway) = (fleet.cell(&["a"], 4), fleet.gateway("g", ""));
    fleet.deploy("shop", "1", "max_connections = 1");
    fleet.deploy("calm", "1", "timeout = '5s'");
    gateway.await_version("calm", "1");
    let first = gateway.ask("shop", "/", "");

    thread::scope(|scope| {
        let held = scope.spawn(|| gateway.ask("shop", "/run", GATE));
        fleet.await_gate(1);
        let refused = gateway.send("shop", "/", "");
        let other = gateway.send("calm", "/", "").status();
        fleet.open_gate();
        assert_eq!((refused.status().as_u16(), other.as_u16()), (503, 200));
        assert_eq!(refused.headers()["retry-after"], "1");
        held.join().unwrap();
    });
    assert_eq!(gateway.send("calm", "/run", "sleep 600").status(), 504);
    assert_eq!(gateway.send("calm", "/raw", "echo not HTTP").status(), 502);

    assert_eq!(gateway.send("shop", "/run", "killall nc; sleep 600").status(), 502);
    gateway.await_version("shop", "1");
    assert_ne!(gateway.ask("shop", "/", ""), first);
}

#[test]
fn a_deployment_that_never_listens_changes_nothing_and_a_rollback_needs_no_planner() {
    let fleet = Fleet::on_folder();
    let ((planner, mut workers), gateway) = (fleet.cell(&["a"], 4), fleet.gateway("g", ""));
    fleet.run("pool set busybox --size 1 --memory 128MiB").exits(0);
    fleet.deploy("shop", "1", "");
    gateway.await_version("shop", "1");
    fleet.deploy("shop", "2", "");
    assert!(
        gateway.ask("shop", "/", "").starts_with("2 "),
        "`deploy` returns when it has taken over"
    );
    fleet.run("service deploy shop.toml").exits(0).says("deployment 2 is the same");
    let instance = gateway.ask("shop", "/", "");

    let good = fleet.read("shop.toml");
    for (bad, cause) in [("echo no such flag; exit 7;", "7"), ("sleep 600;", "port 8000")] {
        fleet.write("shop.toml", good.replace("echo starting;", bad) + "start_timeout = '5s'");
        fleet.run("service deploy shop.toml").exits(1).says("deployment 2 serves on").says(cause);
    }
    eventually("its last words", || fleet.run("service logs shop").text().contains("no such flag"));

    // A new daemon adopts the instance.
    workers.remove(0).stop();
    let _worker = fleet.worker("a", 4);
    gateway.await_version("shop", "2");
    assert_eq!(gateway.ask("shop", "/", ""), instance);

    drop(planner);
    fleet.run("service rollback shop --to 3").exits(2).says("no deployment 3 that has served");
    fleet.run("service rollback shop").exits(0).says("goes back to deployment 1");
    gateway.await_version("shop", "1");
}

#[test]
fn a_host_is_one_tenants_and_its_longest_prefix_wins() {
    let fleet = Fleet::on_folder();
    let (_cell, gateway) = (fleet.cell(&["a"], 4), fleet.gateway("g", ""));
    fleet.deploy("shop", "1", "tenant = 'acme'");
    let deploy = |name: &str, tenant: &str, route: &str| {
        fleet.service_file(name, "2", &format!("tenant = '{tenant}'"));
        fleet.write(
            "other.toml",
            fleet.read(&format!("{name}.toml")).replace(&format!("{name}.test"), route),
        );
        fleet.run("service deploy other.toml")
    };
    deploy("thief", "rival", "SHOP.test/login").exits(2).says("another tenant's");
    deploy("shop", "rival", "rival.test").exits(2).says("is not tenant rival's");
    deploy("twin", "acme", "shop.test").exits(2).says("service shop has shop.test");
    deploy("api", "acme", "shop.test/api").exits(0);

    eventually("the prefix", || {
        gateway.send("shop", "/api/x", "").text().unwrap().starts_with("2 ")
    });
    assert!(gateway.ask("shop", "/apiary", "").starts_with("1 "));
    assert_eq!(gateway.send("rival", "/", "").status(), 404);
    assert_eq!(column(&fleet.run("service list --json").json(), "service"), ["api", "shop"]);
}

#[test]
fn only_a_gateways_token_reaches_a_service_and_it_reaches_nothing_else() {
    let mut fleet = Fleet::on_folder();
    let _cell = fleet.cell(&["a"], 4);
    fleet.deploy("shop", "1", "");
    let token = |flags: &str| {
        String::from_utf8(fleet.run(&format!("token {flags}")).exits(0).stdout).unwrap()
    };
    let (tenants, gateways) = (token("--tenant default"), token("--gateway"));

    fleet.set("HOLDFAST_TOKEN", tenants.trim());
    let refused = fleet.gateway("g", "");
    refused.process.says("does not allow `serve`");
    assert_eq!(refused.send("shop", "/", "").status(), 503);

    fleet.set("HOLDFAST_TOKEN", gateways.trim());
    fleet.gateway("h", "").await_version("shop", "1");
    fleet.unset("HOLDFAST_TOKEN");
    fleet.create("--name box");
    fleet.set("HOLDFAST_TOKEN", gateways.trim());
    fleet.exec("box", "true").says("does not allow");
}

#[test]
fn a_mistake_in_a_service_file_is_named_and_deploys_nothing() {
    let fleet = Fleet::on_folder();
    fleet.service_file("shop", "1", "");
    let good = fleet.read("shop.toml");
    for (right, wrong, cause) in [
        ("port = 8000", "", "`port` is missing"),
        ("port = 8000", "port = 80000", "65535"),
        ("port = 8000", "port = 8000\nmax_instance = 2", "did you mean `max_instances`"),
        ("port = 8000", "port = 8000\nidle = '0s'", "line 5"),
        ("VERSION", "PORT", "`PORT` in `env`"),
        ("shop.test", "*.shop.test", "has a wildcard"),
        ("shop.test", "https://shop.test", "begins with a scheme"),
        ("inputs", "files", "write `inputs"),
        ("'code'", "'gone'", "relative to this file"),
    ] {
        fleet.write("shop.toml", good.replace(right, wrong));
        fleet.run("service deploy shop.toml").exits(2).says(cause);
    }
    fleet.run("service list").exits(0).says("there is no service");
}
