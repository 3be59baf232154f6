//! The Parquet reports: their columns, and how they are written, checked, compacted and read.
//!
//! Every report serves two readers. Its rows are for people's own tools. Its footer carries a
//! record for Holdfast, and checksums, which are verified before any parsing.
//!
//! | Layer | Modules |
//! |---|---|
//! | The tables | `row`, `results`, `attempt`, `event`, `usage`, `capacity`, `status`; and `table`, what they share |
//! | Files | `columns`, `file`, `segment`, `merged`, `catalog` |
//! | Compaction | `compact`, `retention` |
//! | Readers | `shelf`, `job_rows`, `feed`, `views`, `export` |

mod attempt;
mod capacity;
mod catalog;
mod columns;
mod compact;
mod event;
mod export;
mod feed;
mod file;
pub mod job_rows;
mod merged;
mod results;
mod retention;
mod row;
mod segment;
mod shelf;
mod status;
mod table;
mod usage;
pub mod views;

pub use attempt::Attempt;
pub use capacity::{Demand, Load, MINUTE, WorkerLoad, load_upload_period};
pub use catalog::Catalog;
#[doc(hidden)]
pub use columns::{Column, Columns};
pub use compact::{Compacted, Compactor};
pub use event::{Event, kind};
pub use export::Export;
pub use feed::Cursor;
pub use merged::{JobSettled, Settled};
pub use results::{Histogram, JobPart, JobParts};
pub use retention::Retention;
pub use row::{Captured, INLINE_OUTPUT_BYTES, Row};
pub use segment::{Log, MAX_REPORT_BYTES, Segment};
pub use shelf::{Shelf, Snapshot};
pub use status::{Statuses, decode_status, encode_status, read_open_usage, read_status};
pub use table::{Identity, Table, day_of, floor, publish};
pub use usage::{ALWAYS, Account, Billed, HOUR, Usage};

/// Enough to hide a cloud's latency.
const CONCURRENT_REQUESTS: usize = 32;

/// A file counts as damaged only if it is unreadable this many times, since a read can be what is wrong.
pub const READS_BEFORE_GIVING_UP: usize = 4;
