//! Heads, index windows, slices and ledgers.

#![no_main]

#[path = "../../bucket-layout/tests/formats/fuzz.rs"]
mod fuzz;
#[path = "../../bucket-layout/tests/formats/samples.rs"]
#[expect(dead_code, reason = "it has samples of other records too")]
mod samples;

libfuzzer_sys::fuzz_target!(
    init: holdfast_fuzz::sow("plan_reader", fuzz::seeds()),
    |input: &[u8]| {
        fuzz::read(input);
    }
);
