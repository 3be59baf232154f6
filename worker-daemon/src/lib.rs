//! Runs a worker's slice of the plan and reports back.
