//! Frames from a guest, and from a host.

#![no_main]

#[path = "../../guest-agent/tests/fuzz.rs"]
mod fuzz;

libfuzzer_sys::fuzz_target!(
    init: holdfast_fuzz::sow("guest_protocol", fuzz::seeds()),
    |input: &[u8]| {
        fuzz::read(input);
    }
);
