//! The flags with which a worker takes long-lived sandboxes, and serves their API.

use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bucket_layout::resident::Door;
use bucket_layout::{Digest, Surroundings};
use sandbox::Key;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use worker_daemon::{
    Certificate, CheckpointKeys, Desk, Lodging, QemuResidents, QemuSandboxes, Server, WorkerError,
};

use crate::failure::Failure;
use crate::monitoring;

/// In the state folder.
const MEMO: &str = "api.json";
const OWN_KEY: &str = "checkpoint-key";

/// As in `openssl rand -hex 16`. A shorter one could be guessed from a checkpoint.
const MIN_KEY_BYTES: usize = 32;

/// The snapshots of services take at most this fraction of `--cache-size`, besides it.
const CACHE_PER_SNAPSHOT_BYTE: u64 = 4;

#[derive(clap::Args, Default)]
pub(crate) struct Api {
    /// Serve the API of its long-lived sandboxes there, under TLS unless on loopback [default: any port of loopback]
    #[arg(long, env = "HOLDFAST_LISTEN", value_parser = monitoring::address, value_name = "[IP:]PORT")]
    listen: Option<SocketAddr>,
    /// The address at which users reach that, if it is another
    #[arg(long, env = "HOLDFAST_ADVERTISE", requires = "listen", value_name = "IP:PORT")]
    advertise: Option<SocketAddr>,
    /// Encrypt checkpoints under the key in this file; further ones only decrypt
    #[arg(long, env = "HOLDFAST_CHECKPOINT_KEY", value_delimiter = ',', value_name = "FILE")]
    checkpoint_key: Vec<PathBuf>,
}

/// A restart keeps both, so that users who remember the worker find it with no bucket.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    port: u16,
    certificate: Option<Certificate>,
}

impl Api {
    /// Serves in the background from now on. The caller has locked the state folder.
    pub(crate) async fn serve(
        self,
        state_dir: &Path,
        host: Arc<QemuSandboxes>,
        cache_bytes: u64,
    ) -> Result<Lodging, Failure> {
        let snapshot_bytes = cache_bytes / CACHE_PER_SNAPSHOT_BYTE;
        let (vms, desk) = (
            Arc::new(QemuResidents::new(host, self.keys(state_dir)?, snapshot_bytes)),
            Desk::default(),
        );
        let last = fs::read(state_dir.join(MEMO)).ok();
        let memo: Memo =
            last.as_ref().and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
        let listener = self.bind(memo.port).await?;
        let bound = listener.local_addr().map_err(Failure::unable)?;
        let address = self.advertise.map_or_else(|| as_others_see(bound), Ok)?;

        let kept = memo.certificate.filter(|it| it.address == address.ip());
        let is_local = bound.ip().is_loopback() && address.ip().is_loopback();
        let certificate =
            (!is_local).then(|| kept.map_or_else(|| Certificate::generate(address.ip()), Ok));
        let memo = Memo {
            port: bound.port(),
            certificate: certificate.transpose().map_err(Failure::unable)?,
        };
        let written = serde_json::to_vec(&memo).map_err(Failure::unable)?;
        if last.as_ref() != Some(&written) {
            write_privately(state_dir, MEMO, &written).map_err(WorkerError::from)?;
        }

        let server = Server::new(desk.clone(), vms.clone());
        tokio::spawn(server.serve(listener, memo.certificate.as_ref()).map_err(WorkerError::from)?);
        let url = format!("{}://{address}", if is_local { "http" } else { "https" });
        Ok(Lodging {
            services: vms.clone(),
            vms,
            door: Door { url, certificate: memo.certificate.map(|it| it.public) },
            desk,
        })
    }

    async fn bind(&self, last_port: u16) -> Result<TcpListener, Failure> {
        let address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        if address.port() == 0
            && let Ok(listener) = TcpListener::bind((address.ip(), last_port)).await
        {
            return Ok(listener);
        }
        TcpListener::bind(address).await.map_err(|error| {
            Failure::bad_input(format_args!(
                "cannot listen on {address}: {error}\n\
                 help: give --listen an address of this machine, and a port that nothing else uses"
            ))
        })
    }

    /// A worker always has a key of its own, which never leaves its state folder.
    fn keys(&self, state_dir: &Path) -> Result<CheckpointKeys, Failure> {
        let own = state_dir.join(OWN_KEY);
        if !own.exists() {
            let key = Digest::from(Surroundings::real().key()).to_string();
            write_privately(state_dir, OWN_KEY, key.as_bytes()).map_err(WorkerError::from)?;
        }
        let read = |file: &PathBuf| match client::read_key(file)? {
            key if key.len() >= MIN_KEY_BYTES => Ok(Key::from_text(&key)),
            _ => Err(Failure::bad_input(format_args!(
                "the key in {} has under {MIN_KEY_BYTES} characters\nhelp: make one with `openssl rand -hex 32`",
                file.display()
            ))),
        };
        let keys = self.checkpoint_key.iter().chain([&own]).map(read).collect::<Result<_, _>>()?;
        Ok(CheckpointKeys { keys, is_shared: !self.checkpoint_key.is_empty() })
    }
}

/// For "every address", the one of the default route. Connecting a UDP socket sends nothing.
fn as_others_see(bound: SocketAddr) -> Result<SocketAddr, Failure> {
    let reserved_for_examples = match bound.ip() {
        ip if !ip.is_unspecified() => return Ok(bound),
        IpAddr::V4(_) => "192.0.2.1:9",
        IpAddr::V6(_) => "[2001:db8::1]:9",
    };
    let route = UdpSocket::bind((bound.ip(), 0))
        .and_then(|it| it.connect(reserved_for_examples).and(it.local_addr()));
    route.map(|it| SocketAddr::new(it.ip(), bound.port())).map_err(|error| {
        Failure::bad_input(format_args!(
            "cannot tell at which address users reach this machine: {error}\nhelp: give --advertise"
        ))
    })
}

fn write_privately(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(name))?;
    fs::File::open(folder)?.sync_all()
}
