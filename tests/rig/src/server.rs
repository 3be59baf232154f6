//! What test servers share: a port of their own, and a process that dies with the test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

/// Below the range that Linux hands out by itself, so no other socket takes one by chance.
const PORTS: Range<u16> = 21_000..22_000;

/// A server starts in about a second; a machine that is busy emulating can be far slower.
const START_DEADLINE: Duration = Duration::from_secs(120);

pub(crate) const BUCKET: &str = "holdfast-test";
pub(crate) const REGION: &str = "us-east-1";

/// A loopback port that no other test will use until this is dropped, even while nothing listens.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    _lock: File,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let locks = crate::shared_folder("ports");
        let reserve = |port: u16| {
            let lock = File::create(locks.join(port.to_string())).expect("create a lock file");
            lock.try_lock().ok()?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            is_free(address).then_some(Self { address, _lock: lock })
        };
        PORTS.into_iter().find_map(reserve).expect("every port for test servers is taken")
    }
}

/// Binds without listening: a child forked meanwhile would keep a listener in the server's way.
fn is_free(address: SocketAddr) -> bool {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        .expect("create a socket");
    sockopt::set_socket_reuseaddr(&socket, true).expect("set SO_REUSEADDR");
    bind(&socket, &address).is_ok()
}

/// A running server, killed when this is dropped or the test process dies.
pub(crate) struct Server {
    child: Child,
    log: PathBuf,
    _parent_thread: mpsc::Sender<()>,
}

impl Server {
    /// Starts `command` with its output in `log`.
    pub(crate) fn spawn(mut command: Command, log: &Path) -> Self {
        let output = File::create(log).expect("create the server's log");
        command.stdin(Stdio::null()).stdout(output.try_clone().expect("share the log"));
        command.stderr(output);
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };

        // The signal comes when the spawning thread ends, so the server gets a thread of its own.
        let (send_child, child) = mpsc::channel();
        let (parent_thread, dropped) = mpsc::channel();
        thread::spawn(move || {
            _ = send_child.send(command.spawn());
            _ = dropped.recv();
        });
        let child = child.recv().expect("hear from the thread").expect("start the server");
        Self { child, log: log.to_owned(), _parent_thread: parent_thread }
    }

    /// Waits for `ready`, and panics with the server's log if it exits first.
    pub(crate) fn wait_until(&mut self, what: &str, mut ready: impl FnMut() -> bool) {
        crate::wait_until(what, START_DEADLINE, || {
            if let Some(status) = self.child.try_wait().expect("check on the server") {
                let log = fs::read_to_string(&self.log).unwrap_or_default();
                panic!("the server ended ({status}) while waiting for: {what}\n{log}");
            }
            ready()
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The variables that point an S3 client at a server.
pub(crate) fn s3_env(port: &Port, key_id: &str, secret: &str) -> Vec<(String, String)> {
    let variables = [
        ("AWS_ACCESS_KEY_ID", key_id),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_ENDPOINT_URL", &format!("http://{}", port.address)),
        ("AWS_REGION", REGION),
    ];
    variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}
