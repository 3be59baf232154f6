//! The wire format against torn, damaged, hostile and future input.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

use holdfast_guest_agent::frame::{Decoder, FrameError, Message, encode};
use holdfast_guest_agent::protocol::{CHUNK_BYTES, Event, Stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn output(data: Vec<u8>) -> Event {
    Event::Output { stream: Stream::Stdout, offset: 0, data }
}

fn wire(events: &[Event]) -> Vec<u8> {
    let mut wire = Vec::new();
    events.iter().for_each(|event| encode(event, &mut wire).unwrap());
    wire
}

/// Frames any bytes, as a peer that is not this crate could.
fn frame(body: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(body).to_le_bytes();
    let escaped = body.iter().chain(&checksum).flat_map(|&byte| match byte {
        0xC0 => vec![0xDB, 0xDC],
        0xDB => vec![0xDB, 0xDD],
        _ => vec![byte],
    });
    [0xC0].into_iter().chain(escaped).chain([0xC0]).collect()
}

fn decode(wire: &[u8], read_bytes: usize) -> Vec<Result<Event, FrameError>> {
    let (mut decoder, mut results) = (Decoder::default(), Vec::new());
    for mut input in wire.chunks(read_bytes) {
        results.extend(std::iter::from_fn(|| decoder.decode(&mut input)));
        assert!(decoder.buffered_bytes() <= Event::MAX_BYTES + 4);
    }
    results
}

/// Rich in the bytes that framing treats specially.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![any::<u8>(), Just(0xC0), 0xDB..=0xDDu8], 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn events_survive_any_split(data in prop::collection::vec(bytes(), 0..5), read in 1..300usize) {
        let events: Vec<_> = data.into_iter().map(output).collect();
        let decoded: Result<Vec<_>, _> = decode(&wire(&events), read).into_iter().collect();
        prop_assert_eq!(decoded, Ok(events));
    }

    #[test]
    fn a_torn_frame_and_noise_cost_nothing_that_follows(
        data in bytes(), cut in any::<prop::sample::Index>(), noise in bytes(),
    ) {
        let (torn, next) = (wire(&[output(data)]), output(b"next".into()));
        let stream = [&torn[..cut.index(torn.len())], &noise, &wire(std::slice::from_ref(&next))];
        prop_assert_eq!(decode(&stream.concat(), 64).pop(), Some(Ok(next)));
    }

    #[test]
    fn a_flipped_bit_yields_no_event(data in bytes(), at in any::<prop::sample::Index>(), bit in 0..8u8) {
        let mut stream = wire(&[output(data)]);
        *at.get_mut(&mut stream) ^= 1 << bit;
        prop_assert!(decode(&stream, 64).iter().all(Result::is_err));
    }

    #[test]
    fn nonsense_with_a_good_checksum_is_one_error(body in bytes()) {
        prop_assert!(matches!(decode(&frame(&body), 64)[..], [Err(FrameError::Unknown(_))]));
    }
}

#[test]
fn a_full_chunk_fits_and_an_endless_frame_is_dropped() {
    let full = output(vec![0xC0; CHUNK_BYTES]);
    let stream = [vec![1; 10 * Event::MAX_BYTES], wire(std::slice::from_ref(&full))].concat();
    let too_long = FrameError::TooLong(Event::MAX_BYTES);
    assert_eq!(decode(&stream, 4096), [Err(too_long.clone()), Ok(full)]);
    assert_eq!(encode(&output(vec![0; Event::MAX_BYTES]), &mut Vec::new()), Err(too_long));
}

#[test]
fn a_field_from_the_future_is_ignored_unless_it_nests_without_end() {
    let attached = b"\x81\xa8Attached\x84\xa7version\x01\xa5nonce\x07\xa7started\xc3\xa3new";
    let nested = |depth| frame(&[&attached[..], &vec![0x91; depth], &[0]].concat());
    let expected = Event::Attached { version: 1, nonce: 7, started: true };
    assert_eq!(decode(&nested(2), 64), [Ok(expected)]);
    assert!(matches!(decode(&nested(60_000), 64)[..], [Err(FrameError::Unknown(_))]));
}
