//! Turns a root file system and a kernel into what a sandbox boots.
//!
//! A root is a stack of read-only EROFS layers for overlayfs. An [`Importer`] packs each layer of a
//! container image, and [`build_image`] packs any other [`Source`] as one. [`prepare_kernel`] turns
//! a [`KernelSource`] into a kernel that QEMU boots directly, and the modules that it needs. All
//! give the same bytes for the same content, and none needs root or knows of buckets.

mod apt;
mod compression;
mod error;
mod image;
mod kernel;
mod oci;
mod program;
mod registry;
mod spool;
mod tarball;

pub use bucket_layout::Arch;
pub use error::{Error, Result};
pub use image::{Source, build_image, pack_inputs, pack_layer_tar};
pub use kernel::{
    KernelFiles, KernelSource, cached_kernel, distribution_kernel_package, prepare_kernel,
};
pub use oci::{Image, ImageSource, Importer, Layer};
