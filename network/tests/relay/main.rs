//! The relay as a process, with this machine's kernel as the guest, in namespaces made for it.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod garbage;
mod guest;
mod names;
mod process;
mod tcp;
mod udp;
