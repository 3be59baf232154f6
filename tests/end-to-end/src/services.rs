//! A fleet's services, and its gateways.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::Value;

use crate::{DEADLINE, Fleet, Process, eventually};

/// A running `holdfast gateway`.
pub struct Gateway {
    /// Its process.
    pub process: Process,
    /// Where it listens.
    pub address: SocketAddr,
    client: Client,
}

impl Fleet {
    /// Writes `NAME.toml`: a small service of `server.sh`, at the host `NAME.test`.
    pub fn service_file(&self, name: &str, version: &str, settings: &str) {
        self.write("code/server.sh", include_str!("server.sh"));
        let command = "['sh', '-c', 'echo starting; exec nc -ll -p $PORT -e sh /app/server.sh']";
        let head =
            format!("name = '{name}'\ntemplate = 'busybox'\ncommand = {command}\nport = 8000");
        let code = format!("inputs = {{ '/app' = 'code' }}\nenv = {{ VERSION = '{version}' }}");
        self.write(
            format!("{name}.toml"),
            format!("{head}\nhosts = ['{name}.test']\nmemory = '128MiB'\n{code}\n{settings}\n"),
        );
    }

    /// Writes that file, and waits until it is deployed.
    #[track_caller]
    pub fn deploy(&self, name: &str, version: &str, settings: &str) {
        self.service_file(name, version, settings);
        self.run(&format!("service deploy {name}.toml")).exits(0);
    }

    /// What `service show --json` prints.
    #[track_caller]
    pub fn service(&self, name: &str) -> Value {
        self.run(&format!("service show --json {name}")).exits(0).json().remove(0)
    }

    /// Starts a gateway with a state folder of its name.
    pub fn gateway(&self, name: &str, flags: &str) -> Gateway {
        let client = Client::builder().no_proxy().timeout(DEADLINE).build().expect("a client");
        let process =
            self.start(&format!("gateway --listen 0 --show-workers --state-dir {name} {flags}"));
        let find = || {
            process.log().split_inclusive('\n').find_map(|line| {
                line.strip_suffix('\n')?
                    .split_once("serving the services")?
                    .1
                    .split_once("http://")?
                    .1
                    .parse()
                    .ok()
            })
        };
        // At once, as a load balancer would.
        let listens = |_| {
            find().is_some() || {
                thread::sleep(Duration::from_millis(1));
                false
            }
        };
        rig::wait_until("the gateway to listen", DEADLINE, || (0..1000).any(listens));
        Gateway { address: find().expect("it was there"), process, client }
    }
}

impl Gateway {
    /// A `POST`, which a gateway never sends twice.
    pub fn post(&self, service: &str, path: &str) -> RequestBuilder {
        self.client
            .post(format!("http://{}{path}", self.address))
            .header("host", format!("{service}.test"))
    }

    /// The answer to one with this body.
    #[track_caller]
    pub fn send(&self, service: &str, path: &str, body: &str) -> Response {
        self.post(service, path).body(body.to_owned()).send().expect("an answer")
    }

    /// The text of that answer, which must be a success.
    #[track_caller]
    pub fn ask(&self, service: &str, path: &str, body: &str) -> String {
        self.send(service, path, body)
            .error_for_status()
            .and_then(Response::text)
            .expect("a success")
    }

    /// Waits until this version of a service answers, and returns the name of its worker.
    #[track_caller]
    pub fn await_version(&self, service: &str, version: &str) -> String {
        let mut worker = None;
        eventually(&format!("version {version} of {service}"), || {
            let answer = self.send(service, "/", "");
            worker = answer.headers().get("holdfast-worker").cloned();
            answer.text().is_ok_and(|it| it.starts_with(&format!("{version} ")))
        });
        worker.and_then(|it| Some(it.to_str().ok()?.to_owned())).expect("a worker's name")
    }
}
