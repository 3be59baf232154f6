//! Real guests under real QEMU.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod adoption;
mod endings;
mod files;
mod guest;
mod host;
mod hostile;
mod images;
mod secrets;
mod templates;
