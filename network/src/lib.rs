//! What a sandbox may reach.

mod rule;

pub use rule::{BadRule, MAX_RULES, Rule};

/// The byte that a relay sends once it runs, ahead of any frame.
pub const READY: u8 = b'R';
