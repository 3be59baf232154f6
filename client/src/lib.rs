//! Job files, task lists, submitting and following jobs.
