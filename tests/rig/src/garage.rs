//! Garage: an S3 server that accepts conditional writes and ignores their conditions.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::server::{BUCKET, Port, REGION, Server, s3_env};

const KEY_ID: &str = "GK000000000000000000000001";
const SECRET: &str = "0000000000000000000000000000000000000000000000000000000000000001";

/// A Garage server on loopback with one empty bucket. Dropping it kills it and removes its data.
pub struct Garage {
    // First, so that it has ended before its ports and its folder are given up.
    _server: Server,
    s3_port: Port,
    _rpc_port: Port,
    _folder: TempDir,
}

impl Garage {
    /// Starts a server and waits until it serves; `None` if the test has to be skipped.
    pub fn start() -> Option<Self> {
        let program = crate::tool("garage")?;
        let folder = tempfile::tempdir().expect("create Garage's folder");
        let (s3_port, rpc_port) = (Port::reserve(), Port::reserve());
        fs::write(folder.path().join("garage.toml"), config(&s3_port, &rpc_port))
            .expect("write Garage's configuration");

        let garage = |arguments: &[&str]| {
            let mut command = Command::new(&program);
            command.env_clear().current_dir(folder.path());
            command.args(["--config", "garage.toml"]).args(arguments);
            command
        };
        let try_run = |arguments: &[&str]| garage(arguments).output().expect("run garage");
        let run = |arguments: &[&str]| {
            let Output { status, stdout, stderr } = try_run(arguments);
            assert!(status.success(), "garage {arguments:?}: {}", String::from_utf8_lossy(&stderr));
            String::from_utf8_lossy(&stdout).into_owned()
        };

        let mut server = Server::spawn(garage(&["server"]), &folder.path().join("log"));
        server.wait_until("Garage to answer", || try_run(&["status"]).status.success());
        let node = run(&["node", "id", "--quiet"]);
        let node = node.split('@').next().unwrap_or_default();
        run(&["layout", "assign", "--zone", "test", "--capacity", "1G", node]);
        run(&["layout", "apply", "--version", "1"]);
        run(&["key", "import", "--yes", KEY_ID, SECRET]);
        run(&["bucket", "create", BUCKET]);
        run(&["bucket", "allow", "--read", "--write", "--key", KEY_ID, BUCKET]);
        Some(Self { _server: server, s3_port, _rpc_port: rpc_port, _folder: folder })
    }

    /// The bucket, as `s3://NAME`.
    pub fn url(&self) -> String {
        format!("s3://{BUCKET}")
    }

    /// The `AWS_*` variables that reach the bucket.
    pub fn env(&self) -> Vec<(String, String)> {
        s3_env(&self.s3_port, KEY_ID, SECRET)
    }
}

fn config(s3_port: &Port, rpc_port: &Port) -> String {
    let (s3, rpc) = (s3_port.address, rpc_port.address);
    format!(
        r#"metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "{rpc}"
rpc_public_addr = "{rpc}"
rpc_secret = "{SECRET}"

[s3_api]
api_bind_addr = "{s3}"
s3_region = "{REGION}"
"#
    )
}
