//! Keeps glibc from holding on to memory that a daemon has freed. Call these before any thread starts.

/// Each thread gets a heap of its own, which keeps all that it ever needed. The dashboard makes its
/// pages on many threads in turn, so that would be as much again as its model.
pub(crate) fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    set(libc::M_ARENA_MAX, 4);
}

/// Once a large block has been freed, later ones come from the heap and stay there. A worker's
/// downloads would leave it tens of MiB for good.
pub(crate) fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    set(libc::M_MMAP_THRESHOLD, 256 << 10);
}

#[cfg(target_env = "gnu")]
fn set(option: libc::c_int, value: libc::c_int) {
    // SAFETY: it sets a number, and no other thread is allocating yet.
    unsafe { libc::mallopt(option, value) };
}
