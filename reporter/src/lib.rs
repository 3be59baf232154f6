//! The Parquet reports: their columns, and how they are written, checked and read.
//!
//! Every report serves two readers. Its rows are for people's own tools. Its footer carries a
//! record for Holdfast, and a checksum of the whole file, which is verified before any parsing.

mod attempt;
mod columns;
mod file;
mod row;
mod segment;
mod status;

pub use attempt::Attempt;
pub use row::{Captured, INLINE_OUTPUT_BYTES, Row};
pub use segment::{Log, MAX_REPORT_BYTES, Segment};
pub use status::{Statuses, decode_status, encode_status, read_status};
