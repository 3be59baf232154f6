//! Docker's own registry server, filled by skopeo.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::oci::Image;
use crate::server::{Port, Server};

/// [`Registry::PASSWORD`] under bcrypt, the only hash that the registry accepts.
const PASSWORD_HASH: &str = "$2a$04$holdfastholdfastholdfeeWuBxXG6iwfFGqa3jR83edWIOG3.MYC";

/// A registry on loopback. Dropping it kills it and removes its data.
pub struct Registry {
    // First, so that it has ended before its port and its folder are given up.
    _server: Server,
    skopeo: PathBuf,
    port: Port,
    folder: TempDir,
}

impl Registry {
    /// The user that [`Registry::start_with_login`] admits.
    pub const USER: &str = "holdfast-test";
    /// That user's password.
    pub const PASSWORD: &str = "holdfast-test-password";

    /// Starts a registry that is open to all; `None` if the test has to be skipped.
    pub fn start() -> Option<Self> {
        Self::start_with("")
    }

    /// Starts a registry that asks for the login in [`Registry::docker_config`].
    pub fn start_with_login() -> Option<Self> {
        Self::start_with("auth: { htpasswd: { realm: test, path: htpasswd } }")
    }

    fn start_with(auth: &str) -> Option<Self> {
        let (program, skopeo) = (crate::tool("docker-registry")?, crate::tool("skopeo")?);
        let folder = tempfile::tempdir().expect("create the registry's folder");
        let port = Port::reserve();
        let address = port.address;
        let config = format!(
            "version: 0.1\nlog: {{ level: debug }}\nhttp: {{ addr: '{address}' }}\n\
             storage: {{ filesystem: {{ rootdirectory: data }} }}\n{auth}\n"
        );
        let login = json!({ "username": Self::USER, "password": Self::PASSWORD });
        for (name, text) in [
            ("registry.yml", config),
            ("htpasswd", format!("{}:{PASSWORD_HASH}\n", Self::USER)),
            ("config.json", json!({ "auths": { address.to_string(): login } }).to_string()),
        ] {
            fs::write(folder.path().join(name), text).expect("configure the registry");
        }

        let mut command = Command::new(program);
        command.env_clear().current_dir(folder.path()).args(["serve", "registry.yml"]);
        let mut server = Server::spawn(command, &folder.path().join("log"));
        server.wait_until("the registry to listen", || TcpStream::connect(address).is_ok());
        Some(Self { _server: server, skopeo, port, folder })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// A value for `DOCKER_CONFIG` under which a client is logged in.
    pub fn docker_config(&self) -> &Path {
        self.folder.path()
    }

    /// Uploads `image` as `name`, such as `team/app:1`, and returns its full reference.
    pub fn push(&self, image: &Image, name: &str) -> String {
        let layout = tempfile::tempdir().expect("create a layout");
        image.write(layout.path(), "pushed");
        self.push_layout(layout.path(), name, &[])
    }

    /// As [`Registry::push`], for all that a layout with one tag holds, with options for skopeo.
    pub fn push_layout(&self, layout: &Path, name: &str, options: &[&str]) -> String {
        let reference = format!("{}/{name}", self.address());
        let output = Command::new(&self.skopeo)
            .env_clear()
            .env("HOME", self.folder.path())
            .args(["--insecure-policy", "copy", "--quiet", "--all", "--dest-tls-verify=false"])
            .arg(format!("--dest-creds={}:{}", Self::USER, Self::PASSWORD))
            .args(options)
            .args([format!("oci:{}", layout.display()), format!("docker://{reference}")])
            .output()
            .expect("run skopeo");
        assert!(output.status.success(), "skopeo: {}", String::from_utf8_lossy(&output.stderr));
        reference
    }

    /// How many requests it has had, those of pushes too.
    pub fn requests(&self) -> usize {
        // Unlike the access log's line, this one is written before the answer is sent.
        let log = fs::read_to_string(self.folder.path().join("log")).expect("read the log");
        log.matches("msg=\"authorizing request\"").count()
    }
}
