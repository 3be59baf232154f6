//! Real servers, kernels and images for tests.
