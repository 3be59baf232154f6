//! Real guests under real QEMU.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod adoption;
mod confinement;
mod endings;
mod files;
mod guest;
mod host;
mod hostile;
mod huge_pages;
mod images;
mod live_files;
mod network;
mod prestart;
mod secrets;
mod templates;
