//! The HTTP API through which users reach long-lived sandboxes, as both of its ends know it.
//! `openapi.yaml` is the reference, and the server is in `worker-daemon`.
//!
//! | Module | Job |
//! |---|---|
//! | `refusal`, `claim`, `call` | The JSON |
//! | `frames` | A channel's WebSocket |
//! | `conversation`, `complaint` | One call from start to end, over as many connections as that takes |
//! | `serving`, `proxy` | Requests to services, on their way from a gateway |
//! | `token` | Signing and verifying |
//! | `remote` | A client of one worker |

mod call;
mod claim;
mod complaint;
mod conversation;
pub mod frames;
pub mod proxy;
mod refusal;
mod remote;
pub mod serving;
mod token;

pub use call::{CallJson, EndingJson};
pub use claim::Claim;
pub use complaint::Complaint;
pub use conversation::{Dial, Ends, Handles, Wire, converse, wiring};
pub use guest_agent::protocol::channel::{Action, Call, LINGER, MAX_CHANNELS, News, Order, Size};
pub use guest_agent::protocol::{CHUNK_BYTES, Ending, Stream};
pub use refusal::{Refusal, Why};
pub use remote::Remote;
pub use token::{Claims, Operation, SigningKey};

/// The description that workers serve.
pub const OPENAPI: &str = include_str!("../openapi.yaml");
