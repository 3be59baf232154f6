//! Boots, snapshots and restores QEMU sandboxes.
