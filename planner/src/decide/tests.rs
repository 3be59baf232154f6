//! Stories of a [`Cell`](cell::Cell), in which every plan must also pass its audit.

pub(crate) mod cell;
mod dealing;
mod endings;
mod placing;
mod random;
mod scale;
mod sharing;
mod silence;
mod worker;
