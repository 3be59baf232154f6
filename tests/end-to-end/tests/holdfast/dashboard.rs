//! `holdfast dashboard`, in real Chromium.

use std::{env, fs};

use holdfast_end_to_end::{Fleet, GATE, Process, eventually};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::redirect::Policy;
use rig::Browser;

const MARKUP: &str = "<script>document.title = 1</script><img src=x>";

struct Dashboard {
    process: Process,
    url: String,
}

impl Dashboard {
    fn start(fleet: &Fleet, flags: &str) -> Self {
        let process = fleet.start(&format!("dashboard --listen 127.0.0.1:0 {flags}"));
        process.says("/\n");
        let url = process
            .log()
            .split_whitespace()
            .find(|it| it.starts_with("http://"))
            .map(str::to_owned);
        Self { process, url: url.unwrap() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
        client.request(method, format!("{}{path}", self.url))
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }
}

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

/// Keeps a picture of the page for a person to look at, if `HOLDFAST_SCREENSHOTS` names a folder.
fn picture(browser: &Browser, name: &str) {
    if let Ok(folder) = env::var("HOLDFAST_SCREENSHOTS") {
        fs::write(format!("{folder}/{name}.png"), browser.screenshot()).unwrap();
    }
}

#[test]
fn each_view_follows_a_live_fleet_and_outlives_its_planner() {
    let Some(browser) = Browser::start() else { return };
    let fleet = Fleet::on_folder();
    let (planner, _worker) = (fleet.start("planner --lease 2s"), fleet.worker("oak", 2));
    let line = format!("echo '{MARKUP}'; {GATE}; exit {{{{index}}}}");
    fleet.job_with(
        "pair",
        &line,
        "count = 2\nmemory = '128MiB'\ntenant = 'acme'\nid = '<b>{{index}}'",
    );
    let dashboard = Dashboard::start(&fleet, "");
    let charts = || browser.evaluate("document.querySelectorAll('.chart canvas').length");

    browser.open(&dashboard.url);
    browser.shows("table", "default Healthy 1");
    fleet.run("submit pair.toml").exits(0);
    fleet.await_gate(2);
    browser.shows(".figures", "Sandboxes 2 running for 1 job CPUs reserved 100%");
    assert_eq!(charts(), 3);

    drop(planner);
    browser.shows(".notices", "Cell default: planner down for");
    browser.shows(".notices", "; 2 sandboxes still running.");
    picture(&browser, "fleet");

    browser.click("nav a[href='/workers']");
    browser.shows(".tiles", "oak 100%");
    browser.shows("table", "oak default Live 2 of 2 12% 1.8 GiB 2 0");
    picture(&browser, "workers");

    browser.click("nav a[href='/jobs']");
    browser.shows("table", "pair Running 0%");
    browser.click("tbody a");
    browser.shows(".chips", "<b>1 on oak");
    browser.click(".chip[href$='/running/1']");
    browser.shows("pre", MARKUP);
    picture(&browser, "running");

    fleet.finish("pair").exits(1);
    browser.shows(".heading", "Task <b>1 Index 1 · attempt 1 Failed");
    assert_eq!(browser.text("pre"), MARKUP);
    assert_eq!(browser.evaluate("document.title"), "Task <b>1 · Holdfast");
    assert_eq!(
        browser.evaluate("document.querySelector('main :is(script, img, b)')"),
        serde_json::Value::Null
    );
    let output = dashboard.get("jobs/pair/tasks/1/stdout").send().unwrap();
    assert_eq!(output.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(output.text().unwrap(), format!("{MARKUP}\n"));

    fleet.run("compact").exits(0);
    browser.click(".trail a[href='/jobs/pair']");
    browser.shows(".outcomes", "Succeeded 1 50% Failed 1 50%");
    assert_eq!(charts(), 2);
    picture(&browser, "job");
    browser.click("a[href*='outcome=failed']");
    browser.shows("tbody", "1 <b>1 Failed 1");
    assert!(!browser.text("tbody").contains("Succeeded") && browser.text("tbody").contains(MARKUP));

    browser.click("nav a[href='/usage']");
    let seconds = fleet.run("usage --json").exits(0).json()[0]["seconds"].as_f64().unwrap();
    browser.shows("tbody", &format!("acme 100% {:.1}", (seconds * 10.0).round() / 10.0));
    picture(&browser, "usage");
    browser.click("tbody a");
    browser.shows("tbody", "pair 100%");
    assert!(
        browser.errors().iter().all(|it| it.contains("status of 503")),
        "a task's result may lag"
    );
}

#[test]
fn configuration_is_shown_with_its_overrides_roll_out_and_drift() {
    let Some(browser) = Browser::start() else { return };
    let fleet = Fleet::without_template("bucket", Vec::new());
    fleet.run_with("config set app banner", &[MARKUP]).exits(0);
    fleet.run("config set app pool green --cell first --ttl 1h").exits(0);
    let agent = "config sync app --out a.json --name a --state-dir a --cell first --check";
    let _agent =
        fleet.start_with(agent, &["if grep -q broken; then echo no such pool; exit 1; fi"]);
    let dashboard = Dashboard::start(&fleet, "");

    browser.open(&format!("{}config", dashboard.url));
    browser.shows("tbody", "app 2 Everywhere 1 1 of 1 In sync");
    browser.click("tbody a");
    browser.shows("[aria-label=Values]", MARKUP);
    browser.shows("[aria-label=Values]", "pool Override: cell first in 5");

    fleet.run("config set app size broken --canary first").exits(0);
    browser.shows(".notices", "Revision 3 is staged to cell first.");
    browser.shows("[aria-label=Nodes]", "a cell first Refused 2 3");
    browser.shows("[aria-label=Nodes]", "no such pool");
    picture(&browser, "namespace");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_page_works_by_keyboard_keeps_its_place_and_says_when_the_server_is_gone() {
    let Some(browser) = Browser::start() else { return };
    let mut fleet = Fleet::without_template("bucket", Vec::new());
    fleet.run("config set app one 1").exits(0);
    fleet.set("HOLDFAST_DASHBOARD_TOKEN", "sixteen letters!");
    let dashboard = Dashboard::start(&fleet, "");
    let focused = |what: &str| browser.evaluate(&format!("document.activeElement.{what}"));

    browser.open(&dashboard.url);
    eventually("the form to take the focus", || focused("name") == "token");
    picture(&browser, "sign-in");
    browser.press("sixteen letters!".chars().chain([Browser::ENTER]));
    browser.shows("main", "This fleet has no cells yet");
    assert_eq!(browser.evaluate("location.href + document.cookie"), dashboard.url);
    picture(&browser, "empty");
    for (path, text) in [("workers", "No workers"), ("jobs", "No jobs yet"), ("usage", "No usage")]
    {
        browser.open(&format!("{}{path}", dashboard.url));
        browser.shows("main", text);
    }

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    browser.click("option[value=light]");
    let light = background();
    browser.click("option[value=dark]");
    browser.open(&format!("{}config/app", dashboard.url));
    assert_ne!(background(), light);

    browser.shows("h1", "app");
    browser.press([Browser::TAB]);
    assert_eq!(focused("innerText"), "Skip to content");
    browser.press([Browser::ENTER, Browser::TAB, Browser::TAB, 't', 'w']);
    fleet.run("config set app two 2").exits(0);
    browser.shows(".figures", "Keys 2");
    assert_eq!(focused("value"), "tw");
    browser.press([Browser::ENTER]);
    browser.shows("[aria-label=Values]", "Value two Everywhere");

    dashboard.process.stop();
    browser.shows("#offline:not([hidden])", "server does not answer");
    browser.shows(".figures", "Keys 2");
    picture(&browser, "offline");
}

#[test]
fn what_cannot_be_read_is_named_and_holds_nothing_else_up() {
    let fleet = Fleet::without_template("east", Vec::new());
    fleet.run("config set eastern a 1").exits(0);
    fleet.run("config set western a 1 --bucket west").exits(0);
    fleet.write("fleet.toml", "[regions.east]\nbucket = 'east'\n[regions.west]\nbucket = 'west'\n");
    let dashboard = Dashboard::start(&fleet, "--fleet fleet.toml");
    let shows = |path: &str, text: &str| {
        eventually(text, || dashboard.get(path).send().unwrap().text().unwrap().contains(text));
    };
    shows("config", "western");

    fs::rename(fleet.path("west"), fleet.path("unmounted")).unwrap();
    shows("config", "Stale: region west, last read");
    fleet.run("config set later a 1").exits(0);
    shows("config", "later");
    shows("config", "western");
    assert_eq!(status(dashboard.get("config/other")), 503);
    fs::rename(fleet.path("unmounted"), fleet.path("west")).unwrap();
    eventually("the region to answer", || status(dashboard.get("config/other")) == 404);

    let _worker = fleet.worker("oak", 1);
    shows("workers", "oak");
    let name = format!("reports/status/default/{}.parquet", "0".repeat(32));
    fleet.write(format!("east/{name}"), "junk");
    shows("usage", "These totals are incomplete");
    shows("usage", &name);
}

#[test]
fn it_answers_only_reads_that_have_its_host_name_and_its_token() {
    let (fleet, token) = (Fleet::without_template("bucket", Vec::new()), "0123456789abcdef");
    fleet.write("token", "short\n");
    fleet.run("dashboard --listen 127.0.0.1:0 --token-file token").exits(2).says("fewer than 16");
    fleet.write("token", format!("# ours\n{token}\n"));
    fleet.run("dashboard --token-file token").exits(2).says("more than one line");
    // As PowerShell saves it.
    let saved = format!("\u{feff}{token}\r\n");
    fleet.write("token", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    let dashboard = Dashboard::start(&fleet, "--token-file token --allow-host fleet.example");
    let get = |path: &str| dashboard.get(path).bearer_auth(token);

    let page = get("").send().unwrap();
    assert_eq!(page.status(), 200);
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    assert_eq!(status(get("").header("host", "fleet.example:443")), 200);
    assert_eq!(status(get("").header("host", "other.example")), 421);
    assert_eq!(status(dashboard.request(Method::POST, "").bearer_auth(token)), 405);
    assert_eq!([status(get("?range=never")), status(get("nowhere"))], [400, 404]);

    assert_eq!(status(dashboard.get("jobs")), 401);
    assert_eq!(status(dashboard.get("jobs?token=wrong").bearer_auth("wrong")), 401);
    let welcome = dashboard.get(&format!("jobs?show=active&token={token}")).send().unwrap();
    assert_eq!(welcome.headers()["location"], "/jobs?show=active");
    let cookie = welcome.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert_eq!(status(dashboard.get("jobs").header("cookie", cookie)), 200);
}

#[test]
fn a_service_is_shown_with_its_traffic_and_its_deployments() {
    let Some(browser) = Browser::start() else { return };
    let fleet = Fleet::on_folder();
    let (_cell, gateway) = (fleet.cell(&["oak"], 4), fleet.gateway("g", ""));
    let dashboard = Dashboard::start(&fleet, "");
    browser.open(&format!("{}services", dashboard.url));
    browser.shows("main", "No services");

    fleet.deploy("shop", "1", "tenant = 'acme'\nidle = '1h'");
    gateway.await_version("shop", "1");
    gateway.ask("shop", "/", "");
    browser.shows("tbody", "shop");
    browser.shows("tbody", "Running");
    browser.shows("tbody", "shop.test");
    picture(&browser, "services");
    assert_eq!(browser.errors(), [""; 0]);
}
