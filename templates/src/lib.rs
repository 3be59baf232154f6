//! Turns a root file system and a kernel into what a sandbox boots.
//!
//! [`build_image`] packs a [`Source`] as a read-only EROFS image; [`prepare_kernel`] turns a
//! [`KernelSource`] into a kernel that QEMU boots directly, and the modules that it needs. Both
//! give the same bytes for the same content, and neither needs root or knows of buckets.

mod apt;
mod compression;
mod error;
mod image;
mod kernel;
mod program;

pub use error::{Error, Result};
pub use image::{Source, build_image};
pub use kernel::{
    KernelFiles, KernelSource, cached_kernel, distribution_kernel_package, prepare_kernel,
};
