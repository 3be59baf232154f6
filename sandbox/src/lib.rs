//! Boots, snapshots and restores QEMU sandboxes. Knows nothing of plans or buckets.
//!
//! A [`Hypervisor`] runs each [`Command`] in a fresh VM of some [`Machine`], and keeps the [`Exit`]
//! until it is released. The VM outlives the process that started it, and the next one adopts it.
//! A [`Resident`] is a VM that stays, and serves any number of calls.
//!
//! | Layer | Modules |
//! |---|---|
//! | A sandbox's life | `hypervisor`, `lifecycle`, `watch`, `verdict`, `folder`, `capture`, `collected`, `live_files` |
//! | A long-lived one | `resident`, `line`, `checkpoint`, `cipher` |
//! | A service's instance | `server`, `server_snapshots` |
//! | A ready VM | `launcher`, `handshake`, `accel`, `warm`, `snapshot`, `snapshot_cache`, `initramfs` |
//! | Its disks | `disks`, `ext4`, `sparse` |
//! | One QEMU | `vm`, `hardware`, `arch`, `process`, `monitor`, `migration`, `link` |
//! | Around it | `confine`, `relay` |

mod accel;
mod arch;
mod capture;
mod checkpoint;
mod cipher;
mod collected;
mod confine;
mod disks;
mod exit;
mod ext4;
mod folder;
mod handshake;
mod hardware;
mod host;
mod hypervisor;
mod initramfs;
mod launcher;
mod lifecycle;
mod line;
mod link;
mod live_files;
mod machine;
mod migration;
mod monitor;
mod prestart;
mod process;
mod programs;
mod relay;
mod resident;
mod server;
mod server_snapshots;
mod snapshot;
mod snapshot_cache;
mod sparse;
mod turns;
mod verdict;
mod vm;
mod warm;
mod watch;

pub use accel::{Accel, AccelChoice, UnknownAccel};
pub use arch::Arch;
pub use checkpoint::Checksum;
pub use cipher::Key;
pub use confine::{Safeguard, Weakness, confinement};
pub use disks::MAX_CODE_BYTES;
pub use exit::{Ending, Exit, MAX_OUTPUT_BYTES, Output, RunError};
pub use guest_agent::protocol::{Collect, Stream};
pub use host::allow_more_open_files;
pub use hypervisor::{Config, Hypervisor, Provenance, Sign, Stored};
pub use line::{Line, Mailbox, Orders};
pub use live_files::{LiveFile, LiveFiles};
pub use machine::{Command, Inputs, MAX_INPUT_BYTES, Machine};
pub use programs::{Qemu, SetupError, find_agent};
pub use resident::{Binding, Resident};
pub use server::Server;
