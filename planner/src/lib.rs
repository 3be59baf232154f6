//! Decides which worker holds which tasks.
