//! The Parquet reports: statuses, result logs and attempts.
