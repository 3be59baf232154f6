//! Network namespaces, which have no names and vanish with their last user.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::{panic, thread};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

/// A network of its own, with only loopback at first. Making one takes the rights that
/// [`crate::Internet::join`] gives a test.
pub struct Namespace(File);

impl Namespace {
    /// A new one.
    pub fn create() -> Self {
        let create = || {
            // SAFETY: the thread goes on sharing its descriptors and its memory.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.expect("unshare");
            ip("link set lo up");
            Self(File::open("/proc/thread-self/ns/net").expect("open the namespace"))
        };
        thread::spawn(create).join().expect("create a network namespace")
    }

    /// Runs `work` inside. The sockets, threads and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            let kind = Some(LinkNameSpaceType::Network);
            rustix::thread::move_into_link_name_space(self.0.as_fd(), kind).expect("setns");
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(inside).join());
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// Runs `ip` inside, with the words of `line`.
    pub fn ip(&self, line: &str) {
        self.enter(|| ip(line));
    }

    /// What `ip` calls this namespace.
    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// Runs `ip` in the caller's namespace.
pub(crate) fn ip(line: &str) {
    // An ordinary user's PATH may lack it.
    let program = which::which("ip").unwrap_or_else(|_| "/sbin/ip".into());
    let output = Command::new(program).args(line.split(' ')).output();
    let output = output.expect("tests need `ip`\nhelp: sudo apt-get install iproute2");
    assert!(output.status.success(), "ip {line}: {}", String::from_utf8_lossy(&output.stderr));
}
