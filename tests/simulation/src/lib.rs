//! The real planner, worker and client on a virtual clock, with a faulty store and fake VMs.
//!
//! | Module | Job |
//! |---|---|
//! | `cell` | Starts a cell's processes, and gives a test its handles |
//! | `node` | One machine: its afflictions, its clock, and the lives of its process |
//! | `world`, `fakes` | The bucket, the disks and the VMs |
//! | `referee` | Sees every write and every VM, and knows the promises |
//! | `faults`, `seeds` | Random faults; then healing, and the demand that all work finishes |
//! | `stories` | One promise each, in a fixed scenario |
//! | `residents` | Long-lived sandboxes: their users, seeds and stories |
//! | `services` | The same for services |
//! | `config` | The same again for configuration: its fleet, referee, seeds and stories |
//!
//! One thread runs everything, and one seed draws every choice, so a seed replays exactly.
//! `SEEDS=17..18 TRACE=1 cargo test -p holdfast-simulation every_seed_keeps_the -- --nocapture` shows one.

#![cfg(test)]

mod books;
mod cell;
mod config;
mod fakes;
mod faults;
mod node;
mod people;
mod referee;
mod residents;
mod seeds;
mod services;
mod stories;
mod trace;
mod world;
