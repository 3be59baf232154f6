//! PID 1 in every sandbox, and its wire protocol.
//!
//! The agent turns a bare kernel and an image's layers into an ordinary Linux machine, runs one
//! command in it, and keeps that command's output, ending and files until the host has them. In a
//! long-lived sandbox it serves channels instead. It is one thread around one `epoll`, and the only
//! place that reaps a process.
//!
//! The host uses [`protocol`], [`frame`] and [`pack_into`]; the rest runs only in the guest.

pub mod frame;
pub mod protocol;

mod account;
mod agent;
mod backlog;
mod boot;
mod channel;
mod channels;
mod code;
mod collect;
mod dial;
mod disks;
mod failure;
mod identity;
mod inputs;
mod live_files;
mod mask;
mod network;
mod output;
mod port;
mod precedence;
mod prestart;
mod root;
mod spawn;
mod task;
mod terminal;
mod transfer;
mod usage;
mod wakeups;

use rustix::system::{RebootCommand, reboot};
pub use transfer::pack_into;

/// Runs the agent. As PID 1 it never returns; anywhere else it explains itself and exits.
pub fn main() {
    if !rustix::process::getpid().is_init() {
        eprintln!(
            "holdfast-guest (protocol {}) runs only as PID 1 of a sandbox\n\
             help: keep it beside `holdfast`, which puts it into each VM",
            protocol::VERSION
        );
        std::process::exit(2);
    }
    let Err(error) = boot::boot().and_then(agent::serve);
    eprintln!("{}{error}", protocol::CONSOLE_PREFIX);
    // The host notices the reset and reads the console. Should either call fail, returning from
    // PID 1 panics the kernel, which the host notices too.
    let _ = rustix::termios::tcdrain(std::io::stderr());
    let _ = reboot(RebootCommand::Restart);
}
