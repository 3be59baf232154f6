//! What a sandbox may reach.

mod rule;

pub use rule::{BadRule, MAX_RULES, Rule};
