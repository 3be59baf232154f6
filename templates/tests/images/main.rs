//! Everything that packs an image. `dump.erofs` and `fsck.erofs` read the results back.

mod faults;
mod inputs;
mod layers;
mod local;
mod logins;
mod mock;
mod packages;
mod packed;
mod registries;
mod roots;
