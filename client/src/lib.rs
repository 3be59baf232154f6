//! Job files, task lists, submitting and following jobs.

pub mod job_file;
