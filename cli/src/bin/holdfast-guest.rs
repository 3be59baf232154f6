//! PID 1 in every sandbox.

fn main() {
    guest_agent::main();
}
