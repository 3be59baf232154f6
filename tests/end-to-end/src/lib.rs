//! Tests of the holdfast binary with real QEMU, MinIO and DuckDB.
