//! What a sandbox may reach, and the process that holds it to that. Knows nothing of VMs.
//!
//! A guest's network card leads to a [`relay`] and nowhere else. No packet passes through: the
//! relay plays the far end of each connection itself, and opens an ordinary socket on the host if
//! a [`Rule`] allows it. So it needs no privilege, and nothing can connect inward.
//!
//! | Layer | Modules |
//! |---|---|
//! | What is allowed, purely | `rule`, `closed`, `policy` |
//! | Admitting and recording | `gate`, `host` |
//! | Carrying | `relay`, `tcp`, `connection`, `udp`, `resolver` |
//! | The guest's wire | `link`, `packet`, `stack` |

mod closed;
mod connection;
mod gate;
mod host;
mod link;
mod packet;
mod policy;
mod relay;
mod resolver;
mod rule;
mod stack;
mod tcp;
mod udp;

pub use relay::{READY, relay};
pub use rule::{BadRule, MAX_RULES, Rule};
