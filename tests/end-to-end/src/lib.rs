//! Drives the real `holdfast` binary as a user would. Everything here panics when it fails.

mod files;
mod fleet;
mod process;
mod proxy;
mod sandboxes;
mod services;
mod snapshot;
mod terminal;
mod vms;

use std::time::Duration;

pub use files::{copy_folder, files_below};
pub use fleet::Fleet;
pub use process::{Process, Ran};
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use services::Gateway;
pub use terminal::Terminal;
pub use vms::{GATE, testify};

/// Far above anything that a test waits for, even on a machine that is busy emulating.
const DEADLINE: Duration = Duration::from_secs(180);

/// Waits for a condition that takes a process or so to check, and so checks it ever less often.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let mut rest = Duration::from_millis(100);
    rig::wait_until(what, DEADLINE, || {
        condition() || {
            std::thread::sleep(rest);
            rest = (rest * 3 / 2).min(Duration::from_secs(1));
            false
        }
    });
}
