//! PID 1 in every sandbox.

fn main() {
    holdfast_guest_agent::main();
}
