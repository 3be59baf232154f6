//! What the real logic is handed in place of a store, a disk and QEMU.

pub(crate) mod disk;
pub(crate) mod file;
pub(crate) mod residents;
pub(crate) mod services;
pub(crate) mod store;
pub(crate) mod vms;
