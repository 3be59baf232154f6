//! `holdfast-guest`, without having to compile all that `holdfast` depends on.

fn main() {
    guest_agent::main();
}
