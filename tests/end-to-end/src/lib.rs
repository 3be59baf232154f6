//! Drives the real `holdfast` binary as a user would. Everything here panics when it fails.

mod files;
mod fleet;
mod process;
mod proxy;
mod sandboxes;
mod services;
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

/// Waits for a condition that takes a process or so to check.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    rig::wait_until(what, DEADLINE, || {
        condition() || {
            std::thread::sleep(Duration::from_millis(200));
            false
        }
    });
}
